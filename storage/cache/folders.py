"""Where this user's caches are. Only our own folders inside a cache are ever touched, and each is private."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from observerbench.schemas.errors import StorageError
from observerbench.storage import disk, private

CachePath = str | os.PathLike[str]

# A number changes whenever the bytes or the names in its folder would.
TRANSITIONS = "transitions-2"
DOWNLOADS = "downloads-2"
_OF_EARLIER_RELEASES = ("transitions-1", "downloads-1")


def cache_folder(path: CachePath | None = None) -> Path:
    """Return the given path, else `OBENCH_CACHE`, else `observerbench` in the user's cache."""
    default = os.environ.get("OBENCH_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "observerbench")
    return disk.user_path(default if path is None else path).absolute()


def prepare(folder: Path) -> None:
    """Make one of our folders in a cache, close those that earlier releases left open, and remember the cache."""
    cache = folder.parent
    with disk.translated("write", folder):
        if not cache.is_dir():
            private.make_folder(cache)
        private.make_folder(folder)
    close_earlier_folders(cache)
    with suppress(OSError, StorageError):  # a cache also serves a user who has no home to write to
        _remember(cache)


def earlier_folders(cache: Path) -> list[Path]:
    """List what earlier releases left. We never read those, but a job of that release may."""
    return [cache / name for name in _OF_EARLIER_RELEASES if os.path.isdir(cache / name)]


def close_earlier_folders(cache: Path) -> None:
    """Shut other users out of the folders that earlier releases left open."""
    for folder in earlier_folders(cache):
        with suppress(OSError):  # as on a disk that is read-only
            private.close_folder(folder)


def known_caches() -> list[Path]:
    """List the default cache, and every other that this user has used and that still exists."""
    caches = {cache_folder(), *_links().glob("*")}
    return sorted({cache.resolve() for cache in caches if os.path.isdir(cache)})


def mark_used(path: Path) -> None:
    """Stamp a file or folder with this moment, more finely than the kernel would."""
    now = time.time_ns()
    with suppress(OSError):  # a cache that we may only read still serves
        os.utime(path, ns=(now, now))


def last_used(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def bytes_in(folder: Path) -> int:
    """Add up the sizes of the files in a folder, at any depth."""
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # renamed or dropped meanwhile
                size += os.stat(os.path.join(parent, name)).st_size
    return size


def delete(path: Path) -> None:
    """Delete a file or a folder, if it is there. Of a link to a folder, delete the contents."""
    with suppress(FileNotFoundError):
        if not path.is_dir():
            path.unlink()
        elif path.is_symlink():
            for child in path.iterdir():
                delete(child)
        else:
            shutil.rmtree(path)


def _links() -> Path:
    return private.state_folder() / "caches"


def _remember(cache: Path) -> None:
    """Keep a link to the cache, so that removing a run finds it whatever `cache=` or `OBENCH_CACHE` was."""
    link = _links() / xxh3_128_hexdigest(os.fsencode(cache))
    if link.is_symlink():
        return
    private.make_folder(private.state_folder())
    private.make_folder(link.parent)
    for other in link.parent.iterdir():
        if not os.path.exists(other):
            other.unlink(missing_ok=True)
    link.symlink_to(cache)
