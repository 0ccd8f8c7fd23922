"""An archive: one sealed folder, whose files are shared by all of its runs."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path

from observerbench.storage.log import ArchivedLog, Log
from observerbench.storage.manifest import MANIFEST
from observerbench.storage.sources.source import Source
from observerbench.storage.table_file import TableFile
from observerbench.storage.urls import Url

CARD = "README.md"
"""The dataset card, which users may edit. Format 1 lists it in the manifest, where it is passed over."""


class Archive(Source):
    """An archive as a source. `files` are those that its manifest lists."""

    def __init__(self, path: Path | Url, files: Iterable[TableFile]) -> None:
        super().__init__(path)
        self.whole = Log("", [file for file in files if file.entry.path != CARD])

    def run_ids(self) -> list[str]:
        pieces = self.whole.rows("run_starts", columns=["run_id"])
        return sorted({run_id for rows in pieces for run_id in rows["run_id"].to_pylist()})

    def run(self, run_id: str) -> Log:
        return ArchivedLog(run_id, self.whole.files())

    def logs(self, run_ids: Sequence[str], tables: Container[str]) -> Iterator[Callable[[], Log]]:
        return super().logs(run_ids[:1], tables)


def is_archive(folder: Path) -> bool:
    if (folder / "runs").is_dir():
        return False
    return (folder / MANIFEST).exists() or any(folder.glob("data/**/run_starts*.parquet"))
