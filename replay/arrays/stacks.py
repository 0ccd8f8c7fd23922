"""The stack of frames that an agent's own observation is, so that each frame need be kept only once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.schemas.environment import AgentView


class FrameStack(NamedTuple):
    """`size` frames end to end along `axis`, oldest first. Before the first come `zeros`, or else its copies."""

    size: int
    axis: int = 0
    zeros: bool = False

    def newest(self, observation: NDArray[Any]) -> NDArray[Any]:
        """A copy, so that the rest of the stack can be freed."""
        length = observation.shape[self.axis]
        return observation[(*[slice(None)] * self.axis, slice(length - length // self.size, None))].copy()

    def first(self, frame: NDArray[Any]) -> list[NDArray[Any]]:
        """The frames of an episode's first observation."""
        return [np.zeros_like(frame) if self.zeros else frame] * (self.size - 1) + [frame]

    def joined(self, frames: NDArray[Any], leading: int) -> NDArray[Any]:
        """The observations of an array that has so many `leading` axes, and then one for the frames of each."""
        axis = leading + self.axis
        moved = np.moveaxis(frames, leading, axis) if self.axis else frames
        return moved.reshape(*moved.shape[:axis], self.size * moved.shape[axis + 1], *moved.shape[axis + 2 :])


def stack_of(view: AgentView, shape: Sequence[int]) -> FrameStack | None:
    """None unless the view stacks once, and after that only moves axes. `shape` is that of its observations."""
    stack = None
    for name, settings in (*view.stages, *view.vector_stages):
        if stack is not None:
            if name != "transpose":
                return None
            stack = stack._replace(axis=(stack.axis + 1) % 3)
        elif name in ("stack", "concatenate"):
            stack = FrameStack(
                settings["size"], settings.get("axis", 0) % len(shape), settings.get("padding") != "reset"
            )
    return stack
