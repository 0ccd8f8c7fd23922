"""What leaves the cache: the least recently used, the earlier states of growing episodes, and removed runs."""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from observerbench.schemas.errors import InputError, StorageError, warn
from observerbench.storage import disk, locks
from observerbench.storage.cache import downloads, folders, tables

_DEFAULT_GB = 20
# Dropping part of a table copies the rest, so neither is done for a small gain.
_TRIMMED_SHARE = 0.8
_MOST_OUTDATED_SHARE = 0.2
_FETCHED_SHARE = 0.01  # of the limit, between two looks at the size

_fetched_since_trim: dict[Path, int] = {}


class _Item(NamedTuple):
    """What can be dropped by itself: all of `path`, or one `commit` of the table there."""

    used: int
    size: int
    path: Path
    commit: str | None = None
    needed: bool = False


def limit_bytes() -> float:
    """Return the size that a cache is kept within."""
    text = os.environ.get("OBENCH_CACHE_GB") or _DEFAULT_GB
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes > 0:
        raise InputError(f"OBENCH_CACHE_GB must be a number of gigabytes above 0, such as 50, found {text!r}.")
    return gigabytes * 1e9


def trim(cache: Path) -> None:
    """Drop what was least recently used until the cache is within its limit. Whatever is busy is passed over."""
    limit = limit_bytes()
    with suppress(OSError, StorageError):  # a cache that we may only read still serves
        for folder in tables.table_folders(cache):
            tables.sweep_unless_busy(folder)
        if used_bytes(cache) > limit:
            _drop(cache, _least_recently_used(list(_items(cache)), limit))


def used_bytes(cache: Path) -> int:
    ours = [cache / folders.TRANSITIONS, cache / folders.DOWNLOADS, *folders.earlier_folders(cache)]
    return sum(map(folders.bytes_in, ours))


def drop_outdated(folder: Path) -> None:
    """Drop a table's commits whose episodes were all cached again later, once they take a fair share of it."""
    with locks.exclusive(tables.lock_of(folder), patience=0) as free:
        if not free or (index := tables.read_index(folder)) is None:
            return
        episodes = tables.episodes_of(index.spans()["key"])
        latest = len(episodes) - 1 - np.unique(episodes[::-1], return_index=True)[1]
        if len(latest) == len(episodes) and all(commit.spans for commit in index.commits):
            return
        # A dataset that is already open needs no commit in the index, as it holds its own generation.
        wanted = index.commits_of(latest) + index.holding(tables.leased_keys(folder, tables.OPENING))
        names = {commit.name for commit in wanted}
        outdated = sum(commit.size for commit in index.commits if commit.name not in names)
        if outdated > _MOST_OUTDATED_SHARE * sum(commit.size for commit in index.commits):
            tables.keep_only(folder, index, [commit for commit in index.commits if commit.name in names])


def drop_runs(run_ids: Collection[str]) -> None:
    """Drop all that may hold these runs, from every cache that this user has used."""
    if not run_ids:
        return
    for cache in folders.known_caches():
        try:
            with disk.translated("remove runs from", cache):
                _drop_runs_from(cache, run_ids)
        except StorageError as error:
            warn(f"The cache may still hold the removed runs. {error} Then run: obench cache --clear --path {cache}")


def clear(cache: Path) -> None:
    """Drop everything, even what datasets have open."""
    for folder in tables.table_folders(cache):
        tables.empty(folder)
    for path in (*tables.keys_folder(cache).glob("*"), *folders.earlier_folders(cache)):
        folders.delete(path)
    downloads.delete_downloads(cache, downloads.download_folders(cache))


@contextmanager
def reading_downloads() -> Iterator[None]:
    """Keep every download in place within the block. The last reader to leave makes room for what it fetched."""
    cache = folders.cache_folder()
    lock = downloads.readers_lock(cache)
    if not os.path.exists(lock):
        folders.prepare(lock.parent)
        with disk.translated("write", lock):
            lock.touch()
    with locks.shared(lock):
        yield
    if _fetched_since_trim.get(cache, 0) > _FETCHED_SHARE * limit_bytes() and not locks.is_held(lock):
        _fetched_since_trim[cache] = 0
        trim(cache)


def note_download(size: int) -> None:
    """Count a fetched file. A process's first always leads to a trim, or many short ones would never cause any."""
    cache = folders.cache_folder()
    _fetched_since_trim[cache] = _fetched_since_trim.get(cache, 2**63) + size


def _items(cache: Path) -> Iterator[_Item]:
    for folder in folders.earlier_folders(cache):
        yield _Item(0, folders.bytes_in(folder), folder)
    for path in tables.keys_folder(cache).glob("*"):
        with suppress(FileNotFoundError):
            yield _Item(folders.last_used(path), path.stat().st_size, path)
    fetched = sorted((folders.last_used(folder), folder) for folder in downloads.download_folders(cache))
    for used, folder in fetched:
        # The newest stays, or a file that is over the limit by itself would be fetched again for each row group.
        yield _Item(used, folders.bytes_in(folder), folder, needed=folder == fetched[-1][1])
    for folder in tables.table_folders(cache):
        if (index := tables.read_index(folder)) is not None:
            leased = {commit.name for commit in index.holding(tables.leased_keys(folder, tables.OPENING, tables.OPEN))}
            for commit in index.commits:
                used = folders.last_used(tables.stamp_of(folder, commit))
                yield _Item(used, commit.size, folder, commit.name, needed=commit.name in leased)


def _least_recently_used(items: list[_Item], limit: float) -> list[_Item]:
    """Choose what to drop, so that the rest is well within the limit."""
    total = sum(item.size for item in items)
    if total <= limit:
        return []
    chosen = []
    for item in sorted(items, key=lambda item: item.used):
        if total > _TRIMMED_SHARE * limit and not item.needed:
            chosen.append(item)
            total -= item.size
    return chosen


def _drop(cache: Path, items: list[_Item]) -> None:
    fetched: list[Path] = []
    commits: defaultdict[Path, set[str]] = defaultdict(set)
    for item in items:
        if item.commit is not None:
            commits[item.path].add(item.commit)
        elif item.path.parent.name == folders.DOWNLOADS:
            fetched.append(item.path)
        else:
            folders.delete(item.path)
    downloads.delete_unless_read(cache, fetched)
    for folder, names in commits.items():
        with locks.exclusive(tables.lock_of(folder), patience=0) as free:
            if free and (index := tables.read_index(folder)) is not None:
                tables.keep_only(folder, index, [commit for commit in index.commits if commit.name not in names])


def _drop_runs_from(cache: Path, run_ids: Collection[str]) -> None:
    for folder in folders.earlier_folders(cache):  # which do not say whose their bytes are
        folders.delete(folder)
    for run_id in run_ids:
        folders.delete(tables.keys_file(cache, run_id))
    runs = set(map(tables.run_number, run_ids))
    for folder in tables.table_folders(cache):
        tables.sweep_unless_busy(folder)
        # A builder can hold the lock for long, so it is awaited only where there is something to drop.
        if (index := tables.read_index(folder)) is not None and any(commit.runs & runs for commit in index.commits):
            with locks.exclusive(tables.lock_of(folder)):
                if (index := tables.read_index(folder)) is not None:
                    tables.keep_only(folder, index, [commit for commit in index.commits if not commit.runs & runs])
    fetched = downloads.download_folders(cache)
    downloads.delete_downloads(cache, [one for one in fetched if any(downloads.may_hold(one, run) for run in run_ids)])
