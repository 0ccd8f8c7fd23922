"""One log's folder: its numbered parts, and the locks that let many processes share it.

000001-000004.segment/   sealed parts 1 to 4
000005.journal           part 5, still open or left by a dead writer
000005.last              the highest number given out, so that a lost last part is noticed
names.lock               held for every change of names, so that a listing is always consistent
recording.lock           held by a recorder until its journal's lock can speak for it
.shared                  what the processes that record the run share, for as long as they do
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from observerbench.schemas.errors import DamagedError, InputError
from observerbench.storage import disk, locks
from observerbench.storage.journal import JournalWriter

_NAME = re.compile(r"(\d{6,9})(?:-(\d{6,9})\.(segment)|\.(journal|last))")
_RECORDING = "recording.lock"
_NAMES = "names.lock"
SHARED_STATE = ".shared"
READERS_LOCK = ".readers.lock"
"""In a store's folder. While anyone shares it, no segment of the store is deleted."""


@dataclass(frozen=True, slots=True)
class Part:
    """A journal or, if it is `sealed`, a segment that holds the journals numbered `first` to `last`."""

    path: Path
    first: int
    last: int
    sealed: bool


@dataclass(frozen=True, slots=True)
class Listing:
    """A log's parts, which hold each event exactly once, in order. `superseded` ones are copies awaiting deletion."""

    parts: list[Part]
    superseded: list[Part]
    markers: list[Path]
    last: int


class LogFolder:
    """The folder of one log. `root` is that of the store that it is in."""

    def __init__(self, path: Path, root: Path) -> None:
        self.path = path
        self.root = root

    def lock(self) -> AbstractContextManager[object]:
        return locks.exclusive(self.path / _NAMES)

    def lock_to_read(self) -> AbstractContextManager[None]:
        return locks.shared(self.path / _NAMES)

    def listing(self) -> Listing:
        """List the log's parts. The caller holds the lock."""
        found, markers, last = [], [], 0
        for name in os.listdir(self.path):
            if match := _NAME.fullmatch(name):
                first, final = int(match[1]), int(match[2] or match[1])
                last = max(last, final)
                if match[4] == "last":
                    markers.append(self.path / name)
                else:
                    found.append(Part(self.path / name, first, final, sealed=match[3] is not None))
        parts: list[Part] = []
        superseded: list[Part] = []
        for part in sorted(found, key=lambda part: (part.first, -part.last, not part.sealed)):
            (superseded if parts and part.last <= parts[-1].last else parts).append(part)
        return Listing(parts, superseded, markers, last)

    def check_sequence(self, listing: Listing) -> None:
        for fault in self.sequence_faults(listing):
            raise fault

    def sequence_faults(self, listing: Listing) -> Iterator[DamagedError]:
        ends = [0, *(part.last for part in listing.parts)]
        starts = [*(part.first for part in listing.parts), listing.last + 1]
        for end, start in zip(ends, starts, strict=True):
            if start != end + 1:
                fault = "is missing" if start > end else "overlaps another"
                yield DamagedError(f"{self.path} is damaged: journal or segment {min(start, end + 1):06d} {fault}.")

    def is_recording(self, listing: Listing) -> bool:
        """Return whether a recorder is at work on the log. The caller holds the lock, if only to read."""
        return any(locks.is_held_exclusively(part.path) for part in listing.parts if not part.sealed)

    def has_writer(self) -> bool:
        """Return whether the log has a live writer of any kind. The caller holds the lock."""
        paths = (*self.path.glob("*.journal"), *self.path.glob("*.lock"))
        return any(locks.is_held(path) for path in paths if path.name != _NAMES)

    def claim_recording(self, *, alone: bool) -> locks.HeldLock:
        with disk.translated("write to", self.path):
            disk.make_folder(self.path)
            with self.lock():
                if alone and (locks.is_held(self.path / _RECORDING) or self.is_recording(self.listing())):
                    raise InputError(f"Run {self.path.name} is still being recorded by another process.")
                return locks.HeldLock(os.open(self.path / _RECORDING, os.O_RDWR | os.O_CREAT, 0o666))

    def new_journal(self, *, recording: bool = False) -> JournalWriter:
        with self.lock():
            listing = self.listing()
            journal = JournalWriter(self.path / f"{listing.last + 1:06d}.journal", recording=recording)
            try:
                self._mark(listing)
            except BaseException:
                journal.close()
                raise
        return journal

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Give a hidden folder to build a segment in. It goes away unless it is published."""
        path = self.path / f".staging-{secrets.token_hex(6)}"
        disk.make_folder(self.path)
        with self.lock():
            hold = locks.HeldLock(disk.create(path.with_suffix(".lock")))
        try:
            path.mkdir()
            yield path
        finally:
            _discard(path)
            hold.release()

    def discard_dead_staging(self) -> None:
        """Delete the hidden folders that dead writers left. The caller holds the lock."""
        for path in {found.with_suffix("") for found in self.path.glob(".staging-*")}:
            if not locks.is_held(path.with_suffix(".lock")):
                _discard(path)

    def discard_dead_state(self, listing: Listing) -> None:
        """Delete the shared state that a killed recorder left. The caller holds the lock."""
        if not self.is_recording(listing):
            (self.path / SHARED_STATE).unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if os.listdir(self.path) == [_NAMES]:
                os.unlink(self.path / _NAMES)
            self.path.rmdir()

    def publish(self, staged: Path, replaces: list[Part]) -> bool:
        """Put a segment in the place of consecutive parts, unless another process got there first."""
        with self.lock():
            if not set(replaces) <= set(self.listing().parts):
                return False
            os.rename(staged, self.path / f"{replaces[0].first:06d}-{replaces[-1].last:06d}.segment")
            disk.sync(self.path)
            for part in replaces:
                if not part.sealed:
                    os.unlink(part.path)
        return True

    def add_segment(self, staged: Path) -> None:
        """Add a segment that no journal here preceded."""
        with self.lock():
            listing = self.listing()
            os.rename(staged, self.path / f"{listing.last + 1:06d}-{listing.last + 1:06d}.segment")
            self._mark(listing)

    def _mark(self, before: Listing) -> None:
        disk.sync(self.path)  # the part must be on disk before anything points to it
        marker = self.path / f"{before.last + 1:06d}.last"
        if before.markers:
            os.rename(before.markers[0], marker)
        else:
            os.close(disk.create(marker))


def _discard(staged: Path) -> None:
    shutil.rmtree(staged, ignore_errors=True)
    with suppress(OSError):
        os.unlink(staged.with_suffix(".lock"))
