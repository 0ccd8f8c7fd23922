"""Where this user's caches are."""

import os
from contextlib import suppress
from pathlib import Path

from observerbench.storage import disk


def cache_folder(path: str | os.PathLike[str] | None = None) -> Path:
    """The given path, else `OBENCH_CACHE`, else `observerbench` in the user's cache."""
    default = os.environ.get("OBENCH_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "observerbench")
    return disk.user_path(default if path is None else path).absolute()


def downloads_folder(path: str | os.PathLike[str] | None = None) -> Path:
    """What was fetched from URLs. Any of it can be deleted at any time."""
    return cache_folder(path) / "downloads-1"


def downloaded_bytes(path: str | os.PathLike[str] | None) -> int:
    size = 0
    for file in downloads_folder(path).glob("*/*"):
        with suppress(FileNotFoundError):  # a download that was renamed meanwhile
            size += file.stat().st_size
    return size


def clear_downloads(path: str | os.PathLike[str] | None) -> None:
    for file in downloads_folder(path).glob("*/*"):
        file.unlink(missing_ok=True)
