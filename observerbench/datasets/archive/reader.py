"""Importing an archive. All of it is checked, and compared with the store, before anything is written."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.datasets.archive.merge import missing_rows
from observerbench.datasets.archive.rows import check_whole, owned_rows, travelling_tables
from observerbench.datasets.results import Imported
from observerbench.datasets.staging import new_segment, one_import_at_a_time, stored_run
from observerbench.recorder.runs.reader import EpisodeLog, episodes_of, run_start
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.schemas.format import MIB
from observerbench.storage.log import ArchivedLog, Log
from observerbench.storage.sources.archive import Archive
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import RUN_ID, Source, StorePath
from observerbench.storage.table_file import TableFile

MAX_GROUP_BYTES = 256 * MIB
MAX_GROUP_ROWS = 2**20


def import_archive(archive: Archive, target: StorePath | None, progress: Callable[[int], None]) -> Imported:
    _check(archive)
    store, done = open_source(target, create=True), Imported()
    with one_import_at_a_time(store):
        for source in map(archive.run, archive.run_ids()):
            held = stored_run(store, source.name)
            # Reading all of the news is what finds a contradiction.
            if held.tables() and sum(1 for _ in _news(source, held)) and held.recording:
                raise InputError(f"Run {source.name} is still being recorded in {store.path}. Import when it is done.")
        for run_id in archive.run_ids():
            _import_run(archive.run(run_id), store, done, progress)
    return done


def _import_run(source: Log, store: Source, done: Imported, progress: Callable[[int], None]) -> None:
    held, changed = stored_run(store, source.name), set()
    with new_segment(store, source.name) as segment:
        for owner, table, rows in _news(source, held):
            segment.write_rows(table, rows)
            changed.add(owner)
            progress(len(rows) if table in ("atari_steps", "env_steps") else 0)
    known = {episode.id for episode in episodes_of(held)}
    for episode in episodes_of(source):
        group = done.added if episode.id not in known else done.extended if episode.id in changed else done.unchanged
        group.append(episode.id)


def _news(source: Log, held: Log) -> Iterator[tuple[str | None, str, pa.Table]]:
    """Each piece that the store lacks, with its episode and table."""
    known = {episode.id for episode in episodes_of(held)} | ({None} if held.tables() else set())
    for log, owner in ((source, None), *((episode.log, episode.id) for episode in _by_folder(source))):
        pieces = missing_rows(log, held, owner) if owner in known else _all_rows(log, owner)
        yield from ((owner, table, rows) for table, rows in pieces)


def _by_folder(run: Log) -> list[EpisodeLog]:
    """The episodes, each reading only its split's files. Read in this order, a row group is decoded once."""
    folders: defaultdict[Path, list[TableFile]] = defaultdict(list)
    for file in run.files():
        folders[file.path.parent].append(file)
    return [episode for files in folders.values() for episode in episodes_of(ArchivedLog(run.name, files))]


def _all_rows(log: Log, owner: str | None) -> Iterator[tuple[str, pa.Table]]:
    return ((table, rows) for table in travelling_tables(log) for rows in owned_rows(log, table, owner))


def _check(archive: Archive) -> None:
    whole = archive.whole
    for file in whole.files():
        file.check()
        if file.entry.table is not None:
            _check_size(file)
    if not archive.run_ids():
        raise InputError(f"{archive.path} holds no runs.")
    found = sum(_checked_rows(archive.run(run_id), archive.path) for run_id in archive.run_ids())
    listed = sum(file.entry.rows for table in travelling_tables(whole) for file in whole.files(table))
    if found != listed:
        raise DamagedError(f"{archive.path} is damaged: its runs and episodes have {found:,} of its {listed:,} events.")


def _check_size(file: TableFile) -> None:
    with file.path.open("rb") as source:
        metadata = pq.read_metadata(source)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > MAX_GROUP_BYTES or group.num_rows > MAX_GROUP_ROWS:
            raise InputError(
                f"{file.path} has a row group of {group.num_rows:,} rows and {group.total_byte_size:,} bytes, "
                f"over the limit of {MAX_GROUP_ROWS:,} rows or {MAX_GROUP_BYTES:,} bytes."
            )


def _checked_rows(log: Log, path: Path) -> int:
    """How many events the run has, once it is seen to be well formed."""
    if not RUN_ID.fullmatch(str(log.name)):
        raise DamagedError(f"{path} is damaged: {log.name!r} is not a run id.")
    if sum(map(len, log.rows("run_starts"))) != 1:
        raise DamagedError(f"{path} is damaged: run {log.name} has more than one start.")
    run_start(log)
    episodes = _by_folder(log)
    if len(episodes) != len({episode.id for episode in episodes}):
        raise DamagedError(f"{path} is damaged: an episode of run {log.name} is in two splits.")
    for episode in episodes:
        if episode.id != episode_id_of(episode.start.run_id, episode.start.index):
            raise episode.damage("its id does not go with its run and number")
        check_whole(episode)
    return sum(len(rows) for _, _, rows in _news(log, Log(log.name, [])))
