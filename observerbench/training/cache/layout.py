"""The dtypes and shapes of nested arrays, and the widening that makes room for values that differ."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tree = Any
"""Dictionaries and tuples, nested to any depth. A layout is a tree of `Leaf`."""


@dataclass(frozen=True, slots=True)
class Leaf:
    """One item of an array."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    @property
    def bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


OBJECTS = Leaf(np.dtype(object))


def mapped(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: mapped(function, item) for key, item in tree.items()}
    return tuple(mapped(function, item) for item in tree) if type(tree) is tuple else function(tree)


def leaves(tree: Tree) -> Iterator[Any]:
    if isinstance(tree, dict | tuple):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item)
    else:
        yield tree


def layout_of(arrays: Tree) -> Tree:
    return mapped(lambda array: Leaf(array.dtype, array.shape[1:]) if array.dtype.kind in "biufc" else OBJECTS, arrays)


def widened(one: Tree, other: Tree) -> Tree:
    """A layout that holds the values of both. What only one has, or has in another shape, is held as objects."""
    if isinstance(one, dict):
        return {key: widened(one.get(key, OBJECTS), other.get(key, OBJECTS)) for key in one | other}
    if isinstance(one, tuple):
        return tuple(map(widened, one, other))
    return Leaf(np.result_type(one.dtype, other.dtype), one.shape) if one.shape == other.shape else OBJECTS


def fitted(layout: Tree, arrays: Tree, length: int) -> Iterator[NDArray[Any]]:
    """An array for each leaf of a layout that is wide enough for them."""
    if isinstance(layout, dict):
        for key, item in layout.items():
            yield from fitted(item, arrays[key] if key in arrays else np.full(length, None), length)
    elif isinstance(layout, tuple):
        for item, part in zip(layout, arrays, strict=True):
            yield from fitted(item, part, length)
    else:
        yield np.fromiter(arrays, object, length) if layout == OBJECTS else np.ascontiguousarray(arrays, layout.dtype)
