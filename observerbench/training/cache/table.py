"""Finding episodes in a table, and adding to it. `storage/cache/tables.py` has its files, and drops from it.

One map of each file reaches every episode, so a batch is one gather however many builds added to it. Bytes count only
once the index names them, and those never change, so readers wait for no one and a killed writer leaves nothing wrong.
"""

import mmap
import os
import secrets
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64

from observerbench.schemas.errors import warn
from observerbench.storage import disk, locks, private
from observerbench.storage.cache import tables
from observerbench.storage.cache.records import write_record
from observerbench.storage.cache.tables import INDEX, SPAN, Commit, Index, lock_of, read_index
from observerbench.training.cache.columns import Array, File

_CHECKED_AT_ONCE = 4 * 2**20


class Addition(NamedTuple):
    """What a job adds to a table. Each of the `chunks` has an array for each file.

    `parts` are spans that lack their beginnings, in the order of their slots. They are complete once the chunks are
    drawn.
    """

    chunks: Iterable[Sequence[Array]]
    parts: list[NDArray[Any]]


class Found(NamedTuple):
    """The files, with their sizes and maps, and the sound spans of some episodes."""

    sizes: dict[Path, int]
    maps: list[NDArray[np.uint8]]
    spans: NDArray[Any]


class Table:
    """The files of one kind of contents, of which the first has an item for each slot."""

    def __init__(self, folder: Path, files: Sequence[File]) -> None:
        self.folder, self._files = folder, files
        self._sound: set[tuple[str, tuple[int, ...]]] = set()

    def find(self, keys: NDArray[np.bytes_]) -> Found:
        """Find these episodes. Whatever holds them is held to its checksums, and forgotten if it fails."""
        with disk.translated("read", self.folder):
            index, maps = self._open()
        spans = index.spans()
        used = index.commits_of(wanted := tables.places_among(spans["key"], keys) >= 0)
        if damaged := [commit for commit in used if not self._holds(index, commit, maps)]:
            warn(f"Some of the cache {self.folder} is damaged, and is built again.")
            self._forget(damaged)
            return self.find(keys)
        for commit in used:
            tables.stamp(self.folder, commit)
        return Found(index.files(self.folder), maps, spans if wanted.all() else spans[wanted])

    def add(self, addition: Addition) -> None:
        with disk.translated("write", self.folder):
            private.make_folder(self.folder)
            with locks.exclusive(lock_of(self.folder)):
                index = self._open()[0]
                ends, checksums = self._write(index, addition.chunks)
                pa.default_memory_pool().release_unused()  # so that the index can use the room that reading took
                commit = self._commit(index, addition.parts, ends, checksums)
                index.commits.append(commit)
                index.sizes = ends
                write_record(self.folder / INDEX, index)
                tables.stamp(self.folder, commit)

    def _commit(
        self, index: Index, parts: list[NDArray[Any]], ends: tuple[int, ...], checksums: tuple[int, ...]
    ) -> Commit:
        """Return the commit of what was just written, without the episodes for which another builder was first."""
        spans = _spans(parts, index.sizes[0] // self._files[0].item.bytes)
        runs, held = tables.runs_of(spans["key"]), index.spans()["key"]
        held = held[tables.places_among(held, spans["key"]) >= 0]  # so that no hash table holds the whole index
        spans = spans[tables.places_among(spans["key"], held) < 0]
        return Commit(secrets.token_hex(8), index.sizes, ends, checksums, spans.tobytes(), runs)

    def _new_index(self) -> Index:
        widths = tuple(file.item.bytes for file in self._files)
        return tables.new_index(widths, tuple(file.points for file in self._files))

    def _open(self) -> tuple[Index, list[NDArray[np.uint8]]]:
        """Return the index and the maps. With its index damaged, or a file lost or cut short, a table is empty."""
        index = read_index(self.folder)
        if index is None or (maps := map_files(index.files(self.folder))) is None:
            return self._new_index(), []
        return index, maps

    def _holds(self, index: Index, commit: Commit, maps: list[NDArray[np.uint8]]) -> bool:
        if (name := (index.generation, commit.begins)) not in self._sound:
            pieces = zip(maps, commit.begins, commit.ends, strict=True)
            if tuple(_checksum(*piece) for piece in pieces) != commit.checksums:
                return False
        self._sound.add(name)
        return True

    def _forget(self, damaged: list[Commit]) -> None:
        """Drop the spans of damaged commits. Those stay in the index, so that their bytes are still accounted for."""
        with disk.translated("write", self.folder), locks.exclusive(lock_of(self.folder)):
            index = self._open()[0]
            index.commits = [
                msgspec.structs.replace(commit, spans=b"") if commit in damaged else commit for commit in index.commits
            ]
            write_record(self.folder / INDEX, index)

    def _write(self, index: Index, chunks: Iterable[Sequence[Array]]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Append the chunks. Return the new sizes, and the checksums of what was added, which spare an fsync."""
        with ExitStack() as stack:
            outputs = [
                stack.enter_context(open(path, "ab", opener=private.opener)) for path in index.files(self.folder)
            ]
            for output, size in zip(outputs, index.sizes, strict=True):
                output.truncate(size)
            digests, ends = [xxh3_64() for _ in outputs], list(index.sizes)
            for chunk in chunks:
                for number, array in enumerate(chunk):
                    if self._files[number].points:
                        array = array + index.sizes[number + 1] // self._files[number + 1].item.bytes
                    data = array.reshape(-1).view(np.uint8).data
                    digests[number].update(data)
                    ends[number] += outputs[number].write(data)
        return tuple(ends), tuple(digest.intdigest() for digest in digests)


def map_files(sizes: dict[Path, int]) -> list[NDArray[np.uint8]] | None:
    """Map each file up to its size, or return None if one is missing or too short."""
    maps = []
    for path, size in sizes.items():
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return None
        with file:
            if os.fstat(file.fileno()).st_size < size:
                return None
            maps.append(np.frombuffer(mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) if size else b"", np.uint8))
    return maps


def _checksum(data: NDArray[np.uint8], begin: int, end: int) -> int:
    """Hash a part of a mapped file. Its pages are let go on the way, so that the process does not grow by them."""
    digest = xxh3_64()
    for first in range(begin, end, _CHECKED_AT_ONCE):
        stop = min(first + _CHECKED_AT_ONCE, end)
        digest.update(data[first:stop].data)
        cast(memoryview, data.base).obj.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
    return digest.intdigest()


def _spans(parts: list[NDArray[Any]], first: int) -> NDArray[Any]:
    spans = np.concatenate([np.empty(0, SPAN), *parts])
    slots = spans["steps"] + (spans["steps"] > 0)
    spans["begin"] = first + np.cumsum(slots) - slots
    return spans
