"""The layout of a table, which is a tree of `Leaf`, and the widening that makes room for values that differ."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.schemas.trees import Tree, map_leaves


@dataclass(frozen=True, slots=True)
class Leaf:
    """The dtype and shape of one item of an array."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    @property
    def bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


OBJECTS = Leaf(np.dtype(object))


def item_types(arrays: Tree) -> Tree:
    """Return the layout of a tree of arrays."""
    return map_leaves(_item_type, arrays)


def _item_type(array: NDArray[Any]) -> Leaf:
    return Leaf(array.dtype, array.shape[1:]) if array.dtype.kind in "biufc" else OBJECTS


def widened(one: Tree, other: Tree) -> Tree:
    """Return a layout that holds the values of both. What only one has, or has in another shape, is held as objects."""
    if isinstance(one, dict):
        return {key: widened(one.get(key, OBJECTS), other.get(key, OBJECTS)) for key in one | other}
    if isinstance(one, tuple):
        return tuple(map(widened, one, other))
    return Leaf(np.result_type(one.dtype, other.dtype), one.shape) if one.shape == other.shape else OBJECTS


def fitted(layout: Tree, arrays: Tree, length: int) -> Iterator[NDArray[Any]]:
    """Yield an array for each leaf of a layout that is wide enough for them."""
    if isinstance(layout, dict):
        for key, item in layout.items():
            yield from fitted(item, arrays[key] if key in arrays else np.full(length, None), length)
    elif isinstance(layout, tuple):
        for item, part in zip(layout, arrays, strict=True):
            yield from fitted(item, part, length)
    else:
        yield np.fromiter(arrays, object, length) if layout == OBJECTS else np.ascontiguousarray(arrays, layout.dtype)
