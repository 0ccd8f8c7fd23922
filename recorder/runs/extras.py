"""Values logged for a step, on their way into `extras`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.runs.provenance import checked_name
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.values import storable

MAX_EXTRA_ITEMS = 2**20
_EXACT_INTEGERS = 2**53


class ExtraValue(NamedTuple):
    """The value fields of an `Extra`."""

    number: float | None = None
    numbers: list[float] | None = None
    text: str | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


def extra_value(name: str, given: Any) -> ExtraValue:
    """Numbers, and arrays or even lists of them, stay numbers. Text stays text, and anything else becomes JSON."""
    checked_name("extra", name)
    if isinstance(given, str):
        return ExtraValue(text=storable(given, lambda place, kind: None))
    array = numeric_array(given)
    if array is None:
        return ExtraValue(text=_json(name, given), dtype="json")
    if array.size > MAX_EXTRA_ITEMS:
        raise InputError(f"The extra {name} has {array.size:,} numbers, over the limit of {MAX_EXTRA_ITEMS:,}.")
    numbers = array.astype(np.float64).ravel().tolist()
    if array.ndim == 0:
        return ExtraValue(number=numbers[0], dtype=array.dtype.name)
    return ExtraValue(numbers=numbers, dtype=array.dtype.name, shape=array.shape)


def extra_values(name: str, batch: Any) -> list[ExtraValue]:
    """One for each item of a batch."""
    array = numeric_array(batch)
    if array is None or array.ndim != 1:
        return [extra_value(name, item) for item in (batch if array is None else array)]
    dtype = array.dtype.name
    checked_name("extra", name)
    return [ExtraValue(number, dtype=dtype) for number in array.astype(np.float64).tolist()]


def extra_events(episode_id: str, step: int, values: Mapping[str, ExtraValue]) -> list[Event]:
    return [Extra(episode_id, step, name, *value) for name, value in values.items()]


def numeric_array(value: Any) -> NDArray[Any] | None:
    """None unless a column of doubles holds it exactly."""
    try:
        array = np.asarray([as_numpy(item) for item in value] if isinstance(value, list | tuple) else as_numpy(value))
    except (ValueError, TypeError, RuntimeError):
        return None
    if array.dtype.kind in "iu" and array.size and max(-int(array.min()), int(array.max())) > _EXACT_INTEGERS:
        return None
    return array if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8 else None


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
