"""Reading a log: its sealed segments plus the intact part of each journal, every event once."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.tables import to_events
from observerbench.storage import disk
from observerbench.storage.folder import LogFolder
from observerbench.storage.journal import JournalReader
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.table_file import Bounds, TableFile, sealed_files

E = TypeVar("E", bound=Event)


def pinned(root: Path) -> AbstractContextManager[None]:
    """While anyone holds this, compaction deletes no segment of the store."""
    return disk.locked(root, shared=True)


class Log:
    """The events of one run, or the store's checks, as they stood when it was opened."""

    def __init__(self, name: str, files: list[TableFile], *, recording: bool = False) -> None:
        self.name = name
        self.recording = recording
        self._files = files

    def tables(self) -> list[str]:
        """The tables that have rows, kinds that this release does not know included."""
        return sorted({file.entry.table for file in self._files if file.entry.table})

    def files(self, table: str | None = None) -> list[TableFile]:
        return [file for file in self._files if table in (None, file.entry.table)]

    def check(self, episode_id: str | None = None) -> None:
        """Check the hash of every file, or of those that could hold the episode."""
        with self._stable():
            for file in self._files:
                if file.covers(_only(episode_id)):
                    file.check()

    def rows(
        self,
        table: str,
        episode_id: str | None = None,
        steps: range | None = None,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pa.Table]:
        """A table's rows in the order written, in pieces of bounded size."""
        episodes = _only(episode_id)
        with self._stable():
            for file in self.files(table):
                if file.covers(episodes):
                    yield from file.read(episodes, steps, columns)

    def events(self, kind: type[E], episode_id: str | None = None, steps: range | None = None) -> Iterator[E]:
        for rows in self.rows(table_of(kind), episode_id, steps):
            for start in range(0, len(rows), 256):
                yield from to_events(kind, rows.slice(start, 256))

    @contextmanager
    def _stable(self) -> Iterator[None]:
        """Keeps the files in place while they are read."""
        yield


class FolderLog(Log):
    """A log in a store. `parts` limits it to that many of the first."""

    def __init__(self, folder: LogFolder, parts: int | None = None) -> None:
        super().__init__(folder.path.name, [])
        self._folder = folder
        self._parts = parts
        try:
            with pinned(folder.root):
                self._scan()
        except OSError as error:  # such as a colleague's private run, which must not block the others
            raise UnreadableError(f"Cannot read {error.filename or folder.path}: {error.strerror}.") from None

    @contextmanager
    def _stable(self) -> Iterator[None]:
        with disk.translated("read", self._folder.path), pinned(self._folder.root):
            if not all(segment.is_dir() for segment in self._segments):
                self._scan()  # compaction has merged them
            yield

    def _scan(self) -> None:
        with ExitStack() as stack:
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
                    with SegmentWriter(None) as segment:
                        segment.write_journal(JournalReader(journals[part], part.path))
                        files += segment.finish(part.path)
        self._files, self._segments = files, [part.path for part in parts if part.sealed]


class ArchivedLog(Log):
    """One run of an archive, whose files are shared by all of its runs."""

    def rows(
        self,
        table: str,
        episode_id: str | None = None,
        steps: range | None = None,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pa.Table]:
        if episode_id is not None:
            yield from super().rows(table, episode_id, steps, columns)
            return
        own = (f"{self.name}-", f"{self.name}.")  # "." follows "-", so this spans the run's episode ids
        for file in self.files(table):
            keyed = "run_id" not in file.column_names()
            for rows in file.read(own if keyed else None, steps, columns if keyed else None):
                mine = rows if keyed else rows.filter(_owned_by(rows, self.name))
                if len(mine):
                    yield mine if columns is None else mine.select(list(columns))


def _owned_by(rows: pa.Table, run_id: str) -> pa.ChunkedArray:
    by_run = pc.equal(rows["run_id"], run_id)
    if "episode_id" not in rows.column_names:
        return by_run
    return pc.coalesce(pc.starts_with(rows["episode_id"], f"{run_id}-"), by_run)


def _only(episode_id: str | None) -> Bounds | None:
    return None if episode_id is None else (episode_id, episode_id)
