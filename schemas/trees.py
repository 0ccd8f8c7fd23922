"""Walking nested values: dictionaries and tuples to any depth, with anything else as a leaf.

Dictionaries keep the order of their keys. A named tuple is a leaf.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tree = Any
"""A leaf, or a dictionary or tuple of trees."""


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Return a tree of the same form, with `function` applied to each leaf and to its counterparts in `others`."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, item, *[other[key] for other in others]) for key, item in tree.items()}
    if type(tree) is tuple:
        return tuple(map_leaves(function, *items) for items in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaves(tree: Tree) -> Iterator[Any]:
    """Yield the leaves, depth first."""
    if isinstance(tree, dict) or type(tree) is tuple:
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item)
    else:
        yield tree


def take(arrays: Tree, rows: NDArray[Any] | slice | int) -> Tree:
    """Index every array of a tree along its first axis."""
    if isinstance(rows, np.ndarray) and rows.dtype.kind == "i":  # several times as fast as indexing
        return map_leaves(lambda array: array.take(rows, axis=0), arrays)
    return map_leaves(lambda array: array[rows], arrays)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Join trees of one form along the first axis of their arrays. A single tree is returned as it is."""
    if len(trees) == 1:
        return trees[0]
    return map_leaves(lambda *arrays: np.concatenate(arrays), *trees)
