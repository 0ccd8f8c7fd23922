"""Appending events to a log: journal first, then Parquet."""

import threading
from functools import partial
from types import TracebackType

import msgspec

from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import ObenchError, StorageError, warn
from observerbench.schemas.events.base import Event
from observerbench.schemas.redaction import REDACTED_KINDS, notice_of, redacted
from observerbench.storage import disk
from observerbench.storage.folder import LogFolder
from observerbench.storage.journal import JournalWriter
from observerbench.storage.locks import HeldLock
from observerbench.storage.sealing import BackgroundJob, seal
from observerbench.storage.segment import SegmentWriter

# A reader converts the whole of an open journal, so a journal is kept short.
JOURNAL_BYTES = 32 * 2**20
JOURNAL_EVENTS = 16_384
_PATIENCE_SECONDS = 0.01


class _Gate:
    """Keeps credentials out of the events that a writer is given, and names each place once."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    def passed(self, events: tuple[Event, ...]) -> tuple[Event, ...]:
        for event in events:  # every step comes this way, and pays only for this loop
            if type(event) in REDACTED_KINDS:
                break
        else:
            return events
        redaction = Redaction()
        events = tuple(redacted(event, redaction) for event in events)
        if not self._named.issuperset(redaction.places):
            self._named.update(redaction.places)
            warn(notice_of(redaction))
        return events


class LogWriter:
    """Any number of these may write to one folder at once, and any number of threads to one of these.

    Closing seals, and forgetting to loses nothing. A recorder's `claim` passes to its journal, so that it keeps just
    one file open.
    """

    def __init__(self, folder: LogFolder, claim: HeldLock | None = None) -> None:
        self._folder = folder
        self._claim = claim
        self._gate = _Gate()
        self._begun = False
        self._turn = threading.RLock()  # a signal's handler may close it
        self._journal: JournalWriter | None = None
        self._events = 0
        self._sealing: BackgroundJob | None = None

    def __enter__(self) -> "LogWriter":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            self.close()
        except ObenchError as failure:
            if error is None:
                raise
            error.add_note(f"Sealing failed too: {failure}")

    def append(self, *events: Event) -> None:
        """When this returns, the events outlast the process. They are kept together or not at all."""
        events = self._gate.passed(events)
        with self._turn:
            journal = self._journal
            if journal is None or self._events >= JOURNAL_EVENTS or journal.size >= JOURNAL_BYTES or not journal.intact:
                journal = self._next_journal()
            journal.append(events)
            self._events += len(events)

    def close(self) -> None:
        """Seal what has been written. A later `append` opens a new journal."""
        with self._turn:
            journal, self._journal = self._journal, None
            try:
                self._sealed(None)
                if journal is not None:
                    seal(self._folder, journal.path, journal.records)
            finally:
                if journal is not None:
                    journal.close()

    def _next_journal(self) -> JournalWriter:
        """A full journal is sealed in the background. Until the last one is done it grows, and slows its writer."""
        full = self._journal
        if full is None or not full.intact:
            self.close()
        elif not self._sealed(None if full.size >= 4 * JOURNAL_BYTES else _PATIENCE_SECONDS):
            return full
        with disk.translated("write to", self._folder.path):
            if not self._begun:  # a folder that was deleted since must not come back with half a run
                disk.make_folder(self._folder.path)
            journal = self._folder.new_journal(recording=self._claim is not None)
        self._begun = True
        if self._claim is not None:
            self._claim.release()
        full, self._journal, self._events = self._journal, journal, 0
        if full is not None:
            full.close()
            self._sealing = BackgroundJob(partial(self._seal_full, full))
        return journal

    def _seal_full(self, journal: JournalWriter) -> None:
        try:
            with disk.translated("write", journal.path):
                disk.sync_folder(journal.path)  # or a power cut could keep later steps, and lose these
            seal(self._folder, journal.path, journal.records)
        except StorageError as error:
            if not isinstance(error.__cause__, FileNotFoundError):  # a compaction sealed it first
                raise

    def _sealed(self, seconds: float | None) -> bool:
        return self._sealing is None or self._sealing.wait(seconds)

    def abandon(self) -> None:
        """Let go of the journal unsealed, as a dead writer would."""
        if self._claim is not None:
            self._claim.release()
        journal, self._journal = self._journal, None
        if journal is not None:
            journal.close()


class StagedWriter:
    """Appends like a `LogWriter`, to a segment that its caller adds to the log whole or not at all."""

    def __init__(self, segment: SegmentWriter) -> None:
        self._segment = segment
        self._gate = _Gate()

    def append(self, *events: Event) -> None:
        events = self._gate.passed(events)
        self._segment.write_events(events, len(msgspec.msgpack.encode(events)))

    def close(self) -> None:
        """The caller finishes the segment."""

    abandon = close
