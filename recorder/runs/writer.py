"""The life cycle of a run and of its episodes. Everything that makes a run writes it through these two classes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import TracebackType
from typing import Any, Self

from observerbench.recorder.runs.provenance import software
from observerbench.recorder.runs.reader import EpisodeLog, Totals
from observerbench.schemas.credentials import safe_message
from observerbench.schemas.errors import ObenchError, StorageError
from observerbench.schemas.events.base import Event, now
from observerbench.schemas.events.episodes import (
    AtariStep,
    Checkpoint,
    EndReason,
    EpisodeEnded,
    EpisodeResumed,
    EpisodeStarted,
)
from observerbench.schemas.events.runs import RunEnded, RunResumed, RunStarted, status_of
from observerbench.storage.folder import LogFolder
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source
from observerbench.storage.writer import LogWriter, StagedWriter


class RunWriter:
    """Holds the run's claim from construction until `close`. `begin` opens an attempt, which `close` then ends.

    A writer that joins a run which another process began is not `alone`, and begins nothing.
    `log` takes the events in place of a journal.
    """

    def __init__(self, folder: LogFolder, *, alone: bool = True, log: StagedWriter | None = None) -> None:
        self.folder = folder
        self._log = log or LogWriter(folder, folder.claim_recording(alone=alone))
        self._attempt: tuple[str, int] | None = None
        self.append = self._log.append

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            self.close(error)
        except ObenchError as failure:
            if error is None:
                raise
            error.add_note(f"Sealing failed too: {failure}")

    @classmethod
    def start(cls, store: Source, started: RunStarted) -> Self:
        """A new run, begun."""
        writer = cls(store.run_folder(started.run_id))
        try:
            writer.begin(started)
        except BaseException:
            writer.abandon()
            raise
        return writer

    def begin(self, opening: RunStarted | RunResumed) -> None:
        self.append(opening)
        self._attempt = opening.run_id, opening.attempt if isinstance(opening, RunResumed) else 0

    def start_episode(self, started: EpisodeStarted, append: Callable[..., None] | None = None) -> "EpisodeWriter":
        """Its start is written with whatever is written of it first.

        `append` gathers events for the caller to write.
        """
        totals = Totals(0, None if started.atari is None else 0, 0.0)
        return EpisodeWriter(append or self.append, totals, started)

    def resume_episode(self, episode: EpisodeLog) -> "EpisodeWriter":
        resumed = EpisodeResumed(episode.id, episode.count_events(), len(episode))
        return EpisodeWriter(self.append, episode.totals, resumed)

    def end(self, error: BaseException | None = None) -> None:
        """End the attempt, once. `error` is what stopped it, if anything did."""
        attempt, self._attempt = self._attempt, None
        if attempt is not None:
            with suppress(StorageError) if error else nullcontext():
                self.append(RunEnded(*attempt, now(), status_of(error)))

    def close(self, error: BaseException | None = None) -> None:
        """End the attempt, seal it, and give up the claim."""
        with ExitStack() as stack:
            stack.callback(self.abandon)
            stack.callback(self._log.close)
            self.end(error)

    def abandon(self) -> None:
        """Let go unsealed, as a dead writer would."""
        self._log.abandon()


class EpisodeWriter:
    """Gives an episode's events their positions, and keeps its totals. `position` is that of its next event.

    `unwritten` is its start or resumption, until something follows that.
    """

    __slots__ = ("_append", "id", "position", "raw_frames", "steps", "total_reward", "unwritten")

    def __init__(self, append: Callable[..., None], totals: Totals, opening: EpisodeStarted | EpisodeResumed) -> None:
        self.id = opening.episode_id
        self.steps, self.raw_frames, self.total_reward = totals
        self.position = opening.position + 1
        self.unwritten: EpisodeStarted | EpisodeResumed | None = opening
        self._append = append

    def write(self, *events: Event) -> None:
        """Write events that have no position, or with none just the opening."""
        opening, self.unwritten = self.unwritten, None
        self._append(*((opening,) if opening else ()), *events)

    def step(self, step: AtariStep, checkpoint: Checkpoint | None = None, facts: Sequence[Event] = ()) -> None:
        """`facts` about the step are kept with it, or not at all."""
        write = self._append if self.unwritten is None else self.write
        if checkpoint is None:
            write(step, *facts)
            self.position += 1
        else:
            write(step, *facts, checkpoint)
            self.position += 2
        self.steps += 1
        self.total_reward = None if step.reward is None else self.total_reward + step.reward
        self.raw_frames = step.frames_after

    def count(self, steps: int, reward: float) -> None:
        """Of steps that were written in batches."""
        self.position += steps
        self.steps += steps
        self.total_reward += reward

    def end(self, reason: EndReason, **details: Any) -> None:
        """`details` are further fields of `EpisodeEnded`. A step that still follows reopens the episode."""
        self.write(
            EpisodeEnded(self.id, self.position, reason, self.steps, self.raw_frames, self.total_reward, **details)
        )
        self.unwritten = EpisodeResumed(self.id, self.position + 1, self.steps)
        self.position += 2


def next_attempt_of(log: Log) -> RunResumed:
    number = max((event.attempt for event in log.events(RunResumed)), default=0) + 1
    return RunResumed(log.name, number, now(), software())


def ending_of(error: BaseException) -> tuple[EndReason, str | None]:
    """How an exception ends an episode."""
    if not isinstance(error, Exception):
        return "interrupted", None
    # Redacting comes first, as the cut could leave a part of a credential that no rule would know.
    return "error", safe_message(f"{type(error).__name__}: {error}")[:1000].encode(errors="replace").decode()


@contextmanager
def resumable(run: RunWriter, command: str) -> Iterator[None]:
    """Tells whoever is stopped within it how to go on with the run."""
    try:
        yield
    except BaseException as error:
        if any(run.folder.path.glob("0*")):
            error.resume_command = f"obench {command} --resume {run.folder.path.name}"  # type: ignore[attr-defined]
        raise
