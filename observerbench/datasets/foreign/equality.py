"""Whether re-execution gives what the source has. Other formats keep no Python types, so those do not count."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from observerbench.datasets.foreign.episode import Step
from observerbench.schemas.errors import DivergedError
from observerbench.schemas.values import as_lists


class Lossy(ABC):
    """A picture that the source compressed with loss."""

    @abstractmethod
    def pixels(self) -> Any: ...

    @abstractmethod
    def is_of(self, frame: Any) -> bool:
        """Whether compressing `frame` would give it."""


def decoded(value: Any) -> Any:
    """The value with arrays in place of its compressed pictures."""
    if isinstance(value, dict):
        return {key: decoded(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(decoded, value))
    return value.pixels() if isinstance(value, Lossy) else value


def alike(stored: Any, replayed: Any) -> bool:
    """Exact in value, apart from a picture's loss. NaN equals NaN."""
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


def compare(step: int, stored: Step, made: Step, *, last: bool) -> None:
    """Step -1 is the reset. The `last` may be marked truncated, whoever stopped the episode."""
    for name in ("reward", "terminated") if last and stored.truncated else ("reward", "terminated", "truncated"):
        if (found := getattr(stored, name)) != (expected := getattr(made, name)) and not alike(found, expected):
            raise diverged(step, f"the source has {name} {found}, and re-execution gives {expected}")
    if not alike(stored.observation, made.observation):
        raise diverged(step, "re-execution gives another observation than the source has")


def diverged(step: int, fault: str) -> DivergedError:
    return DivergedError(f"at {'the reset' if step < 0 else f'step {step}'}, {fault}")
