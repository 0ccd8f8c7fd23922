"""Appending events to a log: journal first, then Parquet."""

from pathlib import Path
from types import TracebackType

import msgspec

from observerbench.schemas.errors import DamagedError, ObenchError
from observerbench.schemas.events.base import Event
from observerbench.storage import disk
from observerbench.storage.folder import LogFolder, Part
from observerbench.storage.journal import JournalReader, JournalWriter
from observerbench.storage.segment import SegmentWriter

JOURNAL_BYTES = 32 * 2**20


class LogWriter:
    """Any number of these may write to one folder at once. Closing seals, and forgetting to loses nothing."""

    def __init__(self, folder: LogFolder) -> None:
        self._folder = folder
        self._journal: JournalWriter | None = None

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
        journal = self._journal
        if journal is None or journal.size >= JOURNAL_BYTES or not journal.intact:
            self.close()
            with disk.translated("write to", self._folder.path):
                journal = self._journal = self._folder.new_journal()
        journal.append(events)

    def close(self) -> None:
        """Seal what has been written. A later `append` opens a new journal."""
        journal, self._journal = self._journal, None
        if journal is not None:
            try:
                seal(self._folder, journal.path, journal.records)
            finally:
                journal.close()

    def abandon(self) -> None:
        """Let go of the journal unsealed, as a dead writer would."""
        journal, self._journal = self._journal, None
        if journal is not None:
            journal.close()


def seal(folder: LogFolder, journal: Path, written: int = 0) -> int:
    """Replace a journal, known to hold `written` records, by a segment. Returns its torn bytes."""
    number = int(journal.stem)
    with (
        disk.translated("seal", journal),
        journal.open("rb") as file,
        folder.staging() as staged,
        SegmentWriter(staged) as segment,
    ):
        reader = JournalReader(file, journal)
        segment.write_journal(reader)
        if reader.records < written:
            raise DamagedError(f"{journal} is damaged: it has {reader.records} of the {written} records written.")
        segment.finish()
        folder.publish(staged, [Part(journal, number, number, sealed=False)])
    return reader.torn_bytes


class StagedWriter:
    """Appends like a `LogWriter`, to a segment that its caller adds to the log whole or not at all."""

    def __init__(self, segment: SegmentWriter) -> None:
        self._segment = segment

    def append(self, *events: Event) -> None:
        self._segment.write_events(events, len(msgspec.msgpack.encode(events)))

    def close(self) -> None:
        """The caller finishes the segment."""

    abandon = close
