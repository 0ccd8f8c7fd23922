"""Reading the numbers that users' components return."""

import math
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.schemas.errors import InputError


def as_array(value: Any) -> NDArray[np.float64] | None:
    """Return a real number or an array of them as floats, and None for anything else, such as text or booleans."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array.astype(np.float64) if array.dtype.kind in "iuf" else None


def as_scalar(value: Any) -> float | None:
    """Return the value as a float, or None if it is not one real number."""
    if isinstance(value, float):
        return float(value)
    array = as_array(value)
    return None if array is None or array.ndim else float(array)


def finite_scalar(value: Any, what: str, component: Any, step: int) -> float:
    number = as_scalar(value)
    if number is None or not math.isfinite(number):
        raise bad_answer(value, what, component, step, "one finite number")
    return number


def finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None


def bad_answer(value: Any, what: str, component: Any, step: int, expected: str) -> InputError:
    array = as_array(value)
    found = reprlib.repr(value if array is None else array.tolist())
    shape = f" of shape {array.shape}" if array is not None and array.ndim else ""
    return InputError(f"The {what} from {component.name!r} at step {step} must be {expected}, found {found}{shape}.")
