"""Finding the states that leak between splits."""

from observerbench.query.database import open_database
from observerbench.storage.sources.source import Source

_SHARED = """
    select distinct root_id from branches
    where state_digest in (select state_digest from branches group by all having count(distinct split) > 1)
"""


def shared_roots(store: Source) -> set[str]:
    """Return the roots, in all of the store's readable runs, whose state is also a root in another split."""
    with open_database([store], _SHARED) as database:
        return set(database.table(_SHARED)["root_id"].to_pylist())
