"""Turning events or rows into a segment: a Parquet file for each table and schema, and a manifest."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import chain
from pathlib import Path
from types import TracebackType
from typing import Self

import pyarrow as pa
from msgspec.structs import replace

from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.events.base import Event
from observerbench.schemas.tables.conversion import Converter
from observerbench.schemas.tables.tallies import OpenTallies
from observerbench.storage import disk
from observerbench.storage.journal import JournalReader
from observerbench.storage.manifest import Entry, write_manifest
from observerbench.storage.table_file import TableFile
from observerbench.storage.table_writer import TableWriter, writer_for

_BATCH_EVENTS = 4096
_BATCH_BYTES = 8 * 2**20  # more would put an episode of a wide run in fewer row groups, but costs in page faults


class SegmentWriter:
    """Writes a segment's files to `folder`, or with none keeps them in memory. Use it in a `with` block.

    With `only`, the files of other tables are listed without their rows, and steps are just tallied.
    """

    def __init__(
        self, folder: Path | None, only: Container[str] | None = None, *, group_episodes: int = sys.maxsize
    ) -> None:
        self._group_episodes = group_episodes
        self._folder = folder
        self._only = only
        self._files: defaultdict[str, list[TableWriter]] = defaultdict(list)
        self._converter = Converter()
        self._tallies = OpenTallies()
        self._waiting: list[Event] = []
        self._waiting_bytes = 0
        self._skipped: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for writers in self._files.values():
            for writer in writers:
                writer.abandon()

    def write_rows(self, table: str, rows: pa.Table, *, tally: bool = True, in_order: bool = False) -> None:
        """Add rows to a table. Without `tally`, the caller sees to the tallies of any steps among them."""
        writers = self._files[table]
        if (writer := writer_for(rows.schema, writers)) is None:
            path = f"{table}{f'-{len(writers)}' if writers else ''}.parquet"
            writer = TableWriter(table, rows.schema, self._folder, path, group_episodes=self._group_episodes)
            writers.append(writer)
        writer.write(rows, in_order=in_order)
        if tally:
            self._tallies.observe(table, rows)

    def write_events(self, events: Sequence[Event], size: int) -> None:
        """Add events. They are converted in bulk, which is far cheaper than a row at a time."""
        self._waiting += events
        self._waiting_bytes += size
        if len(self._waiting) >= _BATCH_EVENTS or self._waiting_bytes >= _BATCH_BYTES:
            self._convert()

    def write_journal(self, journal: JournalReader) -> None:
        for records, size in journal:
            self.write_events(list(chain.from_iterable(records)), size)
        self._convert()

    def finish(self, source: Path | None = None, origins: Mapping[str, str] | None = None) -> list[TableFile]:
        """Complete the files, and on disk sync them. `source` names in-memory files in messages."""
        self._convert()
        finished = [(writer.finish(), writer) for writers in self._files.values() for writer in writers]
        done = [(self._tallied(entry), writer) for entry, writer in finished]
        if self._folder is None:
            listed = [
                self._tallied(Entry(f"{table}.parquet", 0, "", table, rows)) for table, rows in self._skipped.items()
            ]
            files = [*((entry, writer.memory) for entry, writer in done), *((entry, b"") for entry in listed)]
            return [TableFile(entry, source or Path(entry.path), memory) for entry, memory in files]
        write_manifest(self._folder, [entry for entry, _ in done], origins)
        disk.sync(self._folder)
        return [TableFile(entry, self._folder / entry.path) for entry, _ in done]

    def _convert(self) -> None:
        events, self._waiting, self._waiting_bytes = self._waiting, [], 0
        for found in self._converter.convert(events):
            if self._only is None or found.table in self._only:
                for rows in found.pieces():
                    self.write_rows(found.table, rows, tally=found.table not in STEP_TABLES, in_order=found.in_order)
            else:
                self._skipped[found.table] += found.size
            for tallies in found.tallies():
                self._tallies.add(found.table, tallies)

    def _tallied(self, entry: Entry) -> Entry:
        """Give a step table's first file all of that table's tallies."""
        if entry.table not in STEP_TABLES:
            return entry
        return replace(entry, tallies=json.dumps(self._tallies.take(entry.table)))
