"""Filling an episode's HDF5 datasets a piece at a time."""

from typing import Any

import numpy as np

from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.names import is_name
from observerbench.schemas.errors import InputError
from observerbench.schemas.format import MIB

_PIECE_BYTES = 8 * MIB
_PIECE_ROWS = 1024
_CHUNK_BYTES = 2**16


def rows_in_a_piece(row_bytes: int) -> int:
    return min(_PIECE_ROWS, _PIECE_BYTES // max(row_bytes, 1) + 1)


def put(group: Any, named: dict[Any, Any], start: int, length: int) -> None:
    """Write arrays, in dictionaries and tuples too, as the rows from `start` of datasets that have `length`."""
    for name, values in named.items():
        if not is_name(name):
            raise _refusal(f"the key {name!r}")
        if isinstance(values, tuple):
            values = {f"_index_{index}": item for index, item in enumerate(values)}
        if isinstance(values, dict):
            put(group.require_group(name), values, start, length)
        else:
            _check(group, name, values)
            _dataset(group, name, values, length)[start : start + len(values)] = values


def _check(group: Any, name: str, values: Any) -> None:
    text = values.dtype == object and all(isinstance(item, str) and "\0" not in item for item in values.flat)
    if not text and values.dtype.kind not in "biufc":
        raise _refusal(f"the values of {name}, which are neither numbers nor text without a zero byte")
    if name in group and group[name].shape[1:] != values.shape[1:]:
        raise _refusal(f"{name} of two shapes, {group[name].shape[1:]} and {values.shape[1:]}")


def _dataset(group: Any, name: str, values: Any, length: int) -> Any:
    if name not in group:
        dtype = libraries().h5py.string_dtype() if values.dtype == object else values.dtype
        return _created(group, name, (length, *values.shape[1:]), dtype)
    if not np.can_cast(values.dtype, (narrow := group[name]).dtype):  # the environment changed its dtype
        wide = _created(group, None, narrow.shape, np.result_type(values.dtype, narrow.dtype))
        for start in range(0, length, rows := rows_in_a_piece(wide.nbytes // length)):
            wide[start : start + rows] = narrow[start : start + rows].astype(wide.dtype)
        del group[name]
        group[name] = wide
    return group[name]


def _created(group: Any, name: str | None, shape: tuple[int, ...], dtype: Any) -> Any:
    if not (row_bytes := int(np.prod(shape[1:])) * dtype.itemsize):
        return group.create_dataset(name, shape, dtype)
    rows = min(shape[0], _CHUNK_BYTES // row_bytes + 1)
    return group.create_dataset(name, shape, dtype, chunks=(rows, *shape[1:]), compression="gzip")


def _refusal(what: str) -> InputError:
    return InputError(f"The minari format cannot hold {what}. An archive can: --format archive")
