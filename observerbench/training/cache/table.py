"""Files that only grow, with an index of the episodes in them.

One map of each file reaches every episode, so a batch is one gather however many builds added to it. Bytes count only
once the index names them, and those never change, so readers take no lock and a killed writer leaves nothing wrong.
"""

import mmap
import os
import secrets
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from observerbench.schemas.errors import warn
from observerbench.storage import disk
from observerbench.training.cache.columns import Array, File
from observerbench.training.cache.keys import KEY
from observerbench.training.cache.records import read_record, write_record

SPAN = np.dtype([("key", KEY), ("begin", "<i8"), ("steps", "<i8")])
"""Where a part of an episode lies. It has one slot more than its steps, or none if it has no steps."""

_INDEX = "index"


class Commit(msgspec.Struct, frozen=True):
    """One addition: the bytes that it took in each file, their checksums, and its spans."""

    begins: tuple[int, ...]
    ends: tuple[int, ...]
    checksums: tuple[int, ...]
    spans: bytes


class Index(msgspec.Struct):
    """The files are named after `generation`, so one that was deleted is never mistaken for its successor."""

    generation: str
    sizes: tuple[int, ...]
    commits: list[Commit]

    def spans(self) -> NDArray[Any]:
        return np.frombuffer(b"".join(commit.spans for commit in self.commits), SPAN)


class Addition(NamedTuple):
    """Each chunk has an array for each file. `parts` are keys and steps, and are complete once the chunks are drawn."""

    chunks: Iterable[Sequence[Array]]
    parts: list[tuple[bytes, int]]


class Found(NamedTuple):
    """The files, with their sizes and maps, and the sound spans of some episodes."""

    sizes: dict[Path, int]
    maps: list[NDArray[np.uint8]]
    spans: NDArray[Any]


class Table:
    """Its first file has an item for each slot."""

    def __init__(self, folder: Path, files: Sequence[File]) -> None:
        self.folder, self._files = folder, files
        self._sound: set[tuple[str, tuple[int, ...]]] = set()

    def find(self, keys: NDArray[np.bytes_]) -> Found:
        """Whatever holds these episodes is held to its checksums, and forgotten if it fails."""
        with disk.translated("read", self.folder):
            index, maps = self._open()
        spans = index.spans()
        wanted = np.isin(spans["key"], keys)
        counts = [len(commit.spans) // SPAN.itemsize for commit in index.commits]
        used = [index.commits[place] for place in np.unique(np.repeat(np.arange(len(counts)), counts)[wanted])]
        if damaged := [commit for commit in used if not self._holds(index, commit, maps)]:
            warn(f"Some of the cache {self.folder} is damaged, and is built again.")
            self._forget(damaged)
            return self.find(keys)
        return Found(self._sizes(index), maps, spans[wanted])

    def add(self, addition: Addition) -> None:
        with disk.translated("write", self.folder):
            disk.make_folder(self.folder)
            with disk.locked(lock_of(self.folder)):
                if not (index := self._open()[0]).commits:
                    empty(self.folder)
                    index = self._new_index()
                ends, checksums = self._write(index, addition.chunks)
                spans = _spans(addition.parts, index.sizes[0] // self._files[0].item.bytes)
                spans = spans[~np.isin(spans["key"], index.spans()["key"])]  # another builder may have been first
                index.commits.append(Commit(index.sizes, ends, checksums, spans.tobytes()))
                write_record(self.folder / _INDEX, Index(index.generation, ends, index.commits))

    def _new_index(self) -> Index:
        return Index(secrets.token_hex(8), (0,) * len(self._files), [])

    def _sizes(self, index: Index) -> dict[Path, int]:
        return {self.folder / f"{index.generation}.{number}": size for number, size in enumerate(index.sizes)}

    def _open(self) -> tuple[Index, list[NDArray[np.uint8]]]:
        """With its index damaged, or a file lost or cut short, it counts as empty."""
        index = read_index(self.folder)
        if index is None or (maps := map_files(self._sizes(index))) is None:
            return self._new_index(), []
        return index, maps

    def _holds(self, index: Index, commit: Commit, maps: list[NDArray[np.uint8]]) -> bool:
        if (name := (index.generation, commit.begins)) not in self._sound:
            pieces = zip(maps, commit.begins, commit.ends, strict=True)
            if tuple(xxh3_64(data[begin:end].data).intdigest() for data, begin, end in pieces) != commit.checksums:
                return False
        self._sound.add(name)
        return True

    def _forget(self, damaged: list[Commit]) -> None:
        with disk.translated("write", self.folder), disk.locked(lock_of(self.folder)):
            index = self._open()[0]
            index.commits = [commit for commit in index.commits if commit not in damaged]
            write_record(self.folder / _INDEX, index)

    def _write(self, index: Index, chunks: Iterable[Sequence[Array]]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The files' new sizes, and the checksums of what was added. Those stand in for a sync."""
        with ExitStack() as stack:
            outputs = [stack.enter_context(path.open("ab")) for path in self._sizes(index)]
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


def read_index(folder: Path) -> Index | None:
    return read_record(folder / _INDEX, Index)


def lock_of(folder: Path) -> Path:
    return folder.with_suffix(".lock")


def empty(folder: Path) -> None:
    """Whoever has its files mapped reads on."""
    for path in folder.iterdir():
        path.unlink(missing_ok=True)


def map_files(sizes: dict[Path, int]) -> list[NDArray[np.uint8]] | None:
    """None if one is missing or too short."""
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


def _spans(parts: list[tuple[bytes, int]], first: int) -> NDArray[Any]:
    spans = np.array([(key, 0, steps) for key, steps in parts], SPAN)
    slots = spans["steps"] + (spans["steps"] > 0)
    spans["begin"] = first + np.cumsum(slots) - slots
    return spans
