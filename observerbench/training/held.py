"""Observations as a shuffle buffer holds them, and the bytes that they take there."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.replay.arrays.stacks import FrameStack
from observerbench.training.cache.layout import mapped

_ARRAY_BYTES = 220  # its header, and its count in a `Weight`


class Framed(NamedTuple):
    """An observation that is a stack, as the frames that it shares with its neighbours."""

    frames: tuple[NDArray[Any], ...]
    axis: int


def shared_frames(observations: Iterable[NDArray[Any]], stack: FrameStack) -> Iterator[Framed]:
    frames: deque[NDArray[Any]] = deque(maxlen=stack.size)
    for observation in observations:
        newest = stack.newest(observation)
        frames.extend([newest] if frames else stack.first(newest))
        yield Framed(tuple(frames), stack.axis)


def whole(observation: Any) -> Any:
    return np.concatenate(observation.frames, observation.axis) if type(observation) is Framed else observation


def unshared(value: Any) -> Any:
    """A stored array is a view of many steps, all of which it would keep in memory."""
    return mapped(lambda item: item.copy() if type(item) is np.ndarray else item, value)


class Weight:
    """The bytes of some values, in which an object that several of them share counts once."""

    def __init__(self) -> None:
        self.bytes = 0
        self._counts: dict[int, int] = {}

    def change(self, values: Iterable[Any], by: int) -> None:
        """Add them with 1, and take them away again with -1."""
        counts = self._counts
        for value in values:
            before = counts.pop(key := id(value), 0)
            if after := before + by:
                counts[key] = after
            if before and after:
                continue
            self.bytes += by * (value.nbytes + _ARRAY_BYTES if type(value) is np.ndarray else sys.getsizeof(value))
            if isinstance(value, tuple | list | dict):
                self.change(value.values() if isinstance(value, dict) else value, by)
