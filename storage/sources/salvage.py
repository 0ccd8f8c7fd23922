"""A store's folder, read for whatever is still sound in it."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from observerbench.schemas.errors import DamagedError
from observerbench.storage.folder import Listing, LogFolder, Part
from observerbench.storage.folder_log import FolderLog
from observerbench.storage.journal import JournalReader
from observerbench.storage.log import Log
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.sources.folder_store import FolderStore
from observerbench.storage.table_file import TableFile


class SalvagedStore(FolderStore):
    """A store without its damaged parts. `losses` says, for each run that was opened, what was wrong with those."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.losses: dict[str, list[str]] = {}

    def run(self, run_id: str) -> Log:
        self.losses[run_id] = []
        return _SalvagedLog(self.run_folder(run_id), self.losses[run_id])

    def logs(self, run_ids: Sequence[str], tables: Container[str]) -> Iterator[Callable[[], Log]]:
        return (partial(_SalvagedLog, self.run_folder(run_id), []) for run_id in run_ids)


class _SalvagedLog(FolderLog):
    def __init__(self, folder: LogFolder, losses: list[str]) -> None:
        self._losses = losses
        super().__init__(folder)

    def _check_sequence(self, listing: Listing) -> None:
        self._losses += map(str, self._folder.sequence_faults(listing))

    def _files_of(self, part: Part, journal: BinaryIO | None) -> list[TableFile]:
        sound = []
        with self._noting():
            for file in super()._files_of(part, journal):
                with self._noting():
                    file.check()
                    sound.append(file)
        return sound

    def _convert(self, journal: JournalReader, segment: SegmentWriter) -> None:
        with self._noting():
            super()._convert(journal, segment)

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self._losses.append(str(error))
