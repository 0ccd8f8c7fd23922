"""The life cycle of a run: its claim on its folder, its attempts, and their ends."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import TracebackType
from typing import Self

from observerbench.recorder.runs.provenance import software
from observerbench.schemas.errors import ObenchError, StorageError
from observerbench.schemas.events.base import now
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
        self.episodes: int | None = None
        """How many episodes the run has, where its recorder knows that none of their numbers went unused."""
        self.global_step: int | None = None
        """The count at which a training run ends."""
        self.has_failed = False
        """Whether a recorder's write failed, and so may or may not be in the log."""
        self.append, self.append_to_stream = self._log.append, self._log.append_to_stream
        self.when_idle, self.lock = self._log.when_idle, self._log.lock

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
        """Begin a new run, and return its writer."""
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

    def end(self, error: BaseException | None = None) -> None:
        """End the attempt, once. `error` is what stopped it, if anything did."""
        attempt, self._attempt = self._attempt, None
        if attempt is not None:
            with suppress(StorageError) if error else nullcontext():
                episodes = None if error else self.episodes
                self.append(RunEnded(*attempt, now(), status_of(error), episodes, self.global_step))

    def close(self, error: BaseException | None = None) -> None:
        """End the attempt, seal it, and give up the claim."""
        with ExitStack() as stack:
            stack.callback(self.when_idle, self.abandon)
            stack.callback(self._log.close)
            self.end(error)

    def abandon(self) -> None:
        """Let go unsealed, as a dead writer would."""
        self._log.abandon()


def next_attempt_of(log: Log) -> RunResumed:
    number = max((event.attempt for event in log.events(RunResumed)), default=0) + 1
    return RunResumed(log.name, number, now(), software())


@contextmanager
def resumable(run: RunWriter, command: str) -> Iterator[None]:
    """Give any error that ends the block a `resume_command`, if the run has written anything."""
    try:
        yield
    except BaseException as error:
        if any(run.folder.path.glob("0*")):
            error.resume_command = f"obench {command} --resume {run.folder.path.name}"  # type: ignore[attr-defined]
        raise
