"""The totals of the steps in a file, which stand in for the end that an open episode lacks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.episodes import EpisodeEnded, EpisodeResumed

TALLY_COLUMNS = ("episode_id", "reward", "agent_reward", "executed_actions", "hold_frames")


class Tally(NamedTuple):
    """The totals of some consecutive steps of one episode."""

    episode_id: str
    steps: int
    raw_frames: int | None
    reward: float | None
    agent_reward: float | None


class OpenTallies:
    """Tallies the rows that go into a segment, and keeps the tallies of the episodes that do not end for good in it."""

    def __init__(self) -> None:
        self._tallies: defaultdict[str, list[pa.Table]] = defaultdict(list)
        self._ended: list[pa.Array] = []
        self._resumed: list[pa.Array] = []

    def observe(self, table: str, rows: pa.Table) -> None:
        if table in STEP_TABLES and len(rows):
            self.add(table, tally_table(rows))
        elif table == table_of(EpisodeEnded):
            resumable = pc.is_in(rows["reason"], pa.array(["interrupted", "error"]))
            self._ended += rows["episode_id"].filter(pc.invert(resumable)).chunks
        elif table == table_of(EpisodeResumed):
            self._resumed += rows["episode_id"].chunks

    def add(self, table: str, tallies: pa.Table) -> None:
        """Keep the tallies of steps whose rows are not observed."""
        self._tallies[table].append(tallies)

    def take(self, table: str) -> list[Tally]:
        """Return a table's tallies, once all rows have been observed. A second call returns none."""
        if not (pieces := self._tallies.pop(table, None)):
            return []
        tallies = pa.concat_tables(pieces)
        ended, resumed = (
            pc.is_in(tallies["episode_id"], pa.chunked_array(ids, pa.string())) for ids in (self._ended, self._resumed)
        )
        return list(_as_tallies(tallies.filter(pc.or_(pc.invert(ended), resumed))))


def tallies_of(rows: pa.Table) -> Iterator[Tally]:
    """Return a tally for each stretch of consecutive rows of one episode. A sum of nothing but nulls is None."""
    return _as_tallies(tally_table(rows)) if len(rows) else iter(())


def _as_tallies(tallies: pa.Table) -> Iterator[Tally]:
    return map(Tally, *tallies.to_pydict().values())


def tally_table(rows: pa.Table) -> pa.Table:
    """Return a row of `Tally` for each stretch of steps of one episode."""
    runs = pc.run_end_encode(rows["episode_id"].combine_chunks(), run_end_type=pa.int64())
    return tally_stretches(runs.values, np.diff(runs.run_ends.to_numpy(), prepend=0), rows)


def tally_stretches(ids: pa.Array, lengths: NDArray[np.int64], rows: pa.Table) -> pa.Table:
    """Return a row of `Tally` for each of these episodes, which have so many of the rows in turn."""
    firsts, frames = np.cumsum(lengths) - lengths, pa.nulls(len(rows), pa.int64())
    if "hold_frames" in rows.column_names:
        frames = pc.coalesce(pc.list_value_length(rows["executed_actions"]), rows["hold_frames"]).cast(pa.int64())
    sums = [_sums(column, firsts) for column in (frames, rows["reward"], rows["agent_reward"])]
    return pa.table([ids, lengths, *sums], names=Tally._fields)


def _sums(column: pa.ChunkedArray, firsts: NDArray[np.int64]) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(len(firsts), column.type)
    known = np.logical_or.reduceat(np.asarray(column.is_valid()), firsts) if column.null_count else None
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(np.asarray(column.fill_null(0)), firsts)
    return pa.array(sums, mask=None if known is None else ~known)
