"""A log in a store: its sealed segments plus the intact part of each journal."""

import errno
from collections.abc import Container
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import BinaryIO

from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events.episodes import run_id_of
from observerbench.storage import disk, locks
from observerbench.storage.folder import READERS_LOCK, Listing, LogFolder, Part
from observerbench.storage.journal import JournalReader
from observerbench.storage.log import Log
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.table_file import TableFile, sealed_files


def pinned(root: Path) -> AbstractContextManager[None]:
    """While anyone holds this, compaction deletes no segment of the store."""
    return locks.shared(root / READERS_LOCK)


class FolderLog(Log):
    """A log in a folder, or its first few `parts`. With `only`, journals give the rows of just those tables."""

    def __init__(self, folder: LogFolder, parts: int | None = None, only: Container[str] | None = None) -> None:
        super().__init__(folder.path.name, [])
        self._folder = folder
        self._parts = parts
        self._only = only
        self._segments: list[Path] = []
        self._scan()

    def reload(self) -> None:
        self.memo.clear()
        self._scan()

    def other_run(self, run_id: str) -> Log | None:
        folder = LogFolder(self._folder.path.with_name(run_id), self._folder.root)
        return FolderLog(folder) if folder.path.is_dir() else None

    def _refresh(self) -> bool:
        with disk.translated("read", self._folder.path), pinned(self._folder.root):
            merged = not all(segment.is_dir() for segment in self._segments)
        if merged:
            self._scan()
        return merged

    def _scan(self, retries: int = 3) -> None:
        try:
            with pinned(self._folder.root), ExitStack() as stack:
                self._read_parts(stack)
        except OSError as error:  # such as a colleague's private run, which must not block the others
            if error.errno != errno.ESTALE or not retries:
                raise UnreadableError(f"Cannot read {error.filename or self._folder.path}: {error.strerror}.") from None
            self._scan(retries - 1)  # on NFS an open journal is gone once another machine has sealed it

    def _read_parts(self, stack: ExitStack) -> None:
        with self._folder.lock_to_read():
            listing = self._folder.listing()
            parts = listing.parts[: self._parts]
            self.recording = self._folder.is_recording(listing)
            # Once open, a journal stays readable even if its writer seals and deletes it.
            journals = {part: stack.enter_context(part.path.open("rb")) for part in parts if not part.sealed}
        self._check_sequence(listing)
        self._set_files([file for part in parts for file in self._files_of(part, journals.get(part))])
        self._segments = [part.path for part in parts if part.sealed]
        self._check_name()

    def _check_sequence(self, listing: Listing) -> None:
        self._folder.check_sequence(listing)

    def _files_of(self, part: Part, journal: BinaryIO | None) -> list[TableFile]:
        if journal is None:
            return sealed_files(part.path)
        with SegmentWriter(None, self._only) as segment:
            self._convert(JournalReader(journal, part.path), segment)
            return segment.finish(part.path)

    def _convert(self, journal: JournalReader, segment: SegmentWriter) -> None:
        segment.write_journal(journal)

    def _check_name(self) -> None:
        for file in self.files("episode_starts")[:1]:
            if file.entry.episodes and (run_id := run_id_of(file.entry.episodes[0])) != self.name:
                raise UnreadableError(f"{self._folder.path} holds the run {run_id}. Give the folder that name again.")
