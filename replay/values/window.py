"""Finding what a run's log has of some ticks of one vector environment, at a cost that does not follow its length.

A *tick* is one step of the whole vector environment, counted from its first reset.
A vector's starts, resets and states are each written in the order of their ticks, so no search here reads them all.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.values import decode
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers, groups_beside
from observerbench.storage.table_file import TableFile


class VectorCheckpoint(NamedTuple):
    """All of a vector's plain state, as an `EnvState`, from just before its step at `tick`."""

    tick: int
    state: bytes


class VectorEvents:
    """The resets, the changes from outside and the checkpoints of the vector that has these `copies` of a run."""

    def __init__(self, log: Log, run_id: str, copies: range) -> None:
        self._log, self._run_id, self._first_copy = log, run_id, copies.start

    def resets(self, ticks: range) -> dict[int, list[ResetCall]]:
        """Return the resets that came before each of these ticks."""
        found: dict[int, list[ResetCall]] = {}
        for rows in self._within("environment_resets", ["call"], ticks):
            for tick, call in zip(rows["before"].to_pylist(), rows["call"].to_pylist(), strict=True):
                try:
                    found.setdefault(tick, []).append(ResetCall(*decode(call)))
                except TypeError:
                    raise DamagedError(f"Run {self._run_id} is damaged: one of its resets is not valid.") from None
        return found

    def changes(self, ticks: range) -> dict[int, list[bytes]]:
        """Return each `EnvState` that was put into the vector from outside, by the tick that it came before."""
        found: dict[int, list[bytes]] = {}
        for rows in self._within("vector_states", ["state", "is_checkpoint"], ticks):
            changes = rows.filter(pc.invert(rows["is_checkpoint"]))
            for tick, state in zip(changes["before"].to_pylist(), changes["state"].to_pylist(), strict=True):
                found.setdefault(tick, []).append(state)
        return found

    def checkpoint_before(self, tick: int) -> VectorCheckpoint | None:
        """Return the last checkpoint of an earlier tick, if there is one."""

        def find() -> VectorCheckpoint | None:
            files = self._log.files("vector_states")
            for file in reversed(files[: self._first_to_reach(files, tick) + 1]):
                for rows in reversed(self._own_rows(file, ["state", "is_checkpoint"])):
                    earlier = pc.indices_nonzero(pc.and_(rows["is_checkpoint"], pc.less(rows["before"], tick)))
                    if len(earlier):
                        row = earlier[-1].as_py()
                        return VectorCheckpoint(rows["before"][row].as_py(), rows["state"][row].as_py())
            return None

        return self._log.retrying(find)

    def _within(self, table: str, columns: Sequence[str], ticks: range) -> list[pa.Table]:
        def find() -> Iterator[pa.Table]:
            files = self._log.files(table)
            for file in files[self._first_to_reach(files, ticks.start) if ticks.start else 0 :]:
                for rows in self._own_rows(file, columns):
                    before = rows["before"].to_numpy()
                    yield rows.filter((before >= ticks.start) & (before < ticks.stop))
                    if before[-1] >= ticks.stop:
                        return

        return self._log.retrying(lambda: list(find()))

    def _first_to_reach(self, files: list[TableFile], tick: int) -> int:
        """Return the position of the first file that has a row of this tick or a later one, or else their number."""

        def has_reached(position: int) -> bool:
            for file in reversed(files[: position + 1]):  # some may have only other vectors' rows
                if pieces := self._own_rows(file, []):
                    return bool(pieces[-1]["before"][-1].as_py() >= tick)
            return False

        return bisect_left(range(len(files)), True, key=has_reached)

    def _own_rows(self, file: TableFile, columns: Sequence[str]) -> list[pa.Table]:
        """Return the vector's rows in a file, with the column `before` too, in pieces that are not empty."""
        pieces = []
        for rows in file.read(columns=["run_id", "env_index", "before", *columns]):
            is_own = pc.and_(pc.equal(rows["run_id"], self._run_id), pc.equal(rows["env_index"], self._first_copy))
            pieces.append(rows if pc.all(is_own, skip_nulls=False).as_py() else rows.filter(is_own))
        return [rows for rows in pieces if len(rows)]


class _VectorStarts(NamedTuple):
    numbers: Integers
    copies: Integers
    ticks: Integers


def episodes_during(chosen: EpisodeIndex, copies: range, ticks: range) -> EpisodeIndex:
    """Index the chosen episodes together with all others of these copies that may have a step in these ticks.

    The chosen ones come in the order of their numbers, and so do all in the result.
    """
    others = chosen.log.retrying(lambda: _numbers_during(chosen, copies, ticks))
    others = np.setdiff1d(others, chosen.numbers)
    if not len(others):
        return chosen
    numbers = np.concatenate([chosen.numbers, others])
    lengths = np.concatenate([chosen.lengths, np.full(len(others), -1)])
    order = numbers.argsort()
    return EpisodeIndex(chosen.log, chosen.run_id, numbers[order], lengths[order])


def _numbers_during(chosen: EpisodeIndex, copies: range, ticks: range) -> Integers:
    """Read the starts on both sides of the chosen ones: on to the last tick, and back to each copy's at the first."""
    found = []
    latest = np.full(len(copies), -1)  # each copy's last episode that began no later than the first tick

    def note(starts: _VectorStarts) -> None:
        early = starts.ticks <= ticks.start
        np.maximum.at(latest, starts.copies[early] - copies.start, starts.numbers[early])
        found.append(starts.numbers[~early & (starts.ticks < ticks.stop)])

    for starts in _starts_beside(chosen, copies, backwards=False):
        note(starts)
        if (starts.ticks >= ticks.stop).any():
            break
    earlier = _starts_beside(chosen, copies, backwards=True)
    while latest.min() < 0 and (some := next(earlier, None)) is not None:
        note(some)
    return np.concatenate([latest[latest >= 0], *found])


def _starts_beside(chosen: EpisodeIndex, copies: range, *, backwards: bool) -> Iterator[_VectorStarts]:
    columns = ["run_id", "index", "env_index", "tick"]
    for rows in groups_beside(chosen.log, "episode_starts", chosen.chosen, columns, backwards=backwards):
        copy, tick = rows["env_index"].fill_null(0).to_numpy(), rows["tick"].fill_null(-1).to_numpy()
        of_run = pc.equal(rows["run_id"], chosen.run_id).fill_null(False).to_numpy()
        own = of_run & (copy >= copies.start) & (copy < copies.stop) & (tick >= 0)
        yield _VectorStarts(rows["index"].to_numpy()[own], copy[own], tick[own])
