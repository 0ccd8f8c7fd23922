"""Packing what environments take and return into the journal's columns. Nothing here refuses a value.

An array is copied as it is. A value of no fixed shape goes through the codec, and one that has no stored form at all
becomes a marker, with one notice.
"""

import math
import struct
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from msgspec.msgpack import Ext
from numpy.typing import NDArray

from observerbench.recorder.steps import Info, InfoArray, PerCopy, Replaced, Values
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError, warn
from observerbench.schemas.events.batches import Column, Encoded, InfoColumn, Infos
from observerbench.schemas.format import MAX_RECORD_BYTES, MIB
from observerbench.schemas.layout import Layout, layout_of, layout_of_batch
from observerbench.schemas.values import (
    BIG_INT_CODE,
    decode,
    encode,
    integer_action,
    marker,
    small_json,
    storable,
    type_name,
)

# One row must fit in a record, with some room to spare.
MAX_OBSERVATION_BYTES = MAX_RECORD_BYTES // 2
MAX_INFO_BYTES = MAX_RECORD_BYTES // 4
MAX_ACTION_BYTES = MAX_RECORD_BYTES // 16

_MAX_INFO_ARRAY_BYTES = MIB
_MOST_INFO_FORMS = 32
_NUMBER_CODES: dict[type, str] = {bool: "?", int: "q", float: "d", np.bool_: "?", np.float32: "f", np.float64: "d"}
_NUMBER_CODES |= {np.int8: "b", np.int16: "h", np.int32: "i", np.int64: "q", np.uint8: "B", np.uint16: "H"}
_IMMUTABLE = (int, float, bool, str, np.generic)
_to_msgpack = msgspec.msgpack.Encoder().encode


class Stored(list[bytes]):
    """A stored value for each row, which `ColumnPacker` takes as it does the values themselves."""


class ValueEncoder:
    """Encodes single values. `notify` is told once of each type that has no stored form."""

    def __init__(self, notify: Callable[[str], None] = warn) -> None:
        self._notify = notify
        self._noticed: set[str] = set()

    def plain(self, value: Any, name: str) -> Any:
        """Return the value with equivalents and markers for its parts that have no stored form."""
        return storable(value, self._marked, name)

    def stored(self, value: Any, name: str) -> bytes:
        try:
            return encode(value, name)
        except InputError:
            return encode(self.plain(value, name), name)

    def encoded(self, value: Any, name: str, limit: int) -> Encoded:
        """Return the stored value and what SQL shows of it. Parts that would take it over `limit` bytes are marked."""
        try:
            data = encode(value, name)
        except InputError:
            data = encode(value := self.plain(value, name), name)
        if len(data) > limit:
            data = encode(value := self._within(limit, decode(data), name))
        return Encoded(data, small_json(value), integer_action(value))

    def as_read_back(self, value: Any, limit: int) -> Any:
        """Return the value as a reader of the log would get it."""
        data = self.stored(value, "the value")
        return decode(data) if len(data) <= limit else self._within(limit, decode(data), "the value")

    def snapshot(self, value: Any, name: str) -> Any:
        """Return a copy that stays as it is, whatever an environment then does to the value."""
        if isinstance(value, _IMMUTABLE):
            return value
        if type(value := as_numpy(value)) is np.ndarray:
            return value.copy()
        return decode(self.stored(value, name))

    def notice_once(self, cause: str, message: str) -> None:
        if cause not in self._noticed:
            self._noticed.add(cause)
            self._notify(message)

    def _within(self, limit: int, value: Any, name: str) -> Any:
        if (size := len(encode(value))) <= limit:
            return value
        if isinstance(value, dict):  # its largest items go first
            sizes = {key: len(encode(item)) for key, item in value.items()}
            for key in sorted(sizes, key=sizes.__getitem__, reverse=True)[:16]:
                value[key] = self._within(max(0, limit - size + sizes[key]), value[key], f"{name}[{key!r}]")
                if (size := len(encode(value))) <= limit:
                    return value
        self.notice_once(name, f"{name} has {size:,} bytes, too many for one step. A marker is recorded in its place.")
        return marker(f"{type_name(value)} of {size:,} bytes")

    def _marked(self, name: str, kind: str) -> None:
        message = f"{name} is a {kind}, which has no stored form. A marker with its type is recorded in its place."
        self.notice_once(kind, message)


class ColumnPacker:
    """Packs observations, or actions, in the layout of the first that it is given."""

    def __init__(self, encoder: ValueEncoder, name: str, limit: int) -> None:
        self.has_layout = False
        self._encoder, self._name, self._limit = encoder, name, limit
        self._layout: Layout | None = None
        self._text: str | None = None
        self._array: tuple[np.dtype[Any], tuple[int, ...]] | None = None
        self._pack_row: Callable[[Any], bytes | None] = lambda value: None
        self._blank = b""
        self._header: bytes | None = None  # what the stored form of an array in the layout has before its items

    def pack(self, values: Values, size: int) -> Column:
        if type(values) is np.ndarray and (values.dtype, values.shape[1:]) == self._array:
            return Column(self._text, values.tobytes())
        if type(values) is Stored:
            return self._pack_stored(values, size)
        if type(values) is Replaced:
            return self._pack_replaced(values, size)
        if not self.has_layout:
            self._choose_layout(values)
            return self.pack(values, size)
        if type(values) is PerCopy:
            if size == 1 and (data := self._pack_row(values[0])) is not None:
                return Column(self._text, data)
        elif self._layout is not None:
            packed = np.empty(size, [("value", self._layout.numpy_dtype())])
            if self._layout.fill(packed["value"], values):
                return Column(self._text, packed.tobytes())
        rows = {row: row_of(values, row) for row in range(size)}
        return self._replace_rows(Column(self._text, self._blank * size), rows, size)

    def _pack_replaced(self, values: Replaced, size: int) -> Column:
        given = {row: value for row, value in values.rows.items() if value is not None}
        column = self.pack(values.batch, size)
        if len(given) == len(values.rows):
            return self._replace_rows(column, given, size)
        if given:
            column = self._replace_rows(column, given, size)
        missing = np.zeros(size, bool)
        missing[list(values.rows.keys() - given.keys())] = True
        encoded = column.encoded and [
            None if lacks else one for one, lacks in zip(column.encoded, missing, strict=True)
        ]
        return Column(column.layout, column.data, encoded, missing.tobytes())

    def _pack_stored(self, rows: Stored, size: int) -> Column:
        if (header := self._header) is not None and all(map(bytes.startswith, rows, repeat(header))):
            return Column(self._text, b"".join(map(bytes.removeprefix, rows, repeat(header))))
        column = self.pack(PerCopy(map(decode, rows)), size)
        if self._layout is not None and self._layout.kind in ("array", "scalar") and column.encoded is None:
            self._header = rows[0][: -len(self._blank)]
        return column

    def _choose_layout(self, values: Values) -> None:
        self.has_layout = True
        layout = layout_of(as_numpy(values[0])) if type(values) is PerCopy else layout_of_batch(values)
        if layout is not None and (size := layout.numpy_dtype().itemsize) <= self._limit:
            self._layout, self._text = layout, msgspec.json.encode(layout).decode()
            self._pack_row, self._blank = layout.packer(), bytes(size)
            if type(values) is np.ndarray:
                self._array = values.dtype, values.shape[1:]

    def _replace_rows(self, column: Column, rows: Mapping[int, Any], size: int) -> Column:
        data, width, encoded = bytearray(column.data), len(self._blank), list(column.encoded or [None] * size)
        for row, value in rows.items():
            packed = self._pack_row(value := as_numpy(value))
            data[row * width : (row + 1) * width] = packed or self._blank
            encoded[row] = None if packed else self._encoder.encoded(value, self._name, self._limit)
        return Column(self._text, bytes(data), encoded if any(encoded) else None)


class InfoPacker:
    """Packs the infos of steps.

    A dictionary of plain numbers, as MuJoCo gives, is packed by one call. Sealing then makes the stored forms and the
    JSON of thousands at once, for a tenth of what encoding each at its step costs.
    """

    def __init__(self, encoder: ValueEncoder) -> None:
        self._encoder = encoder
        self._forms: dict[tuple[Any, ...], _NumbersForm | None] = {}

    def pack(self, info: Info) -> Infos | None:
        """Return each row's `info` for the journal, or None if all are empty."""
        if type(info) is not PerCopy:
            return pack_infos(info, self._encoder)
        form, parts, others = None, [], {}
        for row, item in enumerate(info):
            if type(item) is dict and item:
                signature = *item, *map(type, item.values())
                own = self._forms.get(signature) or self._new_form(signature, item)
                if own is not None and own is (form := form or own):
                    try:
                        parts.append(own.pack(*item.values()))
                        continue
                    except struct.error:  # an integer beyond 64 bits
                        pass
            others[row] = item
        if form is None:
            return pack_infos(info, self._encoder)
        if not others:
            return Infos(whole=InfoColumn("", None, form.layout, b"".join(parts)))
        for row in others:
            parts.insert(row, form.blank)
        mask = bytes(row not in others for row in range(len(info)))
        rest = pack_infos(PerCopy(others.get(row, {}) for row in range(len(info))), self._encoder)
        return Infos((), None if rest is None else rest.encoded, InfoColumn("", mask, form.layout, b"".join(parts)))

    def _new_form(self, signature: tuple[Any, ...], info: dict[Any, Any]) -> "_NumbersForm | None":
        """Return the form of a dictionary of plain numbers. Only a few get one, as sealing works through each."""
        if signature in self._forms or len(self._forms) >= _MOST_INFO_FORMS:
            return None
        form, codes = None, [_NUMBER_CODES.get(type(value), "") for value in info.values()]
        if all(codes) and (layout := layout_of(info)) is not None:
            packer = struct.Struct("<" + "".join(codes))
            form = _NumbersForm(msgspec.json.encode(layout).decode(), packer.pack, bytes(packer.size))
        self._forms[signature] = form
        return form


class _NumbersForm(msgspec.Struct, frozen=True):
    """How the dictionaries with certain keys and types of numbers are packed."""

    layout: str
    pack: Callable[..., bytes]
    blank: bytes


def pack_infos(info: Info, encoder: ValueEncoder) -> Infos | None:
    """Return each row's `info` as columns if it came so, and otherwise encoded. Return None if all are empty."""
    if type(info) is not PerCopy:
        return Infos(_info_columns(info))
    encoded = [
        None if type(item) is dict and not item else encoder.encoded(item, "info", MAX_INFO_BYTES) for item in info
    ]
    return Infos((), encoded) if any(encoded) else None


def _info_columns(arrays: list[InfoArray]) -> tuple[InfoColumn, ...]:
    columns = []
    for key, values, mask in arrays:
        packed_mask = None if mask is None else mask.tobytes()
        if isinstance(values, list):
            columns.append(InfoColumn(key, packed_mask, None, b"", _info_columns(values)))
        else:
            columns.append(InfoColumn(key, packed_mask, info_layout(values.dtype, values.shape[1:]), values.tobytes()))
    return tuple(columns)


@lru_cache(maxsize=1024)
def info_layout(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str | None:
    """Return the layout of an `InfoArray` whose items have this form, or None if such items cannot be in one."""
    if dtype.itemsize * math.prod(shape) > _MAX_INFO_ARRAY_BYTES or (dtype == np.uint64 and not shape):
        return None
    layout = layout_of_batch(np.zeros((1, *shape), dtype))
    return None if layout is None else msgspec.json.encode(layout).decode()


def take_rows(values: Values, rows: NDArray[np.intp]) -> Values:
    """Return these rows of a batch of values, as a copy where it is an array."""
    if type(values) is np.ndarray:
        return values.take(rows, 0)
    if type(values) is Replaced:
        kept = {new: values.rows[old] for new, old in enumerate(rows.tolist()) if old in values.rows}
        return Replaced(take_rows(values.batch, rows), kept)
    if isinstance(values, list):
        return type(values)(values[row] for row in rows.tolist())
    if isinstance(values, dict):
        return {key: take_rows(item, rows) for key, item in values.items()}
    return tuple(take_rows(item, rows) for item in values)


def row_of(values: Values, row: int) -> Any:
    """Return one row of a batch of values."""
    if type(values) is Replaced:
        return values.rows[row] if row in values.rows else row_of(values.batch, row)
    if isinstance(values, dict):
        return {key: row_of(item, row) for key, item in values.items()}
    return tuple(row_of(item, row) for item in values) if isinstance(values, tuple) else values[row]


def take_info(info: Info, rows: NDArray[np.intp]) -> Info:
    """Return these rows of some infos."""
    if type(info) is PerCopy:
        return PerCopy(info[row] for row in rows.tolist())
    return [
        InfoArray(
            key,
            take_info(values, rows) if isinstance(values, list) else values.take(rows, 0),
            None if mask is None else mask.take(rows),
        )
        for key, values, mask in info
    ]


def info_of(info: Info, row: int) -> Any:
    """Return one row's `info`, in which a number is a Python one."""
    if type(info) is PerCopy:
        return info[row]
    found: dict[str, Any] = {}
    for key, values, mask in info:
        if mask is None or mask[row]:
            if isinstance(values, list):
                found[key] = info_of(values, row)
            else:
                found[key] = values.item(row) if values.ndim == 1 else values[row]
    return found


def pack_generator(generator: object) -> bytes | None:
    """Return the stored form of a NumPy generator's state, and None for anything else."""
    if not isinstance(generator, np.random.Generator):
        return None
    state: Any = generator.bit_generator.state
    if state["bit_generator"] != "PCG64":
        return encode(state)
    # Gymnasium's own is saved at every reset, and this takes a third of the time of `encode`.
    words = state["state"]
    words["state"] = Ext(BIG_INT_CODE, hex(words["state"]).encode())
    words["inc"] = Ext(BIG_INT_CODE, hex(words["inc"]).encode())
    return _to_msgpack(state)


def scalar_reward(reward: Any) -> float | None:
    """Return the reward as a float, or None if it is not one real number."""
    if isinstance(reward, float):
        return float(reward)
    try:
        array = np.asarray(as_numpy(reward))
    except (ValueError, TypeError):
        return None
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None
