"""Some episodes in the cache, ready to read. Those that it lacks are built first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Execution
from observerbench.schemas.errors import StorageError
from observerbench.storage import disk, private
from observerbench.storage.cache import eviction
from observerbench.storage.cache.folders import TRANSITIONS
from observerbench.storage.cache.leases import Lease
from observerbench.training.cache.building import build
from observerbench.training.cache.columns import File, column_of
from observerbench.training.cache.contents import Contents, TooNarrowError
from observerbench.training.cache.layout import Tree, leaves, mapped
from observerbench.training.cache.table import Found, Table, map_files

_BUILD_LOCKS = 256
_ATTEMPTS = 8


class Cached(NamedTuple):
    """For each part of the episodes in turn: its first slot, its steps, and the place of its episode among them.

    It can go to another process, where `columns` maps the same files. Those stay for as long as `lease` lives.
    """

    contents: Contents
    sizes: dict[Path, int]
    begins: NDArray[np.intp]
    steps: NDArray[np.intp]
    episodes: NDArray[np.intp]
    lease: Lease | None

    def columns(self) -> Tree:
        """A `Take` for each leaf of the layout."""
        folder = next(iter(self.sizes)).parent
        with disk.translated("read", folder):
            maps = map_files(self.sizes)
        if maps is None:
            raise StorageError(
                f"The cache {folder} was cleared or trimmed, or is on another machine. Make the dataset again."
            )
        items = (file.item for file in _files(self.contents))
        arrays = (data.view(item.dtype).reshape(-1, *item.shape) for data, item in zip(maps, items, strict=True))
        return mapped(lambda leaf: column_of(leaf).reader(arrays), self.contents.layout)


class Selection(NamedTuple):
    episodes: Sequence[EpisodeLog]
    keys: NDArray[np.bytes_]


def open_cached(cache: Path, contents: Contents, chosen: Selection, execution: Execution) -> Cached:
    """Build the episodes that the cache lacks, make room for them, and lease them all."""
    while True:
        table = Table(cache / TRANSITIONS / contents.name, _files(contents))
        lease = Lease(table.folder, chosen.keys)
        try:
            found = _leased(cache, table, lease, contents, chosen, execution)
        except TooNarrowError as error:
            lease.release()
            (contents,) = error.args
        else:
            spans, episodes = _in_order(found.spans, chosen.keys)
            return Cached(contents, found.sizes, spans["begin"].copy(), spans["steps"].copy(), episodes, lease)


def _leased(
    cache: Path, table: Table, lease: Lease, contents: Contents, chosen: Selection, execution: Execution
) -> Found:
    eviction.trim(cache)
    for _ in range(_ATTEMPTS):
        complete = not _missing(found := table.find(chosen.keys), chosen.keys)
        if not complete:
            _complete(table, contents, chosen, execution)
            with disk.translated("write", table.folder):
                eviction.drop_outdated(table.folder)
            eviction.trim(cache)
            complete = not _missing(found := table.find(chosen.keys), chosen.keys)
        with disk.translated("read", table.folder):
            if complete and lease.hold(next(iter(found.sizes))):
                return found
    raise StorageError(f"The cache {table.folder} keeps losing what is written to it. Choose another with cache=.")


def _files(contents: Contents) -> list[File]:
    return [file for leaf in leaves(contents.layout) for file in column_of(leaf).files]


def _complete(table: Table, contents: Contents, chosen: Selection, execution: Execution) -> None:
    """Build what the table lacks.

    Builders of the same episodes take turns, so that the second finds them there. Others work side by side.
    """
    lock = table.folder.parent / f"build-{xxh3_64_intdigest(np.unique(chosen.keys).tobytes()) % _BUILD_LOCKS}.lock"
    with disk.translated("write", lock.parent):
        private.make_folder(lock.parent)
        with disk.locked(lock):
            places = _missing(table.find(chosen.keys), chosen.keys)
            missing = [(chosen.keys[place], chosen.episodes[place]) for place in places]
            ended = [(key, episode) for key, episode in missing if episode.end is not None]
            growing = [(key, episode) for key, episode in missing if episode.end is None]
            # Only whole commits can be dropped, so episodes that will be outdated share none with those that last.
            for episodes in (ended, growing):
                if episodes:
                    build(table, contents, episodes, execution)


def _missing(found: Found, keys: NDArray[np.bytes_]) -> list[int]:
    distinct, places = np.unique(keys, return_index=True)
    return sorted(places[~np.isin(distinct, found.spans["key"])].tolist())


def _in_order(spans: NDArray[Any], keys: NDArray[np.bytes_]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The spans that have steps, for each key in turn, and the place of each one's key."""
    spans = spans[spans["steps"] > 0]
    spans = spans[np.argsort(spans["key"], kind="stable")]
    firsts = np.searchsorted(spans["key"], keys)
    counts = np.searchsorted(spans["key"], keys, "right") - firsts
    return spans[runs_from(firsts, counts)], np.repeat(np.arange(len(keys)), counts)


def runs_from(firsts: NDArray[np.intp], counts: NDArray[np.intp]) -> NDArray[np.intp]:
    """So many consecutive numbers from each first one, end to end."""
    numbers = np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    for at in range(0, len(numbers), 2**16):  # in pieces, so that memory does not double on the way
        numbers[at : at + 2**16] += np.arange(at, min(at + 2**16, len(numbers)))
    return numbers
