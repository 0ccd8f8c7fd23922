"""Bringing imported values into the spaces that they are said to be in, as other formats often save all as floats."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from observerbench.recorder.spaces import ARRAY_SPACES, Space
from observerbench.schemas.errors import InputError


def cast_to_space(values: Any, space: Space, place: str, first_step: int = 0, *, narrow_floats: bool = False) -> Any:
    """Give arrays, with an item a step, the dtypes of `space`. What has another form is left for other checks.

    Environments overstep the bounds of their own Box, and take and give doubles in one of float32. So a Box's bounds
    are not checked, and floats keep their precision, unless `narrow_floats` is set and the space's dtype holds them.

    Raises:
        InputError: The dtype cannot hold a value exactly, or a discrete space does not have it.
    """

    def cast_item(key: Any, item: Space) -> Any:
        return cast_to_space(values[key], item, f"{place}[{key!r}]", first_step, narrow_floats=narrow_floats)

    if isinstance(space, spaces.Dict) and isinstance(values, dict):
        return values | {key: cast_item(key, item) for key, item in space.items() if key in values}
    if isinstance(space, spaces.Tuple) and isinstance(values, tuple) and len(values) == len(space):
        return tuple(cast_item(index, item) for index, item in enumerate(space.spaces))
    if not (isinstance(space, ARRAY_SPACES) and isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
        return values
    if {values.shape[1:], space.shape} == {(), (1,)}:  # single numbers, saved with or without an axis of their own
        values = values.reshape(len(values), *space.shape or ())
    if values.shape[1:] != space.shape or (isinstance(space, spaces.Box) and values.dtype == space.dtype):
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(space.dtype)
        # A wrapped sign survives the way back, and NumPy compares large integers with floats inexactly.
        fits = (cast == values) & (cast.astype(values.dtype) == values)
    if values.dtype.kind == cast.dtype.kind == "f":
        narrower = narrow_floats and cast.itemsize < values.itemsize
        return cast if narrower and np.all(fits | np.isnan(values)) else values
    fits &= _has(space, cast)
    if not fits.all():
        index = tuple(np.argwhere(~fits)[0])
        raise InputError(f"{place} has {values[index]} at step {first_step + index[0]}, which is not in {space}")
    return cast


def cast_step(value: Any, space: Space, place: str, step: int) -> Any:
    """Cast one step's value, as `cast_to_space` does an episode's."""
    if isinstance(space, spaces.Dict) and isinstance(value, dict):
        known = (key for key in value if key in space.spaces)
        return value | {key: cast_step(value[key], space[key], f"{place}[{key!r}]", step) for key in known}
    if isinstance(space, spaces.Tuple) and isinstance(value, tuple) and len(value) == len(space):
        return tuple(cast_step(item, space[index], f"{place}[{index}]", step) for index, item in enumerate(value))
    if isinstance(value, np.ndarray | np.generic):
        return cast_to_space(np.asarray(value)[np.newaxis], space, place, step)[0]
    return value


def _has(space: Space, values: NDArray[Any]) -> Any:
    """Return which of the numbers are among a discrete space's choices. For a Box, all are."""
    if isinstance(space, spaces.Discrete):
        return (values >= space.start) & (values <= space.start + (space.n - 1))
    if isinstance(space, spaces.MultiDiscrete):
        return (values >= space.start) & (values <= space.start + (space.nvec - 1))
    if isinstance(space, spaces.MultiBinary):
        return (values == 0) | (values == 1)
    return True
