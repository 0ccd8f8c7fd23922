"""One episode's events within its run's log."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import (
    AtariStart,
    Checkpoint,
    EndReason,
    EpisodeEnded,
    EpisodeResumed,
    EpisodeStarted,
)
from observerbench.schemas.events.runs import RunStarted
from observerbench.schemas.tables import to_events
from observerbench.storage.log import Log

_POSITIONED = ("episode_starts", "atari_steps", "env_steps", "checkpoints", "episode_resumes", "episode_ends")


class Totals(NamedTuple):
    steps: int
    raw_frames: int | None
    total_reward: float


class EpisodeLog:
    """Reads lazily. Once its length has been asked for, it stays fixed while a live episode grows."""

    def __init__(self, log: Log, episode_id: str) -> None:
        self.log = log
        self.id = episode_id

    @cached_property
    def run(self) -> RunStarted:
        return run_start(self.log)

    @cached_property
    def start(self) -> EpisodeStarted:
        starts = list(self.log.events(EpisodeStarted, self.id))
        if len(starts) != 1 or (starts[0].atari is None) == (starts[0].env is None):
            raise self.damage(f"it has {len(starts)} start events, and needs one valid one")
        return starts[0]

    @property
    def atari(self) -> AtariStart | None:
        return self.start.atari

    @property
    def step_table(self) -> str:
        return "env_steps" if self.atari is None else "atari_steps"

    @cached_property
    def end(self) -> EpisodeEnded | None:
        """The latest end, unless the episode was resumed after it."""
        end = max(self.log.events(EpisodeEnded, self.id), key=lambda event: event.position, default=None)
        resumed = max((event.position for event in self.log.events(EpisodeResumed, self.id)), default=-1)
        return end if end is not None and end.position > resumed else None

    @property
    def end_reason(self) -> EndReason | None:
        if self.end is not None:
            return self.end.reason
        return None if self.log.recording else "interrupted"

    @property
    def finished(self) -> bool:
        """Whether it reached an end that was meant: nothing is left to resume."""
        return self.end_reason not in (None, "interrupted", "error")

    @cached_property
    def totals(self) -> Totals:
        if self.end is not None:
            return Totals(self.end.steps, self.end.raw_frames, self.end.total_reward)
        return self.count_totals()

    def __len__(self) -> int:
        return self.totals.steps

    def count_totals(self) -> Totals:
        """The totals of the steps that are really there."""
        steps, frames, reward = 0, 0, 0.0
        columns = ["reward"] if self.atari is None else ["reward", "executed_actions"]
        for rows in self.log.rows(self.step_table, self.id, columns=columns):
            steps += len(rows)
            for value in rows["reward"].fill_null(np.nan).to_pylist():  # in the recorder's order
                reward += value
            if self.atari is not None:
                frames += pc.sum(pc.list_value_length(rows["executed_actions"])).as_py() or 0
        return Totals(steps, None if self.atari is None else frames, reward)

    def steps(
        self, start: int = 0, stop: int | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows of steps `start` to `stop`, in pieces. A gap among them is damage."""
        stop = len(self) if stop is None else stop
        needed = None if columns is None else list(dict.fromkeys(["step", *columns]))
        for rows in self.log.rows(self.step_table, self.id, range(start, stop), needed):
            wrong = np.flatnonzero(rows["step"].to_numpy() != np.arange(start, start + len(rows)))
            if len(wrong):
                raise self.damage(f"step {start + wrong[0]} is missing or out of order")
            start += len(rows)
            yield rows if columns is None else rows.select(list(columns))
        if start < stop:
            raise self.damage(f"step {start} is missing")

    def column(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """One column of those steps, a value at a time."""
        for rows in self.steps(start, stop, [name]):
            for batch in rows.to_batches(256):
                yield from batch[name].to_pylist()

    def checkpoints(self, start: int, stop: int) -> Iterator[Checkpoint]:
        return self.log.events(Checkpoint, self.id, range(start, stop))

    def checkpoint_before(self, step: int) -> Checkpoint | None:
        last = None
        for rows in self.log.rows("checkpoints", self.id, range(max(0, step - 512), step)):
            last = rows.slice(len(rows) - 1)
        return None if last is None else to_events(Checkpoint, last)[0]

    def count_events(self) -> int:
        """The next free position. Raises unless the earlier ones are each used once."""
        tables = [table for table in _POSITIONED if self.log.files(table)]
        pieces = [
            rows["position"].to_numpy()
            for table in tables
            for rows in self.log.rows(table, self.id, columns=["position"])
        ]
        positions = np.sort(np.concatenate(pieces)) if pieces else np.array([])
        wrong = np.flatnonzero(positions != np.arange(len(positions)))
        if len(wrong):
            raise self.damage(f"event {wrong[0]} of its sequence is missing or repeated")
        return len(positions)

    def damage(self, fault: str) -> DamagedError:
        return DamagedError(f"Episode {self.id} is damaged: {fault}.")


def run_start(log: Log) -> RunStarted:
    started = next(log.events(RunStarted), None)
    if started is None:
        raise DamagedError(f"Run {log.name} is damaged: it has no start event.")
    return started


def episodes_of(log: Log) -> list[EpisodeLog]:
    """A run's episodes, by index."""
    pieces = log.rows("episode_starts", columns=["index", "episode_id"])
    found = {tuple(row.values()) for rows in pieces for row in rows.to_pylist()}
    return [EpisodeLog(log, episode_id) for _, episode_id in sorted(found)]
