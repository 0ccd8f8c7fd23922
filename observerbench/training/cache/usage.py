"""Measuring and clearing the cache."""

from dataclasses import dataclass
from pathlib import Path

from observerbench.storage import disk
from observerbench.storage.cache import eviction
from observerbench.storage.cache.folders import CachePath, cache_folder, close_earlier_folders
from observerbench.storage.cache.tables import read_index, table_folders


@dataclass(frozen=True, slots=True)
class CacheUsage:
    """The cache's folder, the bytes in it, and the steps that they hold, counted once for each kind of observation."""

    path: Path
    bytes: int
    steps: int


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
    cache = cache_folder(path)
    close_earlier_folders(cache)
    with disk.translated("read", cache):
        size = eviction.used_bytes(cache)
        indexes = [read_index(folder) for folder in table_folders(cache, ["steps"])]
    return CacheUsage(cache, size, sum(int(index.spans()["steps"].sum()) for index in indexes if index))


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
    usage = cache_usage(path)
    with disk.translated("clear", usage.path):
        eviction.clear(usage.path)
    return usage
