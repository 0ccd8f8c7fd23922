"""The rows of an archive that a store lacks."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from observerbench.datasets.archive.rows import archived_tables, owned_rows
from observerbench.recorder.runs.reader import EpisodeLog, run_start
from observerbench.replay.episodes.index import POSITIONED, EpisodeIndex
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.schemas.redaction import redacted, redacted_rows
from observerbench.schemas.tables.steps import layout_text
from observerbench.storage.log import Log

_ATTEMPTS = ("run_resumes", "run_ends")
_DEPENDS_ON_SEALING = {
    *("next_observation", "encoded_next_observation", "env_next_observation", "encoded_env_next_observation", "tie"),
}


def same_rows(episodes: EpisodeIndex, held: Log) -> bool:
    """Return whether the store plainly has the same rows of these episodes, which spares comparing them one by one."""
    try:
        return all(
            _equal(owned_rows(episodes.log, table, episodes.chosen), owned_rows(held, table, episodes.chosen))
            for table in archived_tables(episodes.log)
        )
    except DamagedError:  # perhaps only compacted meanwhile, which the closer look can tell
        return False


def missing_rows(source: Log, held: Log, episode_id: str | None) -> Iterator[tuple[str, pa.Table]]:
    """Yield the rows that `held` lacks of an episode that both logs have or, with None, of the run itself.

    Raises:
        InputError: The two logs contradict each other.
    """
    chosen = None if episode_id is None else EpisodeIndex.of([EpisodeLog(source, episode_id)]).chosen
    for table in archived_tables(source):
        theirs, ours = owned_rows(source, table, chosen), owned_rows(held, table, chosen)
        if table in _ATTEMPTS:  # two copies of a run may each have been resumed, and this store's account stands
            known = pa.array([number for rows in ours for number in rows["attempt"].to_pylist()], pa.int64())
            missing = (rows.filter(pc.invert(pc.is_in(rows["attempt"], known))) for rows in theirs)
            yield from ((table, rows) for rows in missing if len(rows))
        elif table == "run_starts" and episode_id is None:
            # Two imports of one Minari dataset are one run, which each began at its own time.
            other, own = (redacted(run_start(log), Redaction(homes=True)) for log in (source, held))
            if replace(other, started_at=own.started_at, software=own.software) != own:
                raise _conflict(f"a run {source.name}")
        elif episode_id is not None and table in POSITIONED:
            for rows in _continuation(table, theirs, ours, episode_id):
                if pc.min(rows["position"]).as_py() < EpisodeLog(held, episode_id).count_events():
                    raise _conflict(episode_id)
                yield table, rows
        else:
            yield from ((table, rows) for rows in _unseen(table, theirs, ours))


def _equal(theirs: Iterable[pa.Table], ours: Iterator[pa.Table]) -> bool:
    """Return whether two streams have the same rows, however they are cut."""
    own = next(ours, None)
    for rows in theirs:
        while len(rows):
            if own is None or not own.slice(0, len(rows)).equals(rows.slice(0, count := min(len(own), len(rows)))):
                return False
            own, rows = own.slice(count) if count < len(own) else next(ours, None), rows.slice(count)
    return own is None


def _continuation(table: str, theirs: Iterable[pa.Table], ours: Iterator[pa.Table], owner: str) -> Iterator[pa.Table]:
    """Return what follows our rows in a sequence, which must agree as far as both go."""
    own = next(ours, None)
    for rows in theirs:
        while own is not None and len(rows):
            count = min(len(own), len(rows))
            one, other = _comparable(table, own.slice(0, count)), _comparable(table, rows.slice(0, count))
            if not one.equals(other) and _fingerprints(one) != _fingerprints(other):  # to Arrow, NaN is not NaN
                raise _conflict(owner)
            own, rows = own.slice(count) if count < len(own) else next(ours, None), rows.slice(count)
        if len(rows):
            yield rows


def _comparable(table: str, rows: pa.Table) -> pa.Table:
    """Return what must be equal in two copies of the same rows.

    Whether a typed step stores its next observation depends on where its journal was sealed, and so does its `tie`.
    How much of an error's text is redacted depends on the credentials that the exporting process knew.
    """
    varying = _DEPENDS_ON_SEALING if layout_text(rows.schema) else {"error"}
    return _as_exported(table, rows).drop_columns(list(varying & set(rows.column_names)))


def _as_exported(table: str, rows: pa.Table) -> pa.Table:
    """Redact rows, so that those of a store are equal to their own export."""
    return redacted_rows(table, rows, Redaction(homes=True))


def _unseen(table: str, theirs: Iterable[pa.Table], ours: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield their rows that ours lack, in a table of no set order. One that they hold twice and we once comes once."""
    held = Counter(fingerprint for rows in ours for fingerprint in _fingerprints(_as_exported(table, rows)))
    for rows in theirs:
        new = []
        for fingerprint in _fingerprints(_as_exported(table, rows)):
            held[fingerprint] -= 1
            new.append(held[fingerprint] < 0)
        if any(new):
            yield rows.filter(new)


def _fingerprints(rows: pa.Table) -> list[bytes]:
    return [xxh3_128_digest(repr(row).encode()) for batch in rows.to_batches(256) for row in batch.to_pylist()]


def _conflict(owner: str) -> InputError:
    return InputError(
        f"The store already has {owner}, with other events than the archive has. "
        "Nothing was imported. Import it into another store, or use the archive itself with --store."
    )
