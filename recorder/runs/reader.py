"""One episode's events within its run's log."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from observerbench.recorder.runs.reset_frames import surplus_noops, without_surplus
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.events.episodes import (
    AtariStart,
    Checkpoint,
    EndReason,
    EpisodeEnded,
    EpisodeReplayed,
    EpisodeResumed,
    EpisodeStarted,
    Totals,
)
from observerbench.schemas.events.notes import Label
from observerbench.schemas.events.runs import RunStarted
from observerbench.schemas.tables.arrow import to_events
from observerbench.storage.log import Log, StepOrderError

_BETWEEN_START_AND_END = (*STEP_TABLES, "checkpoints")


class _CachedEvents:
    """What has been read of one episode."""

    start: EpisodeStarted | None = None
    ends_and_resumes: list[EpisodeEnded | EpisodeResumed] | None = None


@lru_cache(maxsize=256)
def _cache_of(episode: "EpisodeLog") -> _CachedEvents:
    """Return an episode's cache. Only the last few are kept, so that memory does not grow with their number."""
    return _CachedEvents()


class EpisodeLog:
    """Reads one episode lazily. Once its length has been asked for, it stays fixed while a live episode grows."""

    __slots__ = ("_totals", "id", "log")

    def __init__(self, log: Log, episode_id: str) -> None:
        self.log = log
        self.id = episode_id
        self._totals: Totals | None = None

    def __len__(self) -> int:
        return self.totals.steps

    def __bool__(self) -> bool:
        return True

    @property
    def fixed_length(self) -> int:
        """The episode's number of steps, which is fixed when it is first read. It is -1 until then."""
        return -1 if self._totals is None else self._totals.steps

    @property
    def run(self) -> RunStarted:
        return run_start(self.log)

    @property
    def start(self) -> EpisodeStarted:
        if (cached := _cache_of(self)).start is None:
            starts = list(self.log.events(EpisodeStarted, self.id))
            if len(starts) != 1 or (starts[0].atari is None) == (starts[0].env is None):
                raise self.damage(f"it has {len(starts)} start events, and needs one valid one")
            cached.start = starts[0]
        return cached.start

    @property
    def atari(self) -> AtariStart | None:
        return self.start.atari

    @property
    def step_table(self) -> str:
        return "env_steps" if self.atari is None else "atari_steps"

    @property
    def end(self) -> EpisodeEnded | None:
        """The latest end, unless the episode was resumed after it."""
        found = self._ends_and_resumes()
        return found[-1] if found and isinstance(found[-1], EpisodeEnded) else None

    @property
    def end_reason(self) -> EndReason | None:
        if self.end is not None:
            return self.end.reason
        return None if self.log.recording else "interrupted"

    @property
    def complete(self) -> bool:
        """Whether it reached an end that was meant: nothing is left to resume."""
        return self.end_reason not in (None, "interrupted", "error")

    @property
    def finished(self) -> bool:
        """Whether the environment ended it, so that its return is that of a whole episode."""
        return self.end_reason in ("terminated", "truncated")

    @property
    def totals(self) -> Totals:
        if self._totals is None:
            end = self.end
            totals = self.count_totals() if end is None else Totals(end.steps, end.raw_frames, end.total_reward)
            if (atari := self.atari) is not None and atari.origin.in_order:
                replayed = next(self.log.events(EpisodeReplayed, self.id), None)
                totals = totals._replace(total_reward=replayed.total_reward if replayed else math.nan)
            self._totals = totals
        return self._totals

    @property
    def labels(self) -> dict[str, Any]:
        """The run's labels, overlaid by the episode's own."""
        later = sorted(self._later_labels(), key=lambda label: label.labelled_at)
        found = json.loads(self.run.labels or "{}")
        found |= {label.name: json.loads(label.value) for label in later if label.episode_id is None}
        found |= json.loads(self.start.labels or "{}")
        found |= {label.name: json.loads(label.value) for label in later if label.episode_id is not None}
        return {name: value for name, value in found.items() if value is not None}

    def count_totals(self) -> Totals:
        """Total the steps that are really there."""
        steps, reward = 0, 0.0
        for rewards in self.log.numbers(self.step_table, self.id, "reward"):
            steps += len(rewards)
            for value in rewards.tolist():  # in the recorder's order, with NaN for null
                reward += value
        return Totals(steps, None if self.atari is None else self._count_frames(), reward)

    def steps(
        self, start: int = 0, stop: int | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """Read the rows of steps `start` to `stop`, in pieces. A gap among them is damage."""
        stop = len(self) if stop is None else stop
        surplus = surplus_noops(self.atari)
        noop_step = self._noop_step() if surplus else 0
        try:
            for rows in self.log.consecutive_rows(self.step_table, self.id, range(start, stop), columns):
                yield without_surplus(rows, start, noop_step, surplus) if surplus else rows
                start += len(rows)
        except StepOrderError as error:
            raise self.damage(f"step {error} is missing or out of order") from None
        if start < stop:
            raise self.damage(f"step {start} is missing")

    def column(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """Read one column of those steps, a value at a time."""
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
        """Return the next free position. Raise unless the earlier ones are each used once."""
        positions = [self.start.position, *(event.position for event in self._ends_and_resumes())]
        for table in filter(self.log.files, _BETWEEN_START_AND_END):
            for part in self.log.numbers(table, self.id, "position"):
                positions += part.tolist()
        for expected, found in enumerate(sorted(positions)):
            if found != expected:
                raise self.damage(f"event {expected} of its sequence is missing or repeated")
        return len(positions)

    def damage(self, fault: str) -> DamagedError:
        return DamagedError(f"Episode {self.id} is damaged: {fault}.")

    def _ends_and_resumes(self) -> list[EpisodeEnded | EpisodeResumed]:
        """Return the episode's ends and resumes, in order."""
        if (cached := _cache_of(self)).ends_and_resumes is None:
            found: list[EpisodeEnded | EpisodeResumed] = [*self.log.events(EpisodeEnded, self.id)]
            found += self.log.events(EpisodeResumed, self.id)
            cached.ends_and_resumes = sorted(found, key=attrgetter("position"))
        return cached.ends_and_resumes

    def _noop_step(self) -> int:
        """Return the step that has the no-ops of a reset in ALE's vector environment: the first, or that after FIRE."""
        for rows in self.log.rows(self.step_table, self.id, range(1, 2), ["by_agent"]):
            if rows["by_agent"].to_pylist() == [False]:
                return 1
        return 0

    def _count_frames(self) -> int:
        pieces = self.log.rows(self.step_table, self.id, columns=["executed_actions", "hold_frames"])
        frames = (pc.coalesce(pc.list_value_length(rows["executed_actions"]), rows["hold_frames"]) for rows in pieces)
        return sum(pc.sum(counts).as_py() for counts in frames)

    def _later_labels(self) -> list[Label]:
        if Label not in self.log.memo:
            self.log.memo[Label] = [label for label in self.log.events(Label) if label.episode_id is None]
        return [*self.log.memo[Label], *self.log.events(Label, self.id)]


def run_start(log: Log) -> RunStarted:
    if (started := log.memo.get(RunStarted) or next(log.events(RunStarted), None)) is None:
        raise DamagedError(f"Run {log.name} is damaged: it has no start event.")
    log.memo[RunStarted] = started
    return started


def episodes_of(log: Log) -> list[EpisodeLog]:
    """Return a run's episodes, by index."""
    ids = {
        episode_id for rows in log.rows("episode_starts", columns=["episode_id"]) for episode_id in rows[0].to_pylist()
    }
    return [EpisodeLog(log, episode_id) for episode_id in sorted(sorted(ids), key=len)]


def episode_of(log: Log, episode_id: str) -> EpisodeLog | None:
    """Find one of a run's episodes, without listing the others."""
    return EpisodeLog(log, episode_id) if any(log.events(EpisodeStarted, episode_id)) else None
