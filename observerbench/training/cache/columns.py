"""The ways in which a column of values lies in files: as it is, by its rows, encoded, or not at all."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from observerbench.schemas.values import decode, encode
from observerbench.training.cache.layout import OBJECTS, Leaf
from observerbench.training.cache.rows import RowDictionary

Array = NDArray[Any]
Take = Callable[[NDArray[np.intp]], Any]
"""Gives the values in some slots, with the slots' shape as the leading axes."""

_SMALLEST_PICTURE = 1024
_SHORTEST_ROW = 64  # bytes, so that the codes add at most a thirty-second to frames that never repeat
_MOST_ROWS = 4096


class File(NamedTuple):
    """One file of a column. With `points`, its items are places in the next file, from where their writer began."""

    item: Leaf
    points: bool = False


class CacheColumn(Protocol):
    files: tuple[File, ...]

    def write(self, values: Array) -> tuple[Array, ...]:
        """Return what to add to each of its files."""

    def reader(self, files: Iterator[Array]) -> Take:
        """Return what gathers its values. It draws its own files from `files`."""


class Plain:
    def __init__(self, leaf: Leaf) -> None:
        self.files: tuple[File, ...] = (File(leaf),)

    def write(self, values: Array) -> tuple[Array, ...]:
        return (values,)

    def reader(self, files: Iterator[Array]) -> Take:
        return partial(next(files).take, axis=0)


class Empty:
    """Arrays with no items. Each takes a byte, so that the file still counts the slots."""

    def __init__(self, leaf: Leaf) -> None:
        self._leaf = leaf
        self.files: tuple[File, ...] = (File(Leaf(np.dtype(np.uint8))),)

    def write(self, values: Array) -> tuple[Array, ...]:
        return (np.zeros(len(values), np.uint8),)

    def reader(self, files: Iterator[Array]) -> Take:
        next(files)
        return lambda slots: np.empty(slots.shape + self._leaf.shape, self._leaf.dtype)


class Pictures:
    """Pictures, each as a 16-bit code for each of its rows, and the place of the codes' dictionary."""

    def __init__(self, leaf: Leaf, axes: int) -> None:
        self._shape, row = leaf.shape, Leaf(leaf.dtype, leaf.shape[axes:])
        codes = Leaf(np.dtype(np.uint16), (math.prod(leaf.shape[:axes]),))
        self.files: tuple[File, ...] = File(codes), File(Leaf(np.dtype(np.int64), (1,)), points=True), File(row)
        self._dictionary = RowDictionary(row.bytes)

    def write(self, values: Array) -> tuple[Array, ...]:
        return self._dictionary.encode(values.reshape(len(values), *self.files[0].item.shape, -1).view(np.uint8))

    def reader(self, files: Iterator[Array]) -> Take:
        codes, dictionaries, rows = next(files), next(files), next(files)

        def take(slots: NDArray[np.intp]) -> Array:
            places = codes.take(slots, 0).astype(np.intp)
            places += dictionaries.take(slots, 0)
            return rows.take(places, 0, mode="clip").reshape(slots.shape + self._shape)

        return take


class Objects:
    """Values of no fixed shape, in the codec of the log."""

    def __init__(self) -> None:
        self.files: tuple[File, ...] = File(Leaf(np.dtype(np.int64), (2,)), points=True), File(Leaf(np.dtype(np.uint8)))
        self._written = 0

    def write(self, values: Array) -> tuple[Array, ...]:
        encoded = [encode(value) for value in values]
        edges = np.cumsum([self._written, *map(len, encoded)])
        self._written = int(edges[-1])
        return np.column_stack([edges[:-1], edges[1:]]), np.frombuffer(b"".join(encoded), np.uint8)

    def reader(self, files: Iterator[Array]) -> Take:
        edges, data = next(files), next(files)

        def take(slots: NDArray[np.intp]) -> Array:
            values = (decode(data[begin:end].tobytes()) for begin, end in edges.take(slots.ravel(), 0).tolist())
            return np.fromiter(values, object, slots.size).reshape(slots.shape)

        return take


def column_of(leaf: Leaf) -> CacheColumn:
    if leaf == OBJECTS:
        return Objects()
    if not leaf.bytes:
        return Empty(leaf)
    if leaf.bytes < _SMALLEST_PICTURE:
        return Plain(leaf)
    for axes in reversed(range(1, len(leaf.shape))):
        if (rows := math.prod(leaf.shape[:axes])) <= _MOST_ROWS and leaf.bytes // rows >= _SHORTEST_ROW:
            return Pictures(leaf, axes)
    return Plain(leaf)
