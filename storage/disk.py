"""Durable file operations, locks, and plain words for what the disk refuses."""

import errno
import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from observerbench.schemas.errors import InputError, StorageError

_CAUSES = {
    errno.ENOSPC: "the disk is full. Free some space",
    errno.EDQUOT: "the disk quota is used up. Free some space",
    errno.EROFS: "it is read-only. Choose a place that you can write to",
    errno.EACCES: "it is read-only or closed to this user. Check its permissions",
}


def storage_error(error: OSError, doing: str, path: Path) -> StorageError:
    cause = _CAUSES.get(error.errno or 0, error.strerror or str(error))
    return StorageError(f"Cannot {doing} {path}: {cause}. What was already stored is kept.")


@contextmanager
def translated(doing: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise storage_error(error, doing, path) from error


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def create(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)


def write_new(path: Path, data: bytes) -> None:
    descriptor = create(path)
    try:
        write_all(descriptor, data)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Create the folder and its parents, so that they outlast a power cut."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to. The file takes the place of `path` whole, or not at all."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"Cannot write {path}: it exists, and is not a plain file. Name a file.")
    temporary = path.parent / f".{secrets.token_hex(4)}.{path.name[-100:]}"
    with translated("write", path):
        make_folder(path.parent)
        try:
            yield temporary
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as temporary:
        write_new(temporary, data)


def _open_to_lock(path: Path) -> int:
    """NFS grants an exclusive lock on a file only if it is open for writing."""
    writable = os.path.isfile(path) and os.access(path, os.W_OK)
    return os.open(path, os.O_RDWR if writable else os.O_RDONLY)


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Hold a lock on a file or folder. It needs no write access, and dies with its process."""
    descriptor = _open_to_lock(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def is_held(path: Path) -> bool:
    """Whether a live process holds a lock on the path."""
    try:
        descriptor = _open_to_lock(path)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


class HeldLock:
    """A long-lived lock that says "this process is alive and using the path"."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        _held.add(self)
        fcntl.flock(descriptor, fcntl.LOCK_SH)

    def release(self) -> None:
        if self in _held:
            _held.discard(self)
            descriptor, self.descriptor = self.descriptor, -1
            os.close(descriptor)


def _release_inherited() -> None:
    for hold in list(_held):
        hold.release()


# A forked child would otherwise keep a dead writer's locks, and so keep it looking alive.
_held: set[HeldLock] = set()
os.register_at_fork(after_in_child=_release_inherited)
