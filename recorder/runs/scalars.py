"""Turning what a learner logs into the numbers and steps that are stored."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from observerbench.recorder.runs.describe import class_name
from observerbench.recorder.runs.provenance import checked_name
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError

_MAX_STEP = 2**62  # a run that starts there can still count on in 64 bits


def scalar_values(metrics: Mapping[str, Any], say: Callable[[str], None]) -> dict[str, float]:
    """Return each value as a float. One that is no number must not end the training, so `say` is told instead."""
    if not isinstance(metrics, Mapping):
        raise InputError(f"log_metrics takes a mapping of names to numbers, found a {class_name(metrics)}.")
    values = {}
    for given_name, given in metrics.items():
        name, number = checked_name("scalar", given_name), _one_number(given)
        if number is None:
            say(f"The scalar {name} is left out wherever it is not one real number. It was a {class_name(given)}.")
        else:
            values[name] = number
    return values


def checked_step(step: Any) -> int:
    """Return a global step as an integer. It may be given as an array of one item, or as a float such as `1e6`."""
    number = step if type(step) is int else _only_item(step)
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if type(number) is not int or not 0 <= number <= _MAX_STEP:
        found = repr(number) if isinstance(number, float | str) else f"a {class_name(step)}"
        if type(number) is int:
            found = "a negative one" if number < 0 else "a greater one"
        raise InputError(f"The step must be a whole number from 0 to 2**62, found {found}.")
    return number


def _one_number(given: Any) -> float | None:
    if type(given) is float:
        return given
    if not isinstance(number := _only_item(given), Real):
        return None
    try:
        return float(number)
    except OverflowError:
        return None


def _only_item(given: Any) -> Any:
    """Return the item of a NumPy, torch or JAX array that has just one, and anything else as it is."""
    value = as_numpy(given)
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value
