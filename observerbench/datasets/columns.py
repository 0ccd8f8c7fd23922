"""Stacked values as Arrow columns that any Parquet reader understands."""

from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from observerbench.recorder.wrapper.spaces import ARRAY_SPACES, Space
from observerbench.schemas.errors import InputError


def check_regular(space: Space, form: str) -> None:
    """Flat Parquet and Minari hold values of a fixed shape, and text."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for item in space.values() if isinstance(space, spaces.Dict) else space.spaces:
            check_regular(item, form)
    elif not isinstance(space, (*ARRAY_SPACES, spaces.Text)):
        raise InputError(f"The {form} format cannot hold the space {space}. An archive can: --format archive")


def arrow_column(values: Any) -> pa.Array:
    """Arrays become nested lists. Dictionaries become structs, and so do tuples, with the fields 0, 1, …"""
    if isinstance(values, dict | tuple):
        named = values if isinstance(values, dict) else dict(enumerate(values))
        return pa.StructArray.from_arrays([arrow_column(item) for item in named.values()], list(map(str, named)))
    column = pa.array(values.ravel())
    for axis in range(values.ndim - 1, 0, -1):
        bounds = np.arange(np.prod(values.shape[:axis]) + 1) * values.shape[axis]
        column = pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), column)
    return column
