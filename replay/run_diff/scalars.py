"""Finding the first scalar in which two runs differ.

Scalars may be logged in any order of steps. So both runs' are dealt into buckets by their step, and compared a bucket
at a time.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.replay.run_diff.digests import mixed
from observerbench.schemas.lists import in_lists
from observerbench.storage.log import Log
from observerbench.storage.scan import OwnedRows, WaitingRows

_KEY = ["attempt", "global_step", "name", "repeat"]
_ORDER = [(name, "ascending") for name in ("attempt", "global_step", "position")]
_WORDS_FOR_TIME = {"time", "runtime", "walltime", "seconds", "elapsed", "duration", "fps", "sps", "speed"}
_BUCKET_ROWS = 2**16
_GROUPS_DEALT_AT_ONCE = 16  # or a long run's buckets would be made of very many small pieces


@dataclass(frozen=True)
class ScalarDiff:
    """The scalar `name` is `a` in one run and `b` in the other, at `global_step`."""

    name: str
    global_step: int
    a: float
    b: float


def first_scalar_diff(a: Log, b: Log) -> ScalarDiff | None:
    """Return the first scalar that both runs logged at one step with different values, leaving out their `timings`."""
    names = [name for name in _names(a) & _names(b) if not _is_timing(name)]
    if not (firsts := [_first_differing(*bucket) for bucket in _buckets(a, b, names)]):
        return None
    first = pa.concat_tables(firsts).sort_by(_ORDER).slice(0, 1).to_pylist()
    found = (ScalarDiff(names[row["name"]], row["global_step"], row["value"], row["value_b"]) for row in first)
    return next(found, None)


def timings(log: Log) -> list[str]:
    """Return the names of the scalars that seem to measure time, such as `time/fps`. No two runs agree in those."""
    return sorted(filter(_is_timing, _names(log)))


def _is_timing(name: str) -> bool:
    return not _WORDS_FOR_TIME.isdisjoint(re.split("[^a-z]+", name.lower()))


def _names(log: Log) -> set[str]:
    return {name for rows in log.rows("scalars", columns=["name"]) for name in rows["name"].unique().to_pylist()}


def _buckets(a: Log, b: Log, names: Sequence[str]) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield the scalars of each run with these names, for some of the steps at a time. A `name` is its index here."""
    count = 1 + max(sum(file.entry.rows for file in log.files("scalars")) for log in (a, b)) // _BUCKET_ROWS
    with ExitStack() as stack:
        waiting = WaitingRows(stack)
        for side, log in enumerate((a, b)):
            for bucket, piece in _dealt(log, names, count):
                waiting.add(bucket, side, piece)
        for bucket in range(count):
            pieces = [(side, waiting.load(piece)) for side, piece in waiting.pop(bucket)]
            ours, theirs = ([piece for side, piece in pieces if side == wanted] for wanted in (0, 1))
            if ours and theirs:
                yield _keyed(ours), _keyed(theirs)


def _dealt(log: Log, names: Sequence[str], count: int) -> Iterator[tuple[int, OwnedRows]]:
    """Yield each piece of the scalars with its bucket. Its `places` are the positions of its rows in the log."""
    passed, known = 0, pa.array(names, pa.string())
    groups = log.rows("scalars", columns=["name", "attempt", "global_step", "value"])
    coded = (rows.set_column(0, "name", pc.index_in(rows["name"], known)) for rows in groups)
    for some in in_lists(coded, _GROUPS_DEALT_AT_ONCE):
        rows = pa.concat_tables(some).combine_chunks()
        # Steps are often multiples of one number, so they are scrambled first.
        buckets = mixed(rows["global_step"].to_numpy().astype(np.uint64)) % np.uint64(count)
        positions = np.flatnonzero(rows["name"].is_valid())
        positions = positions[buckets[positions].argsort(kind="stable")]
        found, firsts = np.unique(buckets[positions], return_index=True)
        for bucket, own in zip(found.tolist(), np.split(positions, firsts)[1:], strict=True):
            yield bucket, OwnedRows(rows.take(own), passed + own)
        passed += len(rows)


def _keyed(pieces: Sequence[OwnedRows]) -> pa.Table:
    """Join the pieces. Give each scalar its `position` in the log, and which `repeat` of its name and step it is."""
    rows = pa.concat_tables(piece.rows for piece in pieces).combine_chunks()
    keys = np.stack([rows[name].to_numpy() for name in _KEY[:-1]])
    order, ranks = np.lexsort(keys), np.arange(len(rows))
    is_first = np.diff(keys[:, order], prepend=-1).any(axis=0)
    repeats = np.empty_like(order)
    repeats[order] = ranks - np.maximum.accumulate(ranks * is_first)
    positions = np.concatenate([piece.places for piece in pieces])
    return rows.append_column("repeat", [repeats]).append_column("position", [positions])


def _first_differing(ours: pa.Table, theirs: pa.Table) -> pa.Table:
    both = ours.join(theirs, _KEY, join_type="inner", right_suffix="_b", use_threads=False)
    values, others = both["value"].to_numpy(), both["value_b"].to_numpy()
    differing = both.filter((values != others) & ~(np.isnan(values) & np.isnan(others)))
    return differing.take(pc.sort_indices(differing, _ORDER)[:1])
