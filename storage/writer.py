"""Appending events to a log: journal first, then Parquet."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import TracebackType
from typing import TypeVar

import msgspec
import numpy as np

from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import ObenchError, StorageError, warn
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.batches import Batch, EpisodeStarts, select_rows
from observerbench.schemas.redaction import REDACTED_KINDS, notice_of, redacted
from observerbench.schemas.tables.stream import Stream
from observerbench.storage import disk
from observerbench.storage.folder import LogFolder
from observerbench.storage.journal import JournalWriter, RecordTooLargeError
from observerbench.storage.locks import HeldLock
from observerbench.storage.sealing import BackgroundJob, seal
from observerbench.storage.segment import SegmentWriter

# A reader converts the whole of an open journal, so a journal is kept short.
JOURNAL_BYTES = 32 * 2**20
JOURNAL_EVENTS = 16_384
_PATIENCE_SECONDS = 0.01
# A writer keeps a stream's latest batches, to work out where its episodes stand. These bound them.
_UNFOLDED_BYTES = 12 * 2**20
_UNFOLDED_BATCHES = 4096


E = TypeVar("E", bound=Event)


class _Redactor:
    """Keeps credentials out of the events that a writer is given, and names each place once."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    def redact(self, events: Sequence[E]) -> Sequence[E]:
        if REDACTED_KINDS.isdisjoint(map(type, events)):
            return events
        redaction = Redaction()
        events = [redacted(event, redaction) for event in events]
        if not self._named.issuperset(redaction.places):
            self._named.update(redaction.places)
            warn(notice_of(redaction))
        return events


class LogWriter:
    """Appends events to a log. Any number of writers may share a folder, and any number of threads a writer.

    Closing seals, and forgetting to loses nothing. A recorder's `claim` passes to its journal, so that it keeps just
    one file open.
    """

    def __init__(self, folder: LogFolder, claim: HeldLock | None = None) -> None:
        self._folder = folder
        self._claim = claim
        self._redactor = _Redactor()
        self._begun = False
        self.lock = threading.RLock()
        """While a thread holds this, no other writes to the log or closes it."""
        self._busy = False
        self._postponed: list[Callable[[], None]] = []
        self._journal: JournalWriter | None = None
        self._events = 0
        self._byte_limit = JOURNAL_BYTES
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
        """Write the events as one record. When this returns, they outlast the process."""
        self.when_idle(self._append, None, [], self._redactor.redact(events), 0)

    def append_to_stream(self, stream: Stream, batches: list[Batch], facts: Sequence[Event], rows: int) -> None:
        """Write a stream's batches as one record, after any other `facts`. What is too large for one is divided.

        `rows` counts the further objects that a reader will decode from them, so that such a journal is sealed sooner.
        """
        for batch in batches:  # every step comes this way, and most pay only for this loop
            if type(batch) in REDACTED_KINDS and not (type(batch) is EpisodeStarts and batch.options is None):
                batches = list(self._redactor.redact(batches))
                break
        self.when_idle(self._append, stream, batches, facts and self._redactor.redact(facts), rows)

    def close(self) -> None:
        """Seal what has been written. A later `append` opens a new journal."""
        self.when_idle(self._close)

    def when_idle(self, action: Callable[..., None], *arguments: object) -> None:
        """Do an action while no other is under way. That of a signal's handler waits for the one it interrupted."""
        with self.lock:
            if self._busy:
                self._postponed.append(partial(action, *arguments))
                return
            try:
                self._busy = True
                action(*arguments)
                self._busy = False  # here too, or a handler that raised just before the next would leave it set
            finally:
                self._busy = False
                while self._postponed:
                    self.when_idle(self._postponed.pop(0))

    def _append(self, stream: Stream | None, batches: list[Batch], facts: Sequence[Event], rows: int) -> None:
        journal, events = self._journal, [*facts, *batches] if facts else batches
        if journal is None or self._events >= JOURNAL_EVENTS or journal.size >= self._byte_limit or not journal.intact:
            journal = self._next_journal()
        self._events += len(events) + rows
        if stream is None:
            journal.append(events)
            return
        if stream.journal is not journal:
            self._write_header(stream, journal)
        size, held = journal.size, len(stream.batches)
        try:
            stream.batches += batches
            journal.append(events)
        except RecordTooLargeError:
            _append_divided(journal, events)
        except BaseException:  # a signal's handler may have left writes that go on from this one, in a new journal
            if not journal.has_record_after(size):
                del stream.batches[held:]
            raise
        stream.unfolded_bytes += journal.size - size
        if stream.unfolded_bytes > _UNFOLDED_BYTES or len(stream.batches) > _UNFOLDED_BATCHES:
            stream.fold()

    def _write_header(self, stream: Stream, journal: JournalWriter) -> None:
        """Write what a reader of this journal alone needs, to place the stream's later batches."""
        size = journal.size
        if stream.batches:
            stream.fold()
        _append_divided(journal, [stream.header, *stream.batches])
        self._byte_limit += 2 * (journal.size - size)  # or large observations would fill each journal by themselves
        stream.journal = journal

    def _close(self) -> None:
        journal, self._journal = self._journal, None
        try:
            self._wait_for_sealing(None)
            if journal is not None:
                seal(self._folder, journal.path, journal.records)
        finally:
            if journal is not None:
                journal.close()

    def _next_journal(self) -> JournalWriter:
        """Begin a journal, and seal the full one in the background. While a seal is under way, the full one grows."""
        full = self._journal
        if full is None or not full.intact:
            self._close()
        elif not self._wait_for_sealing(None if full.size >= 4 * self._byte_limit else _PATIENCE_SECONDS):
            return full
        with disk.translated("write to", self._folder.path):
            if not self._begun:  # a folder that was deleted since must not come back with half a run
                disk.make_folder(self._folder.path)
            journal = self._folder.new_journal(recording=self._claim is not None)
        self._begun = True
        if self._claim is not None:
            self._claim.release()
        full, self._journal = self._journal, journal
        self._events, self._byte_limit = 0, JOURNAL_BYTES
        if full is not None:
            full.close()
            self._sealing = BackgroundJob(partial(self._seal_full, full))
        return journal

    def _seal_full(self, journal: JournalWriter) -> None:
        try:
            with disk.translated("write", journal.path):
                disk.sync(journal.path)  # or a power cut could keep later steps, and lose these
            seal(self._folder, journal.path, journal.records)
        except StorageError as error:
            if not isinstance(error.__cause__, FileNotFoundError):  # a compaction sealed it first
                raise

    def _wait_for_sealing(self, seconds: float | None) -> bool:
        return self._sealing is None or self._sealing.wait(seconds)

    def abandon(self) -> None:
        """Let go of the journal unsealed, as a dead writer would."""
        if self._claim is not None:
            self._claim.release()
        journal, self._journal = self._journal, None
        if journal is not None:
            journal.close()


def _append_divided(journal: JournalWriter, events: Sequence[Event]) -> None:
    """Write each event as a record of its own, and a batch that is still too large in halves."""
    for event in events:
        try:
            journal.append([event])
        except RecordTooLargeError:
            if not isinstance(event, Batch) or event.size == 1:
                raise
            halves = np.array_split(np.arange(event.size), 2)
            _append_divided(journal, [select_rows(event, rows, event.size) for rows in halves])


class StagedWriter:
    """Appends like a `LogWriter`, to a segment that its caller adds to the log whole or not at all."""

    def __init__(self, segment: SegmentWriter) -> None:
        self.lock = threading.RLock()
        self._segment = segment
        self._redactor = _Redactor()

    def append(self, *events: Event) -> None:
        kept = self._redactor.redact(events)
        self._segment.write_events(kept, len(msgspec.msgpack.encode(kept)))

    def append_to_stream(self, stream: Stream, batches: list[Batch], facts: Sequence[Event], rows: int) -> None:
        header = [] if stream.journal is self else [stream.header]
        stream.journal = self
        self.append(*header, *facts, *batches)

    def when_idle(self, action: Callable[..., None], *arguments: object) -> None:
        action(*arguments)

    def close(self) -> None:
        """Do nothing, as the caller finishes the segment."""

    abandon = close
