"""Importing an archive. All of it is checked, and compared with the store, before anything is written."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.datasets.archive.excerpts import EXCERPTS
from observerbench.datasets.archive.merge import missing_rows, same_rows
from observerbench.datasets.archive.rows import all_rows, archived_tables, count_rows
from observerbench.datasets.results import Imported
from observerbench.datasets.staging import existing_run, new_segment, one_import_at_a_time
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.completeness import stated_count
from observerbench.replay.episodes.index import EpisodeIndex, in_order_of_ids, index_of_run
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.format import MIB
from observerbench.schemas.redaction import notice_of, redacted_rows
from observerbench.storage.log import Log
from observerbench.storage.sources.archive import Archive
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import RUN_ID, Source, StorePath
from observerbench.storage.table_file import TableFile
from observerbench.storage.urls import Url

MAX_GROUP_BYTES = 256 * MIB
MAX_GROUP_ROWS = 2**20
_COMPARED_AT_ONCE = 1024


class _ArchivedRun(NamedTuple):
    log: Log
    indexes: list[EpisodeIndex]


def import_archive(archive: Archive, target: StorePath | None, progress: Callable[[int], None]) -> Imported:
    with archive.pinned():
        runs = _checked_runs(archive)
    store, done = open_source(target, create=True), Imported()
    with one_import_at_a_time(store):
        for run in runs:
            held = existing_run(store, run.log.name)
            if not held.tables():
                continue
            new_batches = sum(1 for _ in _new_rows(run, held))  # all are read, as that raises on any contradiction
            if new_batches and held.recording:
                raise InputError(f"Run {held.name} is still being recorded in {store.path}. Import when it is done.")
        redaction = Redaction()  # an earlier release exported credentials
        for run in runs:
            _import_run(run, store, done, redaction, progress)
    if redaction.places:
        done.notes.append(notice_of(redaction))
    return done


def _import_run(
    run: _ArchivedRun, store: Source, done: Imported, redaction: Redaction, progress: Callable[[int], None]
) -> None:
    held, changed = existing_run(store, run.log.name), set()
    with new_segment(store, held.name) as segment:
        for extended, table, rows in _new_rows(run, held):
            segment.write_rows(table, redacted_rows(table, rows, redaction))
            changed.add(extended)
            progress(len(rows) if table in STEP_TABLES else 0)
    known = index_of_run(held).numbers
    for index in run.indexes:
        stored = np.isin(index.numbers, known)
        done.added.extend(index.ids().filter(~stored).to_pylist())
        for name in index.ids().filter(stored).to_pylist():
            (done.extended if name in changed else done.unchanged).append(name)


def _new_rows(run: _ArchivedRun, held: Log) -> Iterator[tuple[str | None, str, pa.Table]]:
    """Yield the rows that the store lacks, each with the stored episode that they extend, if any, and their table."""
    source, known = run.log, index_of_run(held).numbers
    own = missing_rows(source, held, None) if held.tables() else all_rows(source, None)
    # An excerpt leaves no gap in a run unless it adds episodes, or an end that counts them.
    may_leave_gaps = not all(np.isin(index.numbers, known).all() for index in run.indexes)
    may_leave_gaps |= stated_count(source) > stated_count(held)
    yield from ((None, table, rows) for table, rows in own if table != EXCERPTS or may_leave_gaps)
    for index in run.indexes:
        stored = np.isin(index.numbers, known)
        if not stored.all():
            yield from ((None, table, rows) for table, rows in all_rows(source, index.take(~stored).chosen))
        places = np.flatnonzero(stored)
        for first in range(0, len(places), _COMPARED_AT_ONCE):
            if not same_rows(old := index.take(places[first : first + _COMPARED_AT_ONCE]), held):
                for name in old.ids().to_pylist():
                    yield from ((name, table, rows) for table, rows in missing_rows(source, held, name))


def _checked_runs(archive: Archive) -> list[_ArchivedRun]:
    whole = archive.whole
    for file in whole.files():
        file.check()
        if file.entry.table is not None:
            _check_size(file)
    if not archive.run_ids():
        raise InputError(f"{archive.path} holds no runs.")
    runs = [_checked_run(archive.run(run_id), archive.path) for run_id in archive.run_ids()]
    found = sum(map(_count_events, runs))
    listed = sum(file.entry.rows for table in archived_tables(whole) for file in whole.files(table))
    if found != listed:
        raise DamagedError(f"{archive.path} is damaged: its runs and episodes have {found:,} of its {listed:,} events.")
    return runs


def _check_size(file: TableFile) -> None:
    with file.path.open("rb") as source:
        metadata = pq.read_metadata(source)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > MAX_GROUP_BYTES or group.num_rows > MAX_GROUP_ROWS:
            raise InputError(
                f"{file.path} has a row group of {group.num_rows:,} rows and {group.total_byte_size:,} bytes, "
                f"over the limit of {MAX_GROUP_ROWS:,} rows or {MAX_GROUP_BYTES:,} bytes."
            )


def _checked_run(log: Log, path: Path | Url) -> _ArchivedRun:
    if not RUN_ID.fullmatch(str(log.name)):
        raise DamagedError(f"{path} is damaged: {log.name!r} is not a run id.")
    if sum(map(len, log.rows("run_starts"))) != 1:
        raise DamagedError(f"{path} is damaged: run {log.name} has more than one start.")
    run_start(log)
    indexes = in_order_of_ids([index_of_run(log)])
    for index in indexes:
        index.check()
    return _ArchivedRun(log, indexes)


def _count_events(run: _ArchivedRun) -> int:
    own = sum(len(rows) for _, rows in all_rows(run.log, None))
    return own + sum(count_rows(index, table) for index in run.indexes for table in archived_tables(run.log))
