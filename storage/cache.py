"""Where this user's caches are."""

import os
from pathlib import Path

from observerbench.storage import disk


def cache_folder(path: str | os.PathLike[str] | None = None) -> Path:
    """The given path, else `OBENCH_CACHE`, else `observerbench` in the user's cache."""
    default = os.environ.get("OBENCH_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "observerbench")
    return disk.user_path(default if path is None else path).absolute()


def downloads_folder(path: str | os.PathLike[str] | None = None) -> Path:
    """What was fetched from URLs. Any of it can be deleted at any time."""
    return cache_folder(path) / "downloads-1"
