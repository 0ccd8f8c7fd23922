"""Turning the journal's packed observations, actions and infos into Arrow columns, a whole array at a time.

A value of a fixed layout has a stored form of fixed size, so that form is the value's bytes between constant ones.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.schemas.events.batches import Column, Encoded, InfoColumn, Infos
from observerbench.schemas.layout import Layout
from observerbench.schemas.values import (
    MAX_JSON_BYTES,
    MAX_JSON_ITEMS,
    TUPLE_CODE,
    decode,
    encode,
    integer_action,
    small_json,
)

Indices = NDArray[np.intp]

# msgpack's marks for a false, a 64-bit integer, a double, a map, an array and an extension, each in its longest form.
_FALSE, _INTEGER, _DOUBLE, _MAP, _ARRAY, _EXTENSION = 0xC2, b"\xd3", b"\xcb", b"\xdf", b"\xdd", b"\xc9"
_PYTHON_DTYPES = {"b": "|b1", "i": "<i8", "u": "<i8", "f": "<f8"}
_json_lines = msgspec.json.Encoder().encode_lines


@lru_cache(maxsize=256)
def layout_from_json(text: str | None) -> Layout | None:
    return None if text is None else msgspec.json.decode(text, type=Layout)


def encoded_value(value: Any) -> Encoded:
    """Encode a value that is known to have a stored form."""
    return Encoded(encode(value), small_json(value), integer_action(value))


class JoinedValues:
    """The rows of some columns end to end, all in the layout of the last column."""

    def __init__(self, columns: Sequence[Column], sizes: NDArray[np.intp]) -> None:
        self._text = text = columns[-1].layout if columns else None
        self.layout = layout_from_json(text)
        counts, total = sizes.tolist(), int(sizes.sum())
        columns = [
            column if column.layout == text else _in_layout(column, size, text)
            for column, size in zip(columns, counts, strict=True)
        ]
        self._rows = _as_rows(b"".join([column.data for column in columns]), total, self.layout)
        self._encoded: NDArray[np.object_] | None = None
        if self.layout is None or any(column.encoded for column in columns):
            parts = (column.encoded or repeat(None, size) for column, size in zip(columns, counts, strict=True))
            self._encoded = np.fromiter(chain.from_iterable(parts), object, total)
        self._missing: NDArray[np.bool_] | None = None
        if any(column.missing for column in columns):
            flags = [column.missing or bytes(size) for column, size in zip(columns, counts, strict=True)]
            self._missing = np.frombuffer(b"".join(flags), bool).reshape(total)

    @property
    def row_bytes(self) -> int:
        return int(self._rows.shape[1])

    def column(self, rows: Indices) -> Column:
        """Return these rows as the journal holds them."""
        encoded = None if self._encoded is None else self._encoded[rows].tolist()
        data, missing = self._rows.take(rows, 0).tobytes(), None if self._missing is None else self._missing[rows]
        return Column(
            self._text, data, encoded if encoded and any(encoded) else None, None if missing is None else bytes(missing)
        )

    def missing(self, rows: Indices) -> pa.Array:
        """Return a column that is true where one of these rows was not given, and null elsewhere."""
        if self._missing is None:
            return pa.nulls(len(rows), pa.bool_())
        return pa.array(self._missing[rows], mask=~self._missing[rows])

    def typed(self, rows: Indices, wanted: NDArray[np.bool_] | None = None) -> pa.Array:
        """Return these rows as a typed column, which is null where a value is encoded, missing or not `wanted`."""
        assert self.layout is not None
        present = self._is_packed(rows) if wanted is None else self._is_packed(rows) & wanted
        return self.layout.column(self._values(rows if present.all() else rows[present]), present)

    def encoded(
        self, rows: Indices, field: str, kind: pa.DataType, wanted: NDArray[np.bool_] | None = None
    ) -> pa.Array:
        """Return a field of the encoded values among these rows, and null for the others and those not `wanted`."""
        if self._encoded is None:
            return pa.nulls(len(rows), kind)
        items = self._encoded[rows] if wanted is None else np.where(wanted, self._encoded[rows], np.array(None))
        return pa.array([None if item is None else getattr(item, field) for item in items], kind)

    def stored(self, rows: Indices) -> pa.Array:
        """Return the stored form of each of these rows."""
        others = self.encoded(rows, "data", pa.binary())
        if self.layout is None:
            return others
        packed = binary_rows(_stored_form(self.layout, self._values(rows)))
        return pc.coalesce(others, packed)

    def shown(self, rows: Indices) -> tuple[pa.Array, pa.Array | None]:
        """Return these rows for SQL: as JSON, or as lists of doubles where they are vectors, which costs far less."""
        if self.layout is None or not self.layout.is_vector:
            return self._json(rows), None
        present = self._is_packed(rows)
        vectors = Layout("array", "<f8", self.layout.shape).column(self._values(rows[present]).astype("<f8"), present)
        return self.encoded(rows, "json", pa.string()), vectors

    def _json(self, rows: Indices) -> pa.Array:
        """Return the JSON of each of these rows, as `small_json` gives it."""
        others = self.encoded(rows, "json", pa.string())
        if self.layout is None or self.layout.size > MAX_JSON_ITEMS:
            return others
        packed = _json_form(self.layout, self._values(rows))
        return pc.if_else(self._is_packed(rows), _if_small(packed), others)

    def _values(self, rows: Indices) -> NDArray[Any]:
        assert self.layout is not None
        return _as_values(self._rows.take(rows, 0), self.layout)

    def _is_packed(self, rows: Indices) -> NDArray[np.bool_]:
        packed = np.ones(len(rows), bool) if self._encoded is None else np.equal(self._encoded[rows], np.array(None))
        return packed if self._missing is None else packed & ~self._missing[rows]


class JoinedInfos:
    """The infos of some batches end to end."""

    def __init__(self, infos: Sequence[Infos | None], sizes: NDArray[np.intp]) -> None:
        total, firsts = int(sizes.sum()), np.cumsum(sizes) - sizes
        spans = [
            (first, size, info)
            for first, size, info in zip(firsts.tolist(), sizes.tolist(), infos, strict=True)
            if info is not None
        ]
        self._keys = _info_keys([(first, size, info.columns) for first, size, info in spans], total)
        self._wholes = _info_keys([(first, size, [info.whole]) for first, size, info in spans if info.whole], total)
        self._encoded: JoinedValues | None = None
        if any(info.encoded for _, _, info in spans):
            self._encoded = JoinedValues(
                [Column(None, b"", None if info is None else info.encoded) for info in infos], sizes
            )

    def columns(self, rows: Indices) -> tuple[pa.Array, pa.Array]:
        """Return the stored form and the JSON of these rows' infos, which are null where an info is empty."""
        stored, text = pa.nulls(len(rows), pa.binary()), pa.nulls(len(rows), pa.string())
        if self._keys:
            filled = np.logical_or.reduce([key.places[rows] >= 0 for key in self._keys])
            stored, text = (spread(column, filled) for column in _dictionaries(self._keys, rows[filled]))
            text = _if_small(text)
        for _, places, layout, values, _ in self._wholes:
            assert layout is not None
            present = (found := places[rows]) >= 0
            values = values[found[present]]
            stored = pc.coalesce(stored, spread(binary_rows(_stored_form(layout, values)), present))
            text = pc.coalesce(text, spread(_if_small(_json_form(layout, values)), present))
        if self._encoded is not None:
            stored = pc.coalesce(stored, self._encoded.encoded(rows, "data", pa.binary()))
            text = pc.coalesce(text, self._encoded.encoded(rows, "json", pa.string()))
        return stored, text


class _InfoKey(NamedTuple):
    """One key with one layout. `places` has each row's place in `values`, or -1 if the row lacks the key."""

    name: str
    places: NDArray[np.int32]
    layout: Layout | None
    values: Any
    items: list["_InfoKey"]


def _info_keys(spans: Sequence[tuple[int, int, Sequence[InfoColumn]]], total: int) -> list[_InfoKey]:
    """Join the columns of each key. A span is a batch's first row, its size and its columns.

    A key is joined apart for each place that it has among the others, so that every row keeps the order of its keys.
    """
    groups: defaultdict[tuple[int, str, str | None], list[tuple[int, int, InfoColumn]]] = defaultdict(list)
    for first, size, columns in spans:
        for place, column in enumerate(columns):
            groups[place, column.key, column.layout].append((first, size, column))
    keys = []
    for (_, name, text), group in sorted(groups.items(), key=lambda item: item[0][0]):
        firsts, sizes = np.array([span[:2] for span in group], np.intp).T
        rows = np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        mask = np.frombuffer(b"".join([column.mask or b"\1" * size for _, size, column in group]), bool)
        places = np.full(total, -1, np.int32)
        places[rows[mask]] = np.flatnonzero(mask)
        layout, values = layout_from_json(text), None
        if layout is not None:
            values = _as_values(_as_rows(b"".join([column.data for *_, column in group]), len(rows), layout), layout)
        if layout is not None and layout.kind == "scalar":  # a copy's own number is a Python one
            layout = Layout("python", _PYTHON_DTYPES[np.dtype(layout.dtype).kind])
        items = _info_keys([(first, size, column.items) for first, size, column in group], total)
        keys.append(_InfoKey(name, places, layout, values, items))
    return keys


def _dictionaries(keys: Sequence[_InfoKey], rows: Indices) -> tuple[pa.Array, pa.Array]:
    """Return the stored form and the JSON of the dictionary that these keys make up in each row."""
    counts, entries, members = np.zeros(len(rows), ">u4"), [], []
    for key in keys:
        present = (places := key.places[rows]) >= 0
        if key.layout is None:
            stored, text = _dictionaries(key.items, rows[present])
        else:
            values = key.values[places[present]].astype(key.layout.dtype)
            stored, text = binary_rows(_stored_form(key.layout, values)), _json_form(key.layout, values)
        counts += present
        entries.append(spread(_joined(encode(key.name), stored), present))
        members.append(spread(_joined(f",{small_json(key.name)}:", text), present))
    header = binary_rows(beside(len(rows), _MAP, counts))
    body = _joined(pa.repeat("", len(rows)), *members)
    return _joined(header, *entries), _joined("{", pc.utf8_ltrim(body, ","), "}")


def _stored_form(layout: Layout, values: NDArray[Any]) -> NDArray[np.uint8]:
    """Return a row of bytes for each value, which `decode` reads as that value."""
    count = len(values)
    if layout.kind == "dict":
        entries: list[Any] = [(encode(name), _stored_form(item, values[name])) for name, item in layout.items]
        return beside(count, _MAP + struct.pack(">I", len(layout.items)), *chain.from_iterable(entries))
    if layout.kind == "tuple":
        items = (_stored_form(item, values[name]) for name, item in layout.items)
        body = beside(count, _ARRAY + struct.pack(">I", len(layout.items)), *items)
        return beside(count, _EXTENSION + struct.pack(">IB", body.shape[1], TUPLE_CODE), body)
    if layout.kind != "python":
        blank = np.zeros(layout.shape, layout.dtype)
        return beside(count, encode(blank if layout.kind == "array" else blank[()])[: -blank.nbytes], values)
    if values.dtype == bool:
        return beside(count, values + np.uint8(_FALSE))
    return beside(
        count, _DOUBLE if values.dtype.kind == "f" else _INTEGER, values.astype(values.dtype.newbyteorder(">"))
    )


def _json_form(layout: Layout, values: NDArray[Any]) -> pa.Array:
    if layout.items:
        parts: list[Any] = []
        for name, item in layout.items:
            label = f"{small_json(name)}:" if layout.kind == "dict" else ""
            parts += [f",{label}" if parts else label, _json_form(item, values[name])]
        opening, closing = "{}" if layout.kind == "dict" else "[]"
        return _joined(opening, *parts, closing)
    if layout.size > MAX_JSON_ITEMS or not len(values):
        return pa.repeat("null", len(values))
    return pc.split_pattern(pa.array([_json_lines(values.tolist())[:-1]], pa.string()), "\n").values


def _in_layout(column: Column, size: int, text: str | None) -> Column:
    """Pack a column's values again. A first reset needs this if its observation is unlike those of the steps."""
    old, new = layout_from_json(column.layout), layout_from_json(text)
    rows, parts, others = _as_rows(column.data, size, old), [], list[Encoded | None]()
    for row, encoded, is_missing in zip(
        rows, column.encoded or [None] * size, column.missing or bytes(size), strict=True
    ):
        if is_missing:
            parts.append(bytes(_row_bytes(new)))
            others.append(None)
            continue
        value = old.unpack(row.tobytes()) if old and encoded is None else decode(encoded.data if encoded else b"")
        packed = new and new.packer()(value)
        parts.append(packed or bytes(_row_bytes(new)))
        others.append(None if packed else encoded_value(value))
    return Column(text, b"".join(parts), others, column.missing)


def _row_bytes(layout: Layout | None) -> int:
    return 0 if layout is None else layout.numpy_dtype().itemsize


def _as_rows(data: bytes, count: int, layout: Layout | None) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8).reshape(count, _row_bytes(layout))


def _as_values(rows: NDArray[np.uint8], layout: Layout) -> NDArray[Any]:
    return rows.reshape(-1).view([("value", layout.numpy_dtype())])["value"]


def beside(count: int, *parts: bytes | NDArray[Any]) -> NDArray[np.uint8]:
    """Lay constant bytes and the bytes of arrays side by side, in `count` rows."""
    blocks = []
    for part in parts:
        if isinstance(part, bytes):
            blocks.append(np.broadcast_to(np.frombuffer(part, np.uint8), (count, len(part))))
        else:
            width = part.itemsize * int(np.prod(part.shape[1:]))
            blocks.append(np.ascontiguousarray(part).reshape(-1).view(np.uint8).reshape(count, width))
    return np.hstack(blocks)


def binary_rows(rows: NDArray[np.uint8]) -> pa.Array:
    """Return a binary column with an item for each row of bytes."""
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(rows).reshape(-1))]
    return pa.Array.from_buffers(pa.binary(), len(rows), buffers)


def _joined(*parts: Any) -> pa.Array:
    """Concatenate constants and columns row by row, leaving out nulls."""
    is_text = isinstance(parts[0], str) or getattr(parts[0], "type", None) == pa.string()
    return pc.binary_join_element_wise(*parts, "" if is_text else b"", null_handling="replace")


def spread(column: pa.Array, present: NDArray[np.bool_]) -> pa.Array:
    """Put a column's items in the rows that are `present`, and nulls in the others."""
    return column if present.all() else column.take(pa.array(np.cumsum(present) - 1, mask=~present))


def _if_small(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.greater(pc.binary_length(text), MAX_JSON_BYTES), pa.scalar(None, pa.string()), text)
