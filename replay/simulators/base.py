"""The protocol of a simulator."""

from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]
"""Height × width × RGB."""

FPS = 60

Result_co = TypeVar("Result_co", covariant=True)


class Simulator(Protocol[Result_co]):
    """Something that plays episodes: the console, a Gymnasium environment, or a vector environment as a whole.

    Each simulator has its own types for a start, for a step's inputs and for a saved state. It reads no log and
    compares nothing. `replay/loop.py` feeds it, and passes its results to a comparer that knows their type.
    """

    def reset(self, start: Any, /) -> Any:
        """Begin an episode as `start` says, and return what it begins with."""

    def step(self, inputs: Any, /) -> Result_co:
        """Take one step, and return what followed."""

    def render(self) -> Any:
        """Return the picture of where it stands, or None if it draws none."""

    def save(self) -> Any:
        """Return a state that `restore` comes back to exactly, or None if only a replay can reach this step again."""

    def restore(self, state: Any, /) -> None:
        """Go to a saved state."""
