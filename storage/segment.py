"""Turning events or rows into a segment: one Parquet file for each table, and a manifest."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

import pyarrow as pa

from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.tables import to_table
from observerbench.storage import disk
from observerbench.storage.journal import JournalReader
from observerbench.storage.manifest import write_manifest
from observerbench.storage.table_file import TableFile
from observerbench.storage.table_writer import TableWriter

_BATCH_EVENTS = 4096
_BATCH_BYTES = 2 * 2**20


class SegmentWriter:
    """Fills `folder`, or with none keeps the files in memory. Use it in a `with` block."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._tables: dict[str, TableWriter] = {}
        self._waiting: list[Event] = []
        self._waiting_bytes = 0

    def __enter__(self) -> "SegmentWriter":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for writer in self._tables.values():
            writer.abandon()

    def write_rows(self, table: str, rows: pa.Table) -> None:
        if table not in self._tables:
            self._tables[table] = TableWriter(table, rows.schema, self._folder)
        self._tables[table].write(rows)

    def write_events(self, events: Sequence[Event], size: int) -> None:
        """They are converted in bulk, which is far cheaper than a row at a time."""
        self._waiting += events
        self._waiting_bytes += size
        if len(self._waiting) >= _BATCH_EVENTS or self._waiting_bytes >= _BATCH_BYTES:
            self._convert()

    def write_journal(self, journal: JournalReader) -> None:
        for events, size in journal:
            self.write_events(events, size)
        self._convert()

    def finish(self, source: Path | None = None) -> list[TableFile]:
        """Complete the files, and on disk sync them. `source` names in-memory files in messages."""
        self._convert()
        entries = [(writer.finish(), writer) for writer in self._tables.values()]
        if self._folder is None:
            return [TableFile(entry, source or Path(entry.path), writer.memory) for entry, writer in entries]
        write_manifest(self._folder, [entry for entry, _ in entries])
        disk.sync_folder(self._folder)
        return [TableFile(entry, self._folder / entry.path) for entry, _ in entries]

    def _convert(self) -> None:
        events, self._waiting, self._waiting_bytes = self._waiting, [], 0
        kinds: defaultdict[type[Event], list[Event]] = defaultdict(list)
        for event in events:
            kinds[type(event)].append(event)
        for kind, group in kinds.items():
            self.write_rows(table_of(kind), to_table(kind, group))
