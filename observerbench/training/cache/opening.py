"""Some episodes in the cache, ready to read. Those that it lacks are built first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.errors import StorageError
from observerbench.schemas.trees import Tree, leaves, map_leaves
from observerbench.storage import disk, locks, private
from observerbench.storage.cache import eviction
from observerbench.storage.cache.folders import TRANSITIONS
from observerbench.storage.cache.leases import Lease
from observerbench.storage.cache.tables import places_among
from observerbench.storage.scan import Integers, consecutive_numbers
from observerbench.training.cache.building import BuildOptions, KeyedEpisodes, build
from observerbench.training.cache.columns import File, column_of
from observerbench.training.cache.contents import Contents, TooNarrowError
from observerbench.training.cache.keys import Keys
from observerbench.training.cache.table import Found, Table, map_files

_BUILD_LOCKS = 256
_ATTEMPTS = 8


class Cached(NamedTuple):
    """Where each part of the episodes is cached: its first slot, its steps, and its episode's place among them.

    It can go to another process, where `columns` maps the same files. Those stay for as long as `lease` lives.
    """

    contents: Contents
    sizes: dict[Path, int]
    begins: NDArray[np.intp]
    steps: NDArray[np.intp]
    episodes: NDArray[np.intp]
    lease: Lease | None

    def columns(self) -> Tree:
        """Return a `Take` for each leaf of the layout."""
        folder = next(iter(self.sizes)).parent
        with disk.translated("read", folder):
            maps = map_files(self.sizes)
        if maps is None:
            raise StorageError(
                f"The cache {folder} was cleared or trimmed, or is on another machine. Make the dataset again."
            )
        items = (file.item for file in _files(self.contents))
        arrays = (data.view(item.dtype).reshape(-1, *item.shape) for data, item in zip(maps, items, strict=True))
        return map_leaves(lambda leaf: column_of(leaf).reader(arrays), self.contents.layout)


class DistinctEpisodes(NamedTuple):
    """Distinct episodes with their keys, end to end, and the position among those of each episode that was given."""

    indexes: Sequence[EpisodeIndex]
    keys: Keys
    positions: Integers


def open_cached(cache: Path, contents: Contents, chosen: DistinctEpisodes, building: BuildOptions) -> Cached:
    """Build the episodes that the cache lacks, make room for them, and lease them all."""
    while True:
        table = Table(cache / TRANSITIONS / contents.name, _files(contents))
        lease = Lease(table.folder, chosen.keys)
        try:
            found = _leased(cache, table, lease, contents, chosen, building)
        except TooNarrowError as error:
            lease.release()
            (contents,) = error.args
        else:
            rows, episodes = _in_order(found.spans, chosen)
            return Cached(
                contents, found.sizes, found.spans["begin"][rows], found.spans["steps"][rows], episodes, lease
            )


def _leased(
    cache: Path, table: Table, lease: Lease, contents: Contents, chosen: DistinctEpisodes, building: BuildOptions
) -> Found:
    eviction.trim(cache)
    for _ in range(_ATTEMPTS):
        complete = not _missing(found := table.find(chosen.keys), chosen.keys).any()
        if not complete:
            _complete(table, contents, chosen, building)
            with disk.translated("write", table.folder):
                eviction.drop_outdated(table.folder)
            eviction.trim(cache)
            complete = not _missing(found := table.find(chosen.keys), chosen.keys).any()
        with disk.translated("read", table.folder):
            if complete and lease.hold(next(iter(found.sizes))):
                return found
    raise StorageError(f"The cache {table.folder} keeps losing what is written to it. Choose another with cache=.")


def _files(contents: Contents) -> list[File]:
    return [file for leaf in leaves(contents.layout) for file in column_of(leaf).files]


def _complete(table: Table, contents: Contents, chosen: DistinctEpisodes, building: BuildOptions) -> None:
    """Build what the table lacks.

    Builders of the same episodes take turns, so that the second finds them there. Others work side by side.
    """
    lock = table.folder.parent / f"build-{_lock_number(chosen.keys)}.lock"
    with disk.translated("write", lock.parent):
        private.make_folder(lock.parent)
        with locks.exclusive(lock):
            missing = _missing(table.find(chosen.keys), chosen.keys)
            edges = np.cumsum([len(index) for index in chosen.indexes[:-1]], dtype=int)
            keyed = list(map(KeyedEpisodes, chosen.indexes, np.split(chosen.keys, edges)))
            # Only whole commits can be dropped, so episodes that will be outdated share none with those that last.
            ended, growing = [], []
            for some, lacking in zip(keyed, np.split(missing, edges), strict=True):
                if lacking.any():
                    ended.append(some.where(lacking & some.episodes.ended))
                    growing.append(some.where(lacking & ~some.episodes.ended))
            for group in (ended, growing):
                if wanted := [some for some in group if len(some.keys)]:
                    build(table, contents, wanted, building)


def _lock_number(keys: Keys) -> int:
    """Return a number that is the same for the same episodes in any order."""
    return int(keys.view(np.uint64).sum()) % _BUILD_LOCKS


def _missing(found: Found, keys: Keys) -> NDArray[np.bool_]:
    """Return which episodes the table lacks. One that comes from two logs is marked only once."""
    missing = places_among(keys, found.spans["key"]) < 0
    if missing.any():
        missing &= places_among(keys, keys) == np.arange(len(keys))
    return missing


def _in_order(spans: NDArray[Any], chosen: DistinctEpisodes) -> tuple[Integers, Integers]:
    """Return the rows of the spans that have steps, for each episode as given, and the place of each one's episode."""
    owners = np.where(spans["steps"] > 0, places_among(spans["key"], chosen.keys), -1)
    wanted, by_owner = places_among(chosen.keys, chosen.keys)[chosen.positions], owners.argsort(kind="stable")
    firsts = owners[by_owner].searchsorted(wanted)
    counts = owners[by_owner].searchsorted(wanted, "right") - firsts
    return by_owner[consecutive_numbers(firsts, counts)], np.repeat(np.arange(len(wanted)), counts)
