"""The form that all of a run's observations, or its actions, must share, and the space that follows from it."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from observerbench.recorder.spaces import ARRAY_SPACES, CustomSpace, Space
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError


def checked_array(given: Any, place: str) -> Any:
    """Return an array with a first axis for the steps. Values of no one shape are kept as objects."""
    if isinstance(given, list) and given and all(isinstance(item, str) for item in given):
        return np.array(given, object)  # NumPy's own text drops trailing zero bytes
    try:
        array = np.asarray(as_numpy(given))
    except (ValueError, TypeError):
        raise InputError(f"{place} has items of different shapes") from None
    if array.ndim == 0 or array.dtype.kind not in "biufcUO":
        raise InputError(f"{place} must be an array with an item a step, found {given!r:.60}")
    return array


def checked_tree(given: Any, place: str, length: int, *, are_observations: bool = False) -> Any:
    """Return arrays of that length, alone or in dictionaries and tuples. A list of dictionaries becomes one."""
    checked_item = partial(checked_tree, length=length, are_observations=are_observations)
    if isinstance(given, list) and given and all(isinstance(item, Mapping) for item in given):
        if odd := [step for step, item in enumerate(given) if item.keys() != given[0].keys()]:
            raise InputError(f"{place} has {_form(given[odd[0]])} at step {odd[0]}, and {_form(given[0])} at step 0")
        given = {key: [item[key] for item in given] for key in given[0]}
    if isinstance(given, Mapping) and given:
        return {key: checked_item(item, f"{place}[{key!r}]") for key, item in given.items()}
    if isinstance(given, tuple) and given:
        return tuple(checked_item(item, f"{place}[{index}]") for index, item in enumerate(given))
    if len(array := checked_array(given, place)) == length:
        return array
    fault = f"{place} has {len(array):,} items, and needs {length:,}"
    if are_observations and len(array) == length - 1:
        raise InputError(
            f"{fault}: the one after the last step is missing. Take it from next_observations if the source has "
            "those, or else leave the last step out"
        )
    raise InputError(f"{fault}, to go with the rewards")


def rows(tree: Any) -> Iterator[Any]:
    """Give a checked tree's values, a step at a time."""
    if isinstance(tree, dict):
        return (dict(zip(tree, row, strict=True)) for row in zip(*map(rows, tree.values()), strict=True))
    return zip(*map(rows, tree), strict=True) if isinstance(tree, tuple) else iter(tree)


def check_fit(tree: Any, space: Space, place: str, owner: str) -> None:
    """Raise unless the values have the space's keys and shapes. Bounds are not checked, as environments exceed them."""
    if isinstance(space, spaces.Dict) and isinstance(tree, dict) and space.keys() <= tree.keys():
        for key, item in space.items():
            check_fit(tree[key], item, f"{place}[{key!r}]", owner)
    elif isinstance(space, spaces.Tuple) and isinstance(tree, tuple) and len(tree) == len(space):
        for index, item in enumerate(space.spaces):
            check_fit(tree[index], item, f"{place}[{index}]", owner)
    elif isinstance(space, (spaces.Dict, spaces.Tuple, *ARRAY_SPACES)):
        numeric = isinstance(tree, np.ndarray) and tree.dtype.kind in "biufc"
        if not numeric or tree.shape[1:] != space.shape:
            raise InputError(f"{place} has {_form(tree)}, and {owner} has {_form(space)}")
    elif isinstance(tree, dict | tuple) or (isinstance(space, spaces.Text) and not _is_text(tree)):
        raise InputError(f"{place} has {_form(tree)}, and {owner} has {_form(space)}")


def covering(tree: Any, earlier: Any = None) -> Space:
    """Return a space that has these values, and those of the `earlier` space that they fit."""
    if isinstance(tree, dict):
        known = earlier.spaces if earlier else dict.fromkeys(tree)
        return spaces.Dict([(key, covering(tree[key], item)) for key, item in known.items()])
    if isinstance(tree, tuple):
        return spaces.Tuple(map(covering, tree, earlier or [None] * len(tree)))
    if isinstance(earlier, CustomSpace) or not (tree.dtype.kind in "biuf" or _is_text(tree)):
        return CustomSpace("ImportedValues")
    if _is_text(tree):
        characters = "".join(sorted(set().union(earlier.characters if earlier else " ", *tree)))
        return spaces.Text(
            max([earlier.max_length if earlier else 1, *map(len, tree)]), min_length=0, charset=characters
        )
    if tree.ndim == 1 and tree.dtype.kind in "iu" and not isinstance(earlier, spaces.Box):
        start, n = (int(earlier.start), int(earlier.n)) if earlier else (0, 1)
        low, high = min(start, int(tree.min(initial=0))), max(start + n - 1, int(tree.max(initial=0)))
        if high - low < 2**31:
            return spaces.Discrete(high - low + 1, start=low)
    dtype = np.result_type(tree.dtype, earlier.dtype if earlier else tree.dtype)
    return earlier if isinstance(earlier, spaces.Box) and earlier.dtype == dtype else _box(dtype, tree.shape[1:])


def _box(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Space:
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, shape, dtype.type)


def _is_text(array: Any) -> bool:
    return bool(array.ndim == 1 and array.dtype.kind in "UO" and all(isinstance(item, str) for item in array))


def _form(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"the keys {list(value)}"
    if isinstance(value, tuple | spaces.Tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, np.ndarray):
        return f"items of the shape {value.shape[1:]}" if value.dtype.kind in "biufc" else "items that are not numbers"
    return f"items of the shape {value.shape}" if isinstance(value, ARRAY_SPACES) else f"a {type(value).__name__}"
