"""Values logged for a step, on their way into `extras`."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.packing import take_rows
from observerbench.recorder.runs.provenance import checked_name
from observerbench.recorder.steps import EnvIndex, ExtraColumn
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.batches import ExtraValue
from observerbench.schemas.values import marker, storable, type_name

MAX_EXTRA_ITEMS = 2**20
MAX_EXTRA_CHARACTERS = 15 * 2**20  # four bytes each still fit in a record
_EXACT_INTEGERS = 2**53


Extras = dict[str, ExtraColumn]
"""The values logged for one step of some copies, by name."""


def extra_value(name: str, given: Any) -> ExtraValue:
    """Return the stored form of a logged value.

    Numbers, and arrays or even lists of them, stay numbers. Text stays text, and anything else becomes JSON.
    """
    checked_name("extra", name)
    if isinstance(given, str):
        return ExtraValue(text=_short_enough(name, str(storable(given, lambda place, kind: None))))
    array = numeric_array(given)
    if array is None:
        return ExtraValue(text=_short_enough(name, _json(name, given)), dtype="json")
    if array.size > MAX_EXTRA_ITEMS:
        raise InputError(f"The extra {name} has {array.size:,} numbers, over the limit of {MAX_EXTRA_ITEMS:,}.")
    return _numeric_value(array)


def _numeric_value(array: NDArray[Any]) -> ExtraValue:
    numbers = array.astype(np.float64).ravel().tolist()
    if array.ndim == 0:
        return ExtraValue(number=numbers[0], dtype=array.dtype.name)
    return ExtraValue(numbers=numbers, dtype=array.dtype.name, shape=array.shape)


def extra_or_marker(name: str, given: Any, say: Callable[[str], None]) -> ExtraValue:
    """Return what `extra_value` does, and for a value that it refuses a marker, of which `say` is told."""
    checked_name("extra", name)
    try:
        return extra_value(name, given)
    except InputError:
        say(f"The extra {name} has no stored form, or is over the limit of its size. A marker is logged in its place.")
        return ExtraValue(text=marker(type_name(given)))


def extra_column(name: str, batch: Any, say: Callable[[str], None]) -> ExtraColumn:
    """Return a copy of a value that has an item for each copy. Numbers stay one array."""
    checked_name("extra", name)
    array = numeric_array(batch)
    if array is not None and array[:1].size <= MAX_EXTRA_ITEMS:
        return array.copy()
    return [extra_or_marker(name, item, say) for item in (batch if array is None else array)]


def as_one_row(values: Mapping[str, ExtraValue]) -> Extras:
    """Return one environment's values as the extras of a batch of one."""
    return {name: [value] for name, value in values.items()}


def extra_items(column: ExtraColumn) -> list[ExtraValue | None]:
    """Return each row of a column as a value of its own."""
    return column if isinstance(column, list) else [_numeric_value(np.asarray(row)) for row in column]


def extras_of_rows(extras: Mapping[str, ExtraColumn], copies: EnvIndex) -> Extras:
    """Return the extras of a call in which only these copies took part. Values for all copies lose the other items."""
    return {name: one if len(one) == len(copies) else take_rows(one, copies) for name, one in extras.items()}


def length_of(value: Any) -> int | None:
    """Return the number of a logged value's items, or None if it is one value."""
    if isinstance(value, list | tuple):
        return len(value)
    shape = getattr(value, "shape", None)
    return int(shape[0]) if shape else None


def numeric_array(value: Any) -> NDArray[Any] | None:
    """Return the value as an array, or None unless a column of doubles holds it exactly."""
    if isinstance(value, list | tuple) and any(isinstance(item, list | tuple) for item in value):
        value = storable(value, lambda place, kind: None)  # NumPy would follow a list that holds itself without end
    try:
        array = np.asarray([as_numpy(item) for item in value] if isinstance(value, list | tuple) else as_numpy(value))
    except (ValueError, TypeError, RuntimeError):
        return None
    if array.dtype.kind in "iu" and array.size and max(-int(array.min()), int(array.max())) > _EXACT_INTEGERS:
        return None
    return array if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8 else None


def _short_enough(name: str, text: str) -> str:
    if len(text) > MAX_EXTRA_CHARACTERS:
        raise InputError(f"The extra {name} has {len(text):,} characters, over the limit of {MAX_EXTRA_CHARACTERS:,}.")
    return text


def _json(name: str, value: Any) -> str:
    def refuse(place: str, kind: str) -> None:
        raise InputError(
            f"Cannot log {place}: it is a {kind}. Use numbers, text, arrays, and lists or dictionaries of those."
        )

    plain = storable(value, refuse, name)
    try:
        return msgspec.json.encode(plain, enc_hook=_listed).decode()
    except TypeError as error:
        raise InputError(f"Cannot log {name} as JSON: {error}.") from None


def _listed(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or isinstance(listed := value.tolist(), np.generic):
        raise TypeError(f"it has no form for a {type(value).__name__}")
    return listed
