"""Stacked values as Arrow columns that any Parquet reader understands."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.datasets.features import IMAGE, array_field
from observerbench.inspection.png import png
from observerbench.schemas.layout import MAX_LISTED_BYTES
from observerbench.schemas.trees import map_leaves

_SHORTEST_SIDE = 16


def arrow_table(named: Mapping[str, Any]) -> pa.Table:
    """Build a table in which arrays are nested lists, and dictionaries and tuples are structs."""
    fields, columns = zip(*(_column(name, values) for name, values in named.items()), strict=True)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def joined_columns(*tables: pa.Table) -> pa.Table:
    columns = [column for table in tables for column in table.columns]
    return pa.Table.from_arrays(columns, schema=pa.schema([field for table in tables for field in table.schema]))


def with_images(values: Any) -> Any:
    """Return a tree of arrays in which each array of pictures is replaced by a column of images."""
    return map_leaves(lambda array: image_column(list(map(png, array))) if _are_pictures(array) else array, values)


def image_column(files: Sequence[bytes]) -> pa.Array:
    parts = pa.array(files, pa.binary()), pa.nulls(len(files), pa.string())
    return pa.StructArray.from_arrays(parts, fields=list(IMAGE))


def _column(name: str, values: Any) -> tuple[pa.Field, pa.Array]:
    if isinstance(values, dict | tuple):
        named = values.items() if isinstance(values, dict) else enumerate(values)
        fields, columns = zip(*(_column(str(key), item) for key, item in named), strict=True)
        column = pa.StructArray.from_arrays(columns, fields=fields)
    elif not isinstance(values, np.ndarray):
        column = values
    else:
        column = nested_lists(values)
        return array_field(name, column.type, values.shape[1:]), column
    return pa.field(name, column.type), column


def _are_pictures(values: NDArray[Any]) -> bool:
    """Return whether the values are gray or RGB pictures. Smaller grids of bytes are taken for boards or codes."""
    shape = values.shape[1:]
    large = len(shape) > 1 and math.prod(shape) > MAX_LISTED_BYTES and min(shape[:2]) >= _SHORTEST_SIDE
    return values.dtype == np.uint8 and large and shape[2:] in ((), (3,))


def nested_lists(values: NDArray[Any]) -> pa.Array:
    column = pa.array(values.ravel())
    for axis in range(values.ndim - 1, 0, -1):
        bounds = np.arange(np.prod(values.shape[:axis]) + 1) * values.shape[axis]
        column = pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), column)
    return column
