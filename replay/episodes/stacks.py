"""Stacks of frames: made as the frames come, or gathered from an array that holds each frame once."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.replay.episodes.kind import Kind
from observerbench.schemas.environment import AgentView


class FrameStack(NamedTuple):
    """A stack of `size` frames along `axis`, oldest first. Before the first come `zeros`, or else its copies."""

    size: int
    axis: int = 0
    zeros: bool = False

    def newest(self, observation: NDArray[Any]) -> NDArray[Any]:
        """Return a copy of the last frame, so that the rest of the stack can be freed."""
        length = observation.shape[self.axis]
        return observation[(*[slice(None)] * self.axis, slice(length - length // self.size, None))].copy()

    def joined(self, frames: NDArray[Any], leading: int) -> NDArray[Any]:
        """Return the stacks in an array that has so many `leading` axes, and then one for the frames of each."""
        axis = leading + self.axis
        moved = np.moveaxis(frames, leading, axis) if self.axis else frames
        return moved.reshape(*moved.shape[:axis], self.size * moved.shape[axis + 1], *moved.shape[axis + 2 :])


class RecentFrames:
    """The last frames of a running episode, which make up its current stack."""

    def __init__(self, stack: FrameStack) -> None:
        self._stack = stack
        self._frames: deque[Any] = deque(maxlen=stack.size)

    def push(self, frame: Any, *, first: bool = False) -> Sequence[Any]:
        """Add a frame, which may be the `first` of an episode, and return the frames of the stack, oldest first."""
        if first or not self._frames:
            self._frames.extend([np.zeros_like(frame) if self._stack.zeros else frame] * self._stack.size)
        self._frames.append(frame)
        return self._frames


class StackOffsets:
    """Where the frames of nested stacks lie, counted from the newest. The outermost stack comes first.

    That depends on an observation's *age*, which is the number of steps that came before it in its episode.
    """

    def __init__(self, stacks: Sequence[FrameStack]) -> None:
        self.reach = sum(stack.size - 1 for stack in stacks)
        """How many earlier frames an observation can need."""
        ages = places = np.arange(self.reach + 1)
        blank = np.zeros(len(ages), bool)
        for stack in stacks:
            places = places[..., None] + np.arange(1 - stack.size, 1)
            blank = blank[..., None] | (stack.zeros & (places < 0))
            places = places.clip(0)
        self._spread = (..., *[None] * len(stacks))
        self._offsets = places - ages[self._spread]
        self._blank = blank if blank.any() else None

    def places(self, newest: NDArray[np.intp], ages: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the places of each observation's frames, with an axis added for each stack."""
        places: NDArray[np.intp] = self._offsets.take(ages, 0, mode="clip")
        places += newest[self._spread]
        return places

    def blank(self, ages: NDArray[np.intp]) -> NDArray[np.bool_] | None:
        """Return which of those frames are zeros instead, or None if none ever is."""
        return None if self._blank is None else self._blank.take(ages, 0, mode="clip")


def pool_stack(kind: Kind) -> FrameStack:
    """Return the stack that an observation is, if its log has only the newest frame, and else a stack of one."""
    return FrameStack(1 if kind.vector is None else kind.vector.stack)


def stack_of(view: AgentView, shape: Sequence[int]) -> FrameStack | None:
    """Return the view's stack, if it stacks once and after that only moves axes. Its observations have `shape`."""
    stack = None
    for name, settings in (*view.stages, *view.vector_stages):
        if stack is not None:
            if name != "transpose":
                return None
            stack = stack._replace(axis=(stack.axis + 1) % 3)
        elif name in ("stack", "concatenate"):
            axis = settings.get("axis", 0) % len(shape)
            stack = FrameStack(size=settings["size"], axis=axis, zeros=settings.get("padding") != "reset")
    return stack
