"""Writing an archive. Its data files depend only on which episodes it holds."""

import shutil
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from observerbench.datasets.archive.card import RUN_FOLDER, SPLITS, ArchiveContents, dataset_card
from observerbench.datasets.archive.context import ExportedEpisodes
from observerbench.datasets.archive.excerpts import EXCERPTS, excerpt_rows
from observerbench.datasets.archive.rows import all_rows, archived_tables
from observerbench.datasets.destination import files_in, published
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.redaction import redacted_rows
from observerbench.storage import disk
from observerbench.storage.manifest import MANIFEST, Entry, write_manifest
from observerbench.storage.scan import rows_by_episode
from observerbench.storage.sources.archive import CARD
from observerbench.storage.table_writer import TableWriter, columns_digest


def write_archive(contents: ArchiveContents, out: Path, overwrite: bool, progress: Callable[[int], None]) -> None:
    zipped = out.suffix.lower() == ".zip"
    with published(out, overwrite, None if zipped else _is_only_an_archive) as staged:
        folder = staged.with_name("unzipped") if zipped else staged
        files = _write_data(contents, folder, progress)
        disk.write_new(folder / CARD, dataset_card(contents, files).encode())
        write_manifest(folder, [entry for entry, _ in files])
        if zipped:
            _zip(folder, staged)


class _DataFiles:
    """Writes one file for each folder and table. A table whose columns vary gets more, named alike in every folder."""

    def __init__(self, root: Path, stack: ExitStack, redaction: Redaction) -> None:
        self._redaction = redaction
        self._root = root
        self._stack = stack
        self._variants: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._writers: dict[str, TableWriter] = {}

    def write(self, folder: str, pieces: Iterable[tuple[str, pa.Table]]) -> None:
        for table, stored in pieces:
            rows = redacted_rows(table, stored, self._redaction)
            variants = self._variants[table]
            number = variants.setdefault(columns_digest(rows.schema), len(variants))
            path = f"data/{folder}/{table}{f'-{number}' if number else ''}.parquet"
            if path not in self._writers:
                (self._root / path).parent.mkdir(parents=True, exist_ok=True)
                self._writers[path] = TableWriter(table, rows.schema, self._root, path)
                self._stack.callback(self._writers[path].abandon)
            self._writers[path].write(rows)

    def finish(self) -> list[tuple[Entry, pa.Schema]]:
        return [(writer.finish(), writer.schema) for writer in self._writers.values()]


def _write_data(
    contents: ArchiveContents, root: Path, progress: Callable[[int], None]
) -> list[tuple[Entry, pa.Schema]]:
    with ExitStack() as stack:
        files = _DataFiles(root, stack, contents.redaction)
        runs = {log.name: log for log in (*contents.other_runs, *(index.log for index in contents.indexes))}
        of_runs = ExportedEpisodes(contents.indexes).of_runs
        for run_id in sorted(runs):
            log, indexes = runs[run_id], of_runs.get(run_id, [])
            files.write(RUN_FOLDER, (piece for piece in all_rows(log, None) if piece[0] != EXCERPTS))
            files.write(RUN_FOLDER, excerpt_rows(log, indexes))
        for index in contents.indexes:
            splits = index.starts(["split"])["split"].combine_chunks().dictionary_encode()
            names, codes = splits.dictionary.to_pylist(), splits.indices.to_numpy()
            if unknown := set(names) - set(SPLITS):
                episode = index[int((codes == names.index(unknown.pop())).argmax())]
                raise episode.damage("its split is not one of train, development and test")
            for table in archived_tables(index.log):
                for rows, places in rows_by_episode(index.log, table, index.chosen):
                    for code, split in enumerate(names):
                        if (ours := codes[places] == code).any():
                            files.write(split, [(table, rows if ours.all() else rows.filter(ours))])
                    progress(len(rows) if table in STEP_TABLES else 0)
        return files.finish()


def _zip(folder: Path, path: Path) -> None:
    """Zip a folder without compression or dates, so that the same files give the same zip."""
    with zipfile.ZipFile(path, "x") as bundle:
        for file in sorted(file for file in folder.rglob("*") if file.is_file()):
            member = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            member.file_size, member.external_attr = file.stat().st_size, 0o100644 << 16
            with file.open("rb") as source, bundle.open(member, "w") as target:
                shutil.copyfileobj(source, target)


def _is_only_an_archive(folder: Path) -> bool:
    names = files_in(folder)
    data = {name for name in names if name.startswith("data/") and name.endswith(".parquet") and name.count("/") == 2}
    return f"data/{RUN_FOLDER}/run_starts.parquet" in data and names - data <= {MANIFEST, CARD}
