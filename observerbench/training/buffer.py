"""The shuffle buffer of `transition_batches`: columns of transitions, in which neighbours share their frames."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.episodes.stored import Values
from observerbench.schemas import trees
from observerbench.storage.scan import Integers

_LARGE_BYTES = 1024
_ARRAY_BYTES = 128  # of an array's header


@dataclass(frozen=True, slots=True)
class Buffered:
    """Transitions in any order.

    Each row of `history` has the positions in `frames` of a transition's earlier observations, of its own and of the
    next. `columns` has its `ages` in its episode, and the plain columns of a batch. Large frames are held as
    objects, so that they stay where they are as the buffer is rearranged.
    """

    frames: Values
    history: Integers
    actions: Values
    columns: dict[str, NDArray[Any]]

    @classmethod
    def of(cls, stretch: Transitions, reach: int) -> "Buffered":
        """Hold a stretch, with `reach` earlier frames for each step. Its episode's first stands for any before it."""
        offsets = np.maximum(np.arange(-reach, 2), -stretch.ages[:, None])
        used, history = _renumbered(stretch.before[:, None] + offsets)
        places, inverse = np.unique(stretch.places, return_inverse=True)
        ids = np.array([stretch.episodes[place].id for place in places], object)
        columns = {
            "rewards": stretch.rewards,
            "terminations": stretch.terminations,
            "truncations": stretch.truncations,
            "episode_ids": ids[inverse],
            "steps": stretch.steps,
            "ages": stretch.ages,
        }
        return cls(_held(stretch.frames.take(used)), history, stretch.actions, columns)

    @classmethod
    def join(cls, parts: Sequence["Buffered"]) -> "Buffered":
        firsts = np.cumsum([0, *(len(part.frames) for part in parts[:-1])])
        return cls(
            frames=Values.join([part.frames for part in parts]),
            history=np.concatenate([part.history + first for part, first in zip(parts, firsts, strict=True)]),
            actions=Values.join([part.actions for part in parts]),
            columns=trees.concatenate([part.columns for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.history)

    def weigh(self) -> int:
        """Return the bytes that it takes, in which an object that several frames share counts once."""
        arrays = [self.history, *self.columns.values()]
        objects = []
        for values in (self.frames, self.actions):
            arrays += trees.leaves(values.arrays)
            if values.layout is None:
                objects += values.tolist()
        return sum(array.nbytes for array in arrays) + _new_bytes(objects, set())

    def take(self, rows: NDArray[Any] | slice) -> "Buffered":
        """Return some of the transitions, with only the frames that those need."""
        used, history = _renumbered(self.history[rows])
        return Buffered(
            frames=self.frames.take(used),
            history=history,
            actions=self.actions.take(rows),
            columns=trees.take(self.columns, rows),
        )


def _renumbered(positions: Integers) -> tuple[Integers, Integers]:
    """Return the distinct positions in order, and the same array in terms of those."""
    used, inverse = np.unique(positions, return_inverse=True)
    return used, inverse.reshape(positions.shape)


def _held(frames: Values) -> Values:
    if frames.layout is None or frames.layout.numpy_dtype().itemsize < _LARGE_BYTES:
        return frames
    return Values.of([trees.map_leaves(_unshared, frame) for frame in frames.tolist()])


def _unshared(item: Any) -> Any:
    """Copy an array that is a view of many frames, all of which it would keep in memory."""
    return item.copy() if type(item) is np.ndarray else item


def _new_bytes(values: Iterable[Any], counted: set[int]) -> int:
    """Return the bytes of the objects in these values, apart from those that are `counted` already."""
    total = 0
    for value in values:
        if id(value) not in counted:
            counted.add(id(value))
            total += value.nbytes + _ARRAY_BYTES if type(value) is np.ndarray else sys.getsizeof(value)
            if isinstance(value, tuple | list | dict):
                total += _new_bytes(value.values() if isinstance(value, dict) else value, counted)
    return total
