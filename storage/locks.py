"""Locks that die with their process, and that NFS honours between machines.

NFS shares no lock on a folder, and grants an exclusive one only on a file that is open for writing. So every lock is
on a file, and readers take only shared ones.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from observerbench.schemas.errors import warn

SILENT_SECONDS = 5.0


@contextmanager
def exclusive(path: Path, patience: float | None = None) -> Iterator[bool]:
    """Hold a lock file alone, making it if need be. With `patience`, give up after so many seconds and yield False."""
    with _opened(_open_to_write(path, os.O_CREAT)) as descriptor:
        if patience is None:
            _wait(descriptor, fcntl.LOCK_EX, path)
        yield patience is None or _acquire(descriptor, fcntl.LOCK_EX, patience)


@contextmanager
def shared(path: Path) -> Iterator[None]:
    """Take a shared lock, and write nothing. Where there is no such file, no writer has been, and nothing is locked."""
    if not os.path.exists(path):
        yield
        return
    with _opened(os.open(path, os.O_RDONLY)) as descriptor:
        _wait(descriptor, fcntl.LOCK_SH, path)
        yield


def is_held(path: Path) -> bool:
    """Return whether a live process has any lock on the file. Only a writer can ask."""
    try:
        with _opened(_open_to_write(path)) as descriptor:
            return not _acquire(descriptor, fcntl.LOCK_EX, 0)
    except FileNotFoundError:
        return False


def is_held_exclusively(path: Path) -> bool:
    with _opened(os.open(path, os.O_RDONLY)) as descriptor:
        return not _acquire(descriptor, fcntl.LOCK_SH, 0)


class HeldLock:
    """A long-lived lock that says "this process is alive and using the file"."""

    def __init__(self, descriptor: int, *, exclusive: bool = False) -> None:
        self.descriptor = descriptor
        _held.add(self)
        fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)

    def release(self) -> None:
        if self in _held:
            _held.discard(self)
            descriptor, self.descriptor = self.descriptor, -1
            os.close(descriptor)


def _open_to_write(path: Path, flags: int = 0) -> int:
    """Open a file to lock it. A colleague's may be read-only to us, which is enough on a local disk."""
    theirs = os.path.exists(path) and not os.access(path, os.W_OK)
    return os.open(path, os.O_RDONLY if theirs else os.O_RDWR | flags, 0o666)


@contextmanager
def _opened(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that was forked meanwhile has the descriptor too
        os.close(descriptor)


def _wait(descriptor: int, mode: int, path: Path) -> None:
    if not _acquire(descriptor, mode, SILENT_SECONDS):
        warn(f"Waiting for another process to let go of {path}.")
        fcntl.flock(descriptor, mode)


def _acquire(descriptor: int, mode: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
        else:
            return True


def _release_inherited() -> None:
    for hold in list(_held):
        hold.release()


# A forked child would otherwise keep a dead writer's locks, and so keep it looking alive.
_held: set[HeldLock] = set()
os.register_at_fork(after_in_child=_release_inherited)
