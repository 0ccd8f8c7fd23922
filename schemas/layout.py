"""The layout of a value of fixed shape: how it packs into bytes, and how many of them become one Arrow column."""

import math
import struct
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from observerbench.schemas.observation_column import list_of
from observerbench.schemas.values import MAX_JSON_ITEMS

MAX_LISTED_BYTES = 4096
"""A larger array of bytes is a picture. It stays bytes, which Parquet reads and writes ten times as fast as a list."""

_DTYPES = frozenset(np.dtype(name).str for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"))
_PYTHON = {
    bool: ("|b1", struct.Struct("?").pack),
    int: ("<i8", struct.Struct("<q").pack),
    float: ("<f8", struct.Struct("<d").pack),
}
_MOST_CHANNELS = 16
_MAX_DEPTH = 8


class Layout(Struct, frozen=True, omit_defaults=True):
    """A `python` number, a NumPy `scalar` or `array`, or a `tuple` or `dict` of named `items`."""

    kind: Literal["python", "scalar", "array", "tuple", "dict"]
    dtype: str = ""
    shape: tuple[int, ...] = ()
    items: tuple[tuple[str, "Layout"], ...] = ()

    def __post_init__(self) -> None:
        if self.kind in ("tuple", "dict"):
            is_valid = bool(self.items)
        else:
            is_valid = not self.items and self.dtype in _DTYPES and all(side > 0 for side in self.shape)
        if not is_valid:
            raise ValueError("the layout is not one of fixed shape")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """Whether it is one row of floats, short enough for SQL to show."""
        return len(self.shape) == 1 and self.dtype[1] == "f" and self.size <= MAX_JSON_ITEMS

    @property
    def is_picture(self) -> bool:
        return self.dtype == "|u1" and self.size > MAX_LISTED_BYTES

    @property
    def is_planar(self) -> bool:
        """Whether it is stored channels first, so that compression finds the frames that a stack repeats."""
        return self.is_picture and len(self.shape) == 3 and self.shape[2] <= _MOST_CHANNELS

    def numpy_dtype(self) -> np.dtype[Any]:
        if self.items:
            return np.dtype([(name, item.numpy_dtype()) for name, item in self.items])
        return np.dtype((self.dtype, self.shape))

    def packer(self) -> Callable[[Any], bytes | None]:
        """Return a function that gives a value's bytes, or None for a value of another layout."""
        if self.kind == "dict" and {item.kind for _, item in self.items} == {"array"}:
            forms = [(np.ndarray, np.dtype(item.dtype), item.shape) for _, item in self.items]
            return partial(_pack_arrays, [name for name, _ in self.items], forms)
        if self.items:
            return partial(
                _pack_items, self.kind, [name for name, _ in self.items], [item.packer() for _, item in self.items]
            )
        if self.kind == "python":
            return next(
                partial(_pack_number, kind, pack) for kind, (name, pack) in _PYTHON.items() if name == self.dtype
            )
        dtype, shape = np.dtype(self.dtype), self.shape
        kind = np.ndarray if self.kind == "array" else dtype.type
        return lambda value: (
            value.tobytes() if type(value) is kind and value.dtype == dtype and value.shape == shape else None
        )

    def unpack(self, data: bytes) -> Any:
        """Return the value that the packer gave these bytes for."""
        return self.values(self._split(np.frombuffer(data, [("value", self.numpy_dtype())])["value"]))[0]

    def _split(self, packed: NDArray[Any]) -> Any:
        parts = {name: item._split(packed[name]) for name, item in self.items}
        if not parts:
            return packed
        return parts if self.kind == "dict" else tuple(parts.values())

    def fill(self, packed: NDArray[Any], batch: Any) -> bool:
        """Copy a vector environment's batch of values into `packed`, and return whether it has this layout."""
        if self.items:
            if layout_of_batch(batch) != self:
                return False
            parts = batch.values() if isinstance(batch, dict) else batch
            return all(item.fill(packed[name], part) for (name, item), part in zip(self.items, parts, strict=True))
        if type(batch) is not np.ndarray or batch.dtype != packed.dtype or batch.shape != packed.shape:
            return False
        packed[...] = batch
        return True

    def column(self, packed: NDArray[Any], present: NDArray[np.bool_]) -> pa.Array:
        """Return a column that has these values in the rows that are `present`, and is null in the others.

        Arrays become nested lists, and dictionaries and tuples structs.
        """
        absent = None if present.all() else ~present
        if self.items:
            columns = [item.column(packed[name], present) for name, item in self.items]
            return pa.StructArray.from_arrays(columns, [name for name, _ in self.items], mask=_mask(absent))
        if not self.shape:
            numbers = np.zeros(len(present), packed.dtype)
            numbers[slice(None) if absent is None else present] = packed
            return pa.array(numbers, mask=absent)
        items = np.ascontiguousarray(np.moveaxis(packed, 3, 1) if self.is_planar else packed).reshape(-1)
        if self.is_picture:
            validity = None if absent is None else pa.array(present).buffers()[1]
            buffers = [validity, pa.py_buffer(_offsets(present * self.size)), pa.py_buffer(items)]
            return pa.Array.from_buffers(pa.binary(), len(present), buffers)
        column = pa.array(items)
        for axis in reversed(range(len(self.shape))):
            lengths = (
                present * self.shape[0] if axis == 0 else np.full(len(column) // self.shape[axis], self.shape[axis])
            )
            column = pa.ListArray.from_arrays(
                _offsets(lengths), column, list_of(column.type), mask=None if axis else _mask(absent)
            )
        return column

    def stacked(self, column: pa.Array) -> Any:
        """Return a column's values that are not null as arrays, in a dictionary or tuple if the value is one."""
        if self.items:
            parts = {name: item.stacked(part) for (name, item), part in zip(self.items, column.flatten(), strict=True)}
            return parts if self.kind == "dict" else tuple(parts.values())
        count = len(column) - column.null_count
        if count < len(column) and (self.is_picture or not self.shape):
            column = column.drop_null()
        if self.is_picture:
            pixels = np.frombuffer(b"".join(value.as_buffer() for value in column), np.uint8)
            if self.is_planar:
                return np.moveaxis(pixels.reshape(count, self.shape[2], *self.shape[:2]), 1, 3).copy()
            return pixels.reshape(count, *self.shape).copy()
        for _ in self.shape:
            offsets = column.offsets.to_numpy()  # Arrow's own flatten costs twice as much on a short episode
            column = column.values.slice(offsets[0], offsets[-1] - offsets[0])
        return np.array(column.to_numpy(zero_copy_only=False), self.dtype).reshape(count, *self.shape)

    def values(self, stacked: Any) -> list[Any]:
        """Split what `stacked` gave into single values, of the types that were recorded."""
        if self.items:
            parts = stacked.values() if self.kind == "dict" else stacked
            rows = zip(*(item.values(part) for (_, item), part in zip(self.items, parts, strict=True)), strict=True)
            names = [name for name, _ in self.items]
            return [dict(zip(names, row, strict=True)) for row in rows] if self.kind == "dict" else list(rows)
        if self.kind == "array" and not self.shape:
            return [np.array(value) for value in stacked]
        return list(stacked.tolist() if self.kind == "python" else stacked)


def layout_of(value: Any, depth: int = 0) -> Layout | None:
    """Return a value's layout, or None if it has no fixed shape."""
    kind = type(value)
    if kind in _PYTHON:
        return Layout("python", _PYTHON[kind][0])
    if kind is np.ndarray or isinstance(value, np.generic):
        regular = value.dtype.str in _DTYPES and value.size
        return Layout("array" if kind is np.ndarray else "scalar", value.dtype.str, value.shape) if regular else None
    return _nested(value, partial(layout_of, depth=depth + 1)) if depth < _MAX_DEPTH else None


def layout_of_batch(batch: Any) -> Layout | None:
    """Return the layout of each value in a vector environment's batch."""
    if type(batch) is not np.ndarray:
        return _nested(batch, layout_of_batch)
    regular = batch.dtype.str in _DTYPES and batch.size and batch.ndim
    return Layout("array" if batch.ndim > 1 else "scalar", batch.dtype.str, batch.shape[1:]) if regular else None


def _nested(value: Any, inner: Callable[[Any], Layout | None]) -> Layout | None:
    if type(value) is tuple:
        named = {str(index): item for index, item in enumerate(value)}
    elif isinstance(value, dict) and all(type(key) is str and key.isidentifier() for key in value):
        named = value
    else:
        return None
    items = tuple((name, found) for name, item in named.items() if (found := inner(item)))
    distinct = len({name.lower() for name, _ in items}) == len(named)  # SQL ignores a name's case
    return Layout("tuple" if type(value) is tuple else "dict", items=items) if items and distinct else None


def _pack_number(kind: type, pack: Callable[[Any], bytes], value: Any) -> bytes | None:
    try:
        return pack(value) if type(value) is kind else None
    except struct.error:  # an integer beyond 64 bits
        return None


def _pack_items(kind: str, names: list[str], packers: list[Callable[[Any], bytes | None]], value: Any) -> bytes | None:
    if kind == "dict":
        value = tuple(value.values()) if isinstance(value, dict) and list(value) == names else None
    if type(value) is not tuple or len(value) != len(packers):
        return None
    parts = [pack(item) for pack, item in zip(packers, value, strict=True)]
    return None if None in parts else b"".join(parts)  # type: ignore[arg-type]


def _pack_arrays(names: list[str], forms: list[tuple[Any, ...]], value: Any) -> bytes | None:
    """Pack a flat dictionary of arrays, as most are, without a Python call for each."""
    try:
        fits = isinstance(value, dict) and list(value) == names and list(map(_form_of_array, value.values())) == forms
    except AttributeError:  # an item is no array
        return None
    return b"".join(map(np.ndarray.tobytes, value.values())) if fits else None


_form_of_array = attrgetter("__class__", "dtype", "shape")


def _offsets(lengths: NDArray[Any]) -> NDArray[np.int32]:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _mask(absent: NDArray[np.bool_] | None) -> pa.Array | None:
    return None if absent is None else pa.array(absent)
