"""A log in a store: its sealed segments plus the intact part of each journal."""

from collections.abc import Container
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from observerbench.schemas.errors import UnreadableError
from observerbench.storage import disk
from observerbench.storage.folder import LogFolder
from observerbench.storage.journal import JournalReader
from observerbench.storage.log import Log
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.table_file import sealed_files


def pinned(root: Path) -> AbstractContextManager[None]:
    """While anyone holds this, compaction deletes no segment of the store."""
    return disk.locked(root, shared=True)


class FolderLog(Log):
    """`parts` limits it to that many of the first. With `only`, journals give the rows of just those tables."""

    def __init__(self, folder: LogFolder, parts: int | None = None, only: Container[str] | None = None) -> None:
        super().__init__(folder.path.name, [])
        self._folder = folder
        self._parts = parts
        self._only = only
        self._segments: list[Path] = []
        self._scan()

    def _refresh(self) -> bool:
        with disk.translated("read", self._folder.path), pinned(self._folder.root):
            merged = not all(segment.is_dir() for segment in self._segments)
        if merged:
            self._scan()
        return merged

    def _scan(self) -> None:
        try:
            with pinned(self._folder.root), ExitStack() as stack:
                self._read_parts(stack)
        except OSError as error:  # such as a colleague's private run, which must not block the others
            raise UnreadableError(f"Cannot read {error.filename or self._folder.path}: {error.strerror}.") from None

    def _read_parts(self, stack: ExitStack) -> None:
        with self._folder.lock():
            listing = self._folder.listing()
            parts = listing.parts[: self._parts]
            self.recording = self._folder.is_recording()
            # Once open, a journal stays readable even if its writer seals and deletes it.
            journals = {part: stack.enter_context(part.path.open("rb")) for part in parts if not part.sealed}
        self._folder.check_sequence(listing)
        files = []
        for part in parts:
            if part.sealed:
                files += sealed_files(part.path)
            else:
                with SegmentWriter(None, self._only) as segment:
                    segment.write_journal(JournalReader(journals[part], part.path))
                    files += segment.finish(part.path)
        self._set_files(files)
        self._segments = [part.path for part in parts if part.sealed]
