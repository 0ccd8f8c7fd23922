"""How far apart two actions of one space are."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from observerbench.recorder.policy import is_one_integer, parts_of
from observerbench.recorder.runs.extras import numeric_array
from observerbench.recorder.spaces import ARRAY_SPACES


class ActionPair(NamedTuple):
    """Two actions' numbers in the order of their space, and the distance between the actions.

    That is Euclidean. Each discrete component, and any part that is no number, counts as 0 if equal and else as 1.
    """

    asked: list[float]
    recorded: list[float]
    distance: float


def compare_actions(space: spaces.Space[Any], asked: Any, recorded: Any) -> ActionPair:
    """Compare an answer, which has the form of the space, with the recorded action."""
    ours: list[float] = []
    theirs: list[float] = []
    squares = 0.0
    for part, one, other in _leaves(space, asked, recorded):
        if not isinstance(part, ARRAY_SPACES):
            squares += not np.array_equal(np.asarray(one, object), np.asarray(other, object))
            continue
        a, b = _numbers(one), _numbers(other)
        squares += float(np.sum(np.square(a - b) if is_continuous(part) else a != b))
        ours += a.tolist()
        theirs += b.tolist()
    return ActionPair(ours, theirs, math.sqrt(squares))


def is_continuous(space: spaces.Space[Any]) -> bool:
    """Return whether any part of an action is in a box, other than one that stands for numbered actions."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(is_continuous(part) for _, part in parts_of(space))
    return isinstance(space, spaces.Box) and not is_one_integer(space)


def _leaves(space: spaces.Space[Any], asked: Any, recorded: Any) -> Iterator[tuple[spaces.Space[Any], Any, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in parts_of(space):
            yield from _leaves(part, asked[key], recorded[key])
    else:
        yield space, asked, recorded


def _numbers(action: Any) -> NDArray[np.float64]:
    return np.asarray(numeric_array(action), np.float64).ravel()
