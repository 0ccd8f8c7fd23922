"""Writing an archive. Its data files depend only on which episodes it holds."""

import hashlib
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from observerbench.datasets.archive.card import CARD, RUN_FOLDER, dataset_card
from observerbench.datasets.archive.rows import owned_rows, travelling_tables
from observerbench.datasets.destination import published
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.checks import Verification
from observerbench.storage import disk
from observerbench.storage.manifest import MANIFEST, Entry, write_manifest
from observerbench.storage.table_writer import TableWriter, writer_for


def write_archive(
    episodes: Sequence[EpisodeLog],
    checks: Mapping[str, Verification],
    out: Path,
    overwrite: bool,
    progress: Callable[[int], None],
) -> None:
    """`checks` holds each episode's latest verification, for the card."""
    zipped = out.suffix.lower() == ".zip"
    with published(out, overwrite, None if zipped else _is_only_an_archive) as staged:
        folder = staged.with_name("unzipped") if zipped else staged
        entries = _write_data(episodes, folder, progress)
        card = dataset_card(episodes, entries, checks).encode()
        disk.write_new(folder / CARD, card)
        write_manifest(folder, [*entries, Entry(CARD, len(card), hashlib.sha256(card).hexdigest())])
        if zipped:
            _zip(folder, staged)


class _DataFiles:
    """One file for each folder and table. A table whose columns vary between runs gets more."""

    def __init__(self, root: Path, stack: ExitStack) -> None:
        self._root = root
        self._stack = stack
        self._writers: defaultdict[tuple[str, str], list[TableWriter]] = defaultdict(list)

    def write(self, folder: str, table: str, rows: pa.Table) -> None:
        writers = self._writers[folder, table]
        if (writer := writer_for(rows.schema, writers)) is None:
            path = f"data/{folder}/{table}{f'-{len(writers)}' if writers else ''}.parquet"
            (self._root / path).parent.mkdir(parents=True, exist_ok=True)
            writers.append(writer := TableWriter(table, rows.schema, self._root, path))
            self._stack.callback(writer.abandon)
        writer.write(rows)

    def finish(self) -> list[Entry]:
        return [writer.finish() for writers in self._writers.values() for writer in writers]


def _write_data(episodes: Sequence[EpisodeLog], root: Path, progress: Callable[[int], None]) -> list[Entry]:
    with ExitStack() as stack:
        files = _DataFiles(root, stack)
        for _, group in groupby(episodes, lambda episode: episode.log.name):
            for place, episode in enumerate(group):
                owners = {RUN_FOLDER: None} if place == 0 else {}
                for folder, owner in {**owners, episode.start.split: episode.id}.items():
                    for table in travelling_tables(episode.log):
                        for rows in owned_rows(episode.log, table, owner):
                            files.write(folder, table, rows)
                progress(len(episode))
        return files.finish()


def _zip(folder: Path, path: Path) -> None:
    """Stored as they are, with no dates, so that the same files give the same zip."""
    with zipfile.ZipFile(path, "x") as bundle:
        for file in sorted(file for file in folder.rglob("*") if file.is_file()):
            member = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            member.file_size, member.external_attr = file.stat().st_size, 0o100644 << 16
            with file.open("rb") as source, bundle.open(member, "w") as target:
                shutil.copyfileobj(source, target)


def _is_only_an_archive(folder: Path) -> bool:
    names = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if not file.is_dir()}
    data = {name for name in names if name.startswith("data/") and name.endswith(".parquet") and name.count("/") == 2}
    return f"data/{RUN_FOLDER}/run_starts.parquet" in data and names - data <= {MANIFEST, CARD}
