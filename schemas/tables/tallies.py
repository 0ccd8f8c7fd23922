"""The totals of the steps in a file, which stand in for the end that an open episode lacks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

TALLY_COLUMNS = ("episode_id", "reward", "agent_reward", "executed_actions", "hold_frames")


class Tally(NamedTuple):
    episode_id: str
    steps: int
    raw_frames: int | None
    reward: float | None
    agent_reward: float | None


def tallies_of(rows: pa.Table) -> Iterator[Tally]:
    """One for each stretch of consecutive rows of one episode. A sum of nothing but nulls is None."""
    if not len(rows):
        return iter(())
    ids, firsts = episode_stretches(rows["episode_id"])
    frames = None
    if "hold_frames" in rows.column_names:
        frames = pc.coalesce(pc.list_value_length(rows["executed_actions"]), rows["hold_frames"])
    sums = (_sums(column, firsts) for column in (frames, rows["reward"], rows["agent_reward"]))
    return map(Tally, ids, np.diff(firsts, append=len(rows)).tolist(), *sums)


def episode_stretches(ids: pa.ChunkedArray) -> tuple[list[Any], NDArray[np.int64]]:
    """The id and the first row of each stretch of equal ids."""
    runs = pc.run_end_encode(ids.combine_chunks(), run_end_type=pa.int64())
    return runs.values.to_pylist(), np.append(0, runs.run_ends.to_numpy()[:-1])


def _sums(column: pa.ChunkedArray | None, firsts: NDArray[np.int64]) -> list[Any]:
    if column is None or column.null_count == len(column):
        return [None] * len(firsts)
    known = np.add.reduceat(column.is_valid().to_numpy(), firsts)
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(column.fill_null(0).to_numpy(), firsts)
    return [total if count else None for total, count in zip(sums.tolist(), known.tolist(), strict=True)]
