"""Where the cache is, how large it is, and clearing it."""

import os
from dataclasses import dataclass
from pathlib import Path

from observerbench.storage import disk
from observerbench.storage.cache import cache_folder, clear_downloads, downloaded_bytes
from observerbench.training.cache.table import empty, lock_of, read_index

CachePath = str | os.PathLike[str]

_FOLDER = "transitions-1"  # the number changes whenever the bytes for an episode would
_TABLES = tuple(f"{kind}-{'[0-9a-f]' * 32}/" for kind in ("steps", "extras"))


@dataclass(frozen=True, slots=True)
class CacheUsage:
    """The cache's folder, the bytes in it, and the steps that they hold, counted once for each kind of observation."""

    path: Path
    bytes: int
    steps: int


def cache_root(path: CachePath | None) -> Path:
    """The folder of our own inside the cache. Nothing beside it is ever touched."""
    return cache_folder(path) / _FOLDER


def keys_folder(root: Path) -> Path:
    return root / "keys"


def cache_usage(path: CachePath | None = None) -> CacheUsage:
    """Measure the cache of `TransitionDataset` and of what was read by URL.

    Args:
        path: The cache. By default `OBENCH_CACHE`, else `~/.cache/observerbench`.

    Returns:
        Its `path`, `bytes` and `steps`.

    Raises:
        StorageError: It cannot be read.

    Example:
        >>> dataset = TransitionDataset(record("atari", game="breakout", max_steps=10).episodes, cache="frames")
        >>> cache_usage("frames").steps
        10
    """
    root = cache_root(path)
    with disk.translated("read", root):
        size = sum(file.stat().st_size for file in root.glob("*/*")) + downloaded_bytes(path)
        indexes = [read_index(folder) for folder in root.glob(_TABLES[0])]
    return CacheUsage(root.parent, size, sum(int(index.spans()["steps"].sum()) for index in indexes if index))


def clear_cache(path: CachePath | None = None) -> CacheUsage:
    """Empty the cache. Datasets that are open read on, but cannot go to a spawned process.

    Args:
        path: The cache. By default `OBENCH_CACHE`, else `~/.cache/observerbench`.

    Returns:
        What it held.

    Raises:
        StorageError: It cannot be written to.

    Example:
        >>> dataset = TransitionDataset(record("atari", game="breakout", max_steps=10).episodes, cache="frames")
        >>> clear_cache("frames").steps, cache_usage("frames").bytes
        (10, 0)
    """
    usage, root = cache_usage(path), cache_root(path)
    with disk.translated("clear", root):
        for folder in (folder for pattern in _TABLES for folder in root.glob(pattern)):
            with disk.locked(lock_of(folder)):
                empty(folder)
        if keys_folder(root).is_dir():
            empty(keys_folder(root))
        clear_downloads(path)
    return usage
