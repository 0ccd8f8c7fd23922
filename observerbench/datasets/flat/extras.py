"""The logged extras as one column: a struct with a field for each name, null where a step has none."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.datasets.columns import nested_lists
from observerbench.datasets.features import array_field
from observerbench.replay.episodes.extras import NUMBER_TYPES, ExtraForm, LoggedValues, extra_forms
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.errors import DamagedError

_TEXT_BYTES = 1024
_JSON = ExtraForm("json")


class ExtrasColumn:
    """Builds the column of extras. Each name has one type in the file, so all values are looked at first."""

    def __init__(self, indexes: Sequence[EpisodeIndex]) -> None:
        self._found: dict[str, set[ExtraForm]] = {}
        for name, form in extra_forms(indexes):
            self._found.setdefault(name, set()).add(form)
        self.forms = {name: _common_form(name, self._found[name]) for name in sorted(self._found)}

    @property
    def step_bytes(self) -> int:
        return sum(8 * math.prod(form.shape) if form.is_numeric else _TEXT_BYTES for form in self.forms.values())

    def notes(self) -> Iterator[str]:
        for name, form in self.forms.items():
            if form == _JSON and len(self._found[name]) > 1:
                yield f"The extra {name} is written as JSON text, as its values have no one type and shape."

    def column(self, logged: dict[str, list[LoggedValues]], steps: int) -> pa.Array:
        """Return the column of so many steps, which have these values."""
        fields, columns = [], []
        for name, form in self.forms.items():
            of_name = logged.get(name, [])
            positions = np.concatenate([np.empty(0, np.int64), *(values.positions for values in of_name)])
            rows = np.full(steps, -1)
            rows[positions] = np.arange(len(positions))
            columns.append(_values(of_name, form).take(pa.array(rows, mask=rows < 0)))
            fields.append(array_field(name, columns[-1].type, form.shape))
        return pa.StructArray.from_arrays(columns, fields=fields)


def _common_form(name: str, forms: set[ExtraForm]) -> ExtraForm:
    """Return the form that holds them all. For numbers that is at most the double that they are stored as."""
    dtypes, shapes = {form.dtype for form in forms}, {form.shape for form in forms}
    if not all(form.is_numeric for form in forms) or len(shapes) > 1:
        return ExtraForm(None) if dtypes == {None} else _JSON
    if not dtypes <= NUMBER_TYPES:
        raise DamagedError(f"The extra {name} is damaged: its type is not one of numbers.")
    return ExtraForm(np.result_type(*dtypes).name, shapes.pop())


def _values(logged: list[LoggedValues], form: ExtraForm) -> pa.Array:
    if form.is_numeric:
        arrays: list[NDArray[Any]] = [np.empty((0, *form.shape), form.dtype), *(values.array for values in logged)]
        return nested_lists(np.concatenate(arrays, dtype=form.dtype))
    return pa.array([text for values in logged for text in _texts(values, form)], pa.string())


def _texts(values: LoggedValues, form: ExtraForm) -> list[str]:
    if values.form == form:
        texts: list[str] = values.rows["text"].to_pylist()
        return texts
    return [json.dumps(value) for value in values.array.tolist()]
