"""Whether re-execution gives what the source has. Other formats keep no Python types, so those do not count."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from observerbench.datasets.foreign.episode import Step
from observerbench.schemas.errors import DivergedError
from observerbench.schemas.values import as_lists

_SAVED_PRECISIONS = ("float32", "float16")
_FLOAT32_NOISE = 1e-5  # about a hundred of its rounding errors


class Lossy(ABC):
    """A picture that the source compressed with loss."""

    @abstractmethod
    def pixels(self) -> Any: ...

    @abstractmethod
    def is_of(self, frame: Any) -> bool:
        """Return whether compressing `frame` would give this picture."""


def decoded(value: Any) -> Any:
    """Return the value with arrays in place of its compressed pictures."""
    if isinstance(value, dict):
        return {key: decoded(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(decoded, value))
    return value.pixels() if isinstance(value, Lossy) else value


def alike(stored: Any, replayed: Any) -> bool:
    """Return whether two values are equal whatever their types, apart from a picture's loss. NaN equals NaN."""
    if isinstance(stored, Lossy):
        return stored.is_of(replayed)
    if isinstance(stored, dict) and isinstance(replayed, tuple):  # as Minari keeps a tuple in an info
        return alike(tuple(stored.values()), replayed)
    if isinstance(stored, dict):
        same_keys = isinstance(replayed, Mapping) and stored.keys() == replayed.keys()
        return same_keys and all(alike(item, replayed[key]) for key, item in stored.items())
    if isinstance(stored, tuple | list):
        listed = isinstance(replayed, tuple | list) or np.ndim(replayed) > 0
        return listed and len(stored) == len(replayed) and all(map(alike, stored, replayed))
    try:
        one, other = np.asarray(stored), np.asarray(replayed)
    except ValueError:  # ragged
        return False
    if one.dtype == other.dtype:
        return np.array_equal(one, other, equal_nan=one.dtype.kind in "fc")
    # Python compares an integer with a float exactly, and NumPy does not.
    pairs = zip(as_lists(one.ravel()), as_lists(other.ravel()), strict=False)
    return one.shape == other.shape and all(a == b or (a != a and b != b) for a, b in pairs)


class RoundedError(DivergedError):
    """The source has what re-execution gives, but rounded to a float of less precision."""

    def __init__(self, step: int, name: str, precision: str) -> None:
        super().__init__(
            f"the source's values are those of re-execution rounded to {precision}, first in the {name} at "
            f"{_moment(step)}. To verify the episode, save it with the environment's own dtypes"
        )


class LenientComparer:
    """Raises `DivergedError` where a replay differs from a source's episode, which has `length` steps.

    The first difference that is only one of rounding is kept in `rounding`, and the replay goes on. `as_step` turns a
    simulator's result into a step like the source's, which it is given too.
    """

    def __init__(self, length: int, as_step: Callable[[Step, Any], Step]) -> None:
        self.rounding: RoundedError | None = None
        self._length, self._as_step = length, as_step
        self._step = -1

    def reset(self, stored: Step, result: Any) -> None:
        self._step = -1
        self.step(stored, result)

    def step(self, stored: Step, result: Any) -> None:
        try:
            _compare(self._step, stored, self._as_step(stored, result), last=self._step + 1 == self._length)
        except RoundedError as error:
            self.rounding = self.rounding or error
        self._step += 1


def _compare(step: int, stored: Step, made: Step, *, last: bool) -> None:
    """Raise `DivergedError` if the steps differ, and `RoundedError` if they do so only by rounding.

    Step -1 is the reset. The `last` may be marked truncated, whoever stopped the episode.
    """
    ends = ("terminated",) if last and stored.truncated else ("terminated", "truncated")
    rounding = None
    for name in ("reward", *ends, "observation"):
        found, expected = getattr(stored, name), getattr(made, name)
        if (name != "observation" and found == expected) or alike(found, expected):
            continue
        precision = next((each for each in _SAVED_PRECISIONS if alike(found, _rounded(expected, each))), None)
        if precision is None:
            raise diverged(step, _difference(name, found, expected) + _rounded_action(stored, found, expected))
        rounding = rounding or RoundedError(step, name, precision)
    if rounding is not None:
        raise rounding


def _rounded(value: Any, precision: str) -> Any:
    """Return the value with all its floats rounded to that dtype."""
    if isinstance(value, Mapping):
        return {key: _rounded(item, precision) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_rounded(item, precision) for item in value]
    if not _is_float(value):
        return value
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(precision)


def _difference(name: str, found: Any, expected: Any) -> str:
    if name == "observation":
        return "re-execution gives another observation than the source has"
    return f"the source has {name} {found}, and re-execution gives {expected}"


def _rounded_action(stored: Step, found: Any, expected: Any) -> str:
    """Return a sentence that names rounded actions as the likely cause, if the difference is that small."""
    if not all(map(_is_float, (stored.action, found, expected))) or np.shape(found) != np.shape(expected):
        return ""
    if not np.allclose(found, expected, rtol=_FLOAT32_NOISE, atol=_FLOAT32_NOISE):
        return ""
    gap = np.max(np.abs(np.subtract(found, expected)))
    return (
        f". They differ by only {gap:.1g}, as when actions are saved in another precision than the environment got "
        f"them in, such as rounded to float32. The source's are {np.asarray(stored.action).dtype}"
    )


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")


def _moment(step: int) -> str:
    return "the reset" if step < 0 else f"step {step}"


def diverged(step: int, fault: str) -> DivergedError:
    return DivergedError(f"at {_moment(step)}, {fault}")
