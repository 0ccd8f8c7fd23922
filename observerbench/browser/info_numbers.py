"""The single numbers and flags in a whole column of stored infos.

Decoding ten million infos one by one would take many seconds. But most infos of a run differ only in their values, so
one is taken apart, and all that have the same keys at the same bytes are read with it, as columns.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from observerbench.browser.tables import rows_by_code
from observerbench.schemas.values import decode

_MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
_NUMBERS = dict(enumerate([">f4", ">f8", ">u1", ">u2", ">u4", ">u8", ">i1", ">i2", ">i4", ">i8"], 0xCA))
"""The type of the number that follows each of these first bytes in msgpack."""
_ONE_BYTE = np.array([*range(128), *[np.nan] * 66, 0, 1, *[np.nan] * 28, *range(-32, 0)])
"""The value of a small integer or a flag, by its one byte. None and the empty containers are NaN."""
_LONGEST_SCALAR = 32


class InfoNumbers(NamedTuple):
    """The values that some `rows` have under one name, which is their keys joined by dots. None is NaN."""

    name: str
    rows: NDArray[np.intp]
    values: NDArray[np.float64]


class _Field(NamedTuple):
    """A number's place among an info's bytes. Without a `dtype` it is one byte, which also says what it is."""

    name: str
    offset: int
    dtype: np.dtype[Any] | None


class _InfoLayout:
    """Where one stored info has its numbers, and which of its bytes are `fixed`: the keys, and each value's type."""

    def __init__(self, stored: bytes) -> None:
        self.fields: list[_Field] = []
        self.fixed = np.ones(len(stored), bool)
        self._stored = stored
        self._unpacker = msgpack.Unpacker(max_buffer_size=len(stored))
        self._unpacker.feed(stored)
        self._walk(())

    def _walk(self, path: tuple[str, ...]) -> None:
        start = self._unpacker.tell()
        if self._stored[start] in _MAPS:
            for _ in range(self._unpacker.read_map_header()):
                self._walk((*path, str(decode(self._next_value()))))
            return
        value, name = self._next_value(), ".".join(path) or "info"
        stop = start + len(value)
        if len(value) == 1:
            self.fields.append(_Field(name, start, None))
            self.fixed[start] = False
        elif (dtype := _number_type(value)) is not None:
            self.fields.append(_Field(name, stop - dtype.itemsize, dtype))
            self.fixed[stop - dtype.itemsize : stop] = False
        else:
            self.fixed[start + 1 : stop] = False

    def _next_value(self) -> bytes:
        start = self._unpacker.tell()
        self._unpacker.skip()
        return self._stored[start : self._unpacker.tell()]


def info_numbers(infos: pa.Array) -> Iterator[InfoNumbers]:
    """Yield the numbers in a column of stored infos. One name may come several times, for different rows."""
    if infos.null_count == len(infos):
        return
    _, offsets, data = infos.buffers()
    edges = np.frombuffer(offsets, np.int32)[infos.offset : infos.offset + len(infos) + 1]
    lengths, data = np.diff(edges), np.frombuffer(data, np.uint8)
    for length, rows in rows_by_code(lengths).items():
        if not length:  # an empty info is null
            continue
        if len(rows) == len(infos):
            table = data[edges[0] : edges[-1]].reshape(-1, length)
        else:
            table = sliding_window_view(data, length)[edges[rows]]
        while len(rows):
            layout = _InfoLayout(table[0].tobytes())
            is_alike = _agree_with_first(table, layout.fixed)
            alike = slice(None) if is_alike.all() else is_alike
            for field in layout.fields:
                yield InfoNumbers(field.name, rows[alike], _values_of(field, table)[alike])
            table, rows = table[others := np.flatnonzero(~is_alike)], rows[others]


def _agree_with_first(table: NDArray[np.uint8], fixed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return whether each row has the first row's bytes in the `fixed` columns, comparing up to eight at a time."""
    agrees, mask = np.ones(len(table), bool), fixed * np.uint8(0xFF)
    width = next(size for size in (8, 4, 2, 1) if size <= len(fixed))
    for first in np.unique(np.minimum(np.flatnonzero(fixed) // width * width, len(fixed) - width)).tolist():
        word = slice(first, first + width)
        found = table[:, word].view(f"u{width}")[:, 0] & mask[word].view(f"u{width}")
        agrees &= found == found[0]
    return agrees


def _number_type(value: bytes) -> np.dtype[Any] | None:
    """Return the type of the number that a stored value ends with, if it is one of Python's or NumPy's."""
    if value[0] in _NUMBERS:
        return np.dtype(_NUMBERS[value[0]])
    if len(value) <= _LONGEST_SCALAR and isinstance(found := decode(value), np.generic | np.ndarray):
        return found.dtype if not found.ndim and found.dtype.kind in "biuf" else None
    return None


def _values_of(field: _Field, table: NDArray[np.uint8]) -> NDArray[np.float64]:
    if field.dtype is None:
        return np.asarray(_ONE_BYTE[table[:, field.offset]])
    with np.errstate(all="ignore"):  # rows of another layout have any bytes there
        return table[:, field.offset : field.offset + field.dtype.itemsize].view(field.dtype)[:, 0].astype(np.float64)
