"""The logged extras as one column: a struct with a field for each name, null where a step has none."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.datasets.batches import Batch
from observerbench.datasets.bulk import scattered
from observerbench.datasets.columns import nested_lists
from observerbench.datasets.features import array_field
from observerbench.datasets.flat.piece import Piece
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.tables.arrow import schema_of

_VALUES = ("name", "number", "numbers", "text", "dtype", "shape")
_TEXT_BYTES = 1024
_NUMBERS = {np.dtype(code).name for code in "?bhilBHILefd"}
_NO_ROWS = schema_of(Extra).empty_table()


class _Form(NamedTuple):
    """`dtype` is NumPy's name, `json`, or None for text."""

    dtype: str | None
    shape: tuple[int, ...] = ()


_JSON = _Form("json")


class Extras:
    """Each name has one type in the file, so all of them are looked at first."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._found: dict[str, set[_Form]] = {}
        for batch in batches:
            for group, places, _ in scattered(batch.log, "extras", batch.ids, ["episode_id", "name", "dtype", "shape"]):
                for name, form in _distinct(group.take(places)):
                    self._found.setdefault(name, set()).add(form)
        self._forms = {name: _common(name, self._found[name]) for name in sorted(self._found)}

    @property
    def step_bytes(self) -> int:
        return sum(8 * math.prod(shape) if _numeric(dtype) else _TEXT_BYTES for dtype, shape in self._forms.values())

    def notes(self) -> Iterator[str]:
        for name, form in self._forms.items():
            if form == _JSON and len(self._found[name]) > 1:
                yield f"The extra {name} is written as JSON text, as its values have no one type and shape."

    def columns(self, piece: Piece) -> dict[str, pa.Array]:
        if not self._forms:
            return {}
        rows = piece.rows("extras", _VALUES) or _NO_ROWS
        fields, columns = [], []
        for name, form in self._forms.items():
            own = rows.filter(pc.equal(rows["name"], name))
            columns.append(_values(name, own, form).take(piece.places_in(own)))
            fields.append(array_field(name, columns[-1].type, form.shape))
        return {"extras": pa.StructArray.from_arrays(columns, fields=fields)}


def _distinct(rows: pa.Table) -> Iterator[tuple[str, _Form]]:
    shapes = pc.binary_join(rows["shape"].cast(pa.list_(pa.string())), ",")
    keys = pc.binary_join_element_wise(rows["name"], rows["dtype"], shapes, " ", null_handling="replace")
    for row in rows.take(pc.index_in(keys.unique(), keys)).to_pylist():
        yield row["name"], _Form(row["dtype"], tuple(row["shape"] or ()))


def _numeric(dtype: str | None) -> bool:
    return dtype not in (None, "json")


def _common(name: str, forms: set[_Form]) -> _Form:
    """Numbers of several types get the one that holds them all, which at most is the double that they are stored as."""
    dtypes, shapes = {form.dtype for form in forms}, {form.shape for form in forms}
    if not all(map(_numeric, dtypes)) or len(shapes) > 1:
        return _Form(None) if dtypes == {None} else _JSON
    if not dtypes <= _NUMBERS:
        raise DamagedError(f"The extra {name} is damaged: its type is not one of numbers.")
    return _Form(np.result_type(*dtypes).name, shapes.pop())


def _values(name: str, rows: pa.Table, form: _Form) -> pa.Array:
    try:
        if form == _JSON:
            return pa.array(map(_as_json, rows.to_pylist()), pa.string())
        if form.dtype is None:
            return rows["text"].combine_chunks()
        numbers = pc.list_flatten(rows["numbers"]) if form.shape else rows["number"]
        return nested_lists(numbers.to_numpy().astype(form.dtype).reshape(len(rows), *form.shape))
    except (ValueError, TypeError) as error:
        raise DamagedError(f"The extra {name} is damaged: {error}.") from None


def _as_json(row: dict[str, Any]) -> str:
    if row["text"] is not None:
        return str(row["text"]) if row["dtype"] == "json" else json.dumps(row["text"])
    numbers = np.array(row["number"] if row["numbers"] is None else row["numbers"])
    return json.dumps(numbers.astype(row["dtype"]).reshape(row["shape"] or ()).tolist())
