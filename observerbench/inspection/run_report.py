"""The description of a whole run, with a summary of its scalars."""

import json
from typing import Any

from observerbench.query.database import open_database
from observerbench.recorder.runs.reader import run_start
from observerbench.storage.sources.source import Source

_RUN = """
    select run_id, run_name, task, policy, status, started_at, ended_at,
        (select count(*) from attempts where run_id = $1) as attempts,
        (select count(*) from episodes where run_id = $1) as episodes,
        (select coalesce(sum(steps), 0)::bigint from episodes where run_id = $1) as steps,
        labels, config, command, code_revision, packages
    from runs where run_id = $1
"""
_SCALARS = """
    select name, count(*) as count, max(global_step) as global_step, arg_max(value, (global_step, logged_at)) as last,
        min(value) filter (not isnan(value)) as least, max(value) filter (not isnan(value)) as greatest
    from scalars where run_id = $1 and not superseded group by name order by name
"""


def describe_run(store: Source, run_id: str) -> dict[str, Any]:
    """Return a run's fields. Each of its `scalars` has its count, its last step and value, and its extremes."""
    with open_database([store], f"{_RUN}; {_SCALARS}", [run_id]) as database:
        if database.unreadable:
            raise database.unreadable[0]
        rows, scalars = (database.table(query, [run_id]).to_pylist() for query in (_RUN, _SCALARS))
    if not rows:
        run_start(store.run(run_id))  # this says what is wrong
    described: dict[str, Any] = rows[0]
    for name in ("labels", "config", "packages"):
        described[name] = json.loads(described[name] or "{}") or None
    return described | {"scalars": {row.pop("name"): row for row in scalars} or None}
