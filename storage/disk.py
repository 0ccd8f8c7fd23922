"""Durable file operations, and plain words for what the disk refuses."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from observerbench.schemas.errors import InputError, StorageError
from observerbench.storage.urls import as_url

_CAUSES = {
    errno.ENOSPC: "the disk is full. Free some space",
    errno.EDQUOT: "the disk quota is used up. Free some space",
    errno.EROFS: "it is read-only. Choose a place that you can write to",
    errno.EACCES: "it is read-only or closed to this user. Check its permissions",
}


def storage_error(error: OSError, doing: str, path: Path) -> StorageError:
    """Return the error that says in plain words why the disk refused."""
    if error.errno == errno.ENOENT and not os.path.exists(path):
        return StorageError(f"Cannot {doing} {path}: it is not there. If it was deleted, what it held is lost.")
    cause = _CAUSES.get(error.errno or 0, error.strerror or str(error))
    return StorageError(f"Cannot {doing} {path}: {cause}. What was already stored is kept.")


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return the path with a leading `~` expanded."""
    if url := as_url(path):
        raise InputError(f"{url} is a URL, and this needs a path on a disk.")
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"Cannot find the home folder that {path} begins with. Give the whole path.") from None


@contextmanager
def translated(doing: str, path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `StorageError`. `doing` is a verb, such as `write`."""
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
    """Write and sync a file that must not exist yet."""
    descriptor = create(path)
    try:
        write_all(descriptor, data)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    """Make a file's bytes, or the names in a folder, outlast a power cut."""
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
        sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to. The file takes the place of `path` whole, or not at all."""
    path = user_path(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"Cannot write {path}: it exists, and is not a plain file. Name a file.")
    temporary = _beside(path)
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


def link_new(path: Path, data: bytes) -> None:
    """Write a file that appears whole, or raise `FileExistsError`."""
    temporary = _beside(path)
    try:
        write_new(temporary, data)
        os.link(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _beside(path: Path) -> Path:
    return path.parent / f".{secrets.token_hex(4)}.{path.name[-100:]}"
