"""ALE's sticky actions, drawn outside it bit for bit.

ALE neither reports the action that it executed nor saves it in its state. Drawing here is what
puts executed actions in the log and makes a restore exact.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from observerbench.schemas.atari import Draws

_BLOCK_FRAMES = 4096


def ale_seed(seed: int) -> int:
    """Return the word that Gymnasium's `reset(seed=...)` gives to ALE."""
    return int(np.random.SeedSequence(seed).generate_state(2)[1])


def generator_of(draws: Draws) -> np.random.RandomState:
    """Return the stream's MT19937, at its frame 0."""
    generator = np.random.RandomState(draws.seed or 0)
    if draws.state is not None:
        words = np.frombuffer(draws.state, "<u4")
        generator.set_state(("MT19937", words[:624], min(int(words[624]), 624), 0, 0.0))
    return generator


class Sticky:
    """Turns requested actions into executed ones."""

    def __init__(self, probability: float, draws: Draws, previous: int) -> None:
        self.previous = previous
        self._source = replace(draws, frames=0)
        self._frame = draws.frames
        self._probability = probability
        self._takes_over = b""

    @property
    def draws(self) -> Draws:
        return replace(self._source, frames=self._frame)

    def take(self, action: int, frames: int) -> list[int]:
        """Return the actions that the next `frames` frames execute."""
        start = self._frame
        self._frame = end = start + frames
        if action == (previous := self.previous):
            return [action] * frames
        if len(self._takes_over) < end:
            blocks = 1 << (end // _BLOCK_FRAMES).bit_length()
            self._takes_over = _takes_over(self._source, self._probability, blocks)
        first = self._takes_over.find(1, start, end)
        if first < 0:
            return [previous] * frames
        self.previous = action
        return [previous] * (first - start) + [action] * (end - first)

    def take_each(self, actions: Sequence[int]) -> list[int]:
        """Return the actions that the next frames execute, given a request for each."""
        return [executed for action in actions for executed in self.take(action, 1)]

    def give_back(self, executed: list[int], played: int) -> None:
        """Undo the draws of the frames just taken that did not run, and cut the list to those that did."""
        self._frame -= len(executed) - played
        del executed[played:]
        self.previous = executed[-1]


@lru_cache(maxsize=64)
def _takes_over(draws: Draws, probability: float, blocks: int) -> bytes:
    """Return whether a new action takes over at each frame. It is cached, as every restore needs it again."""
    generator, threshold = generator_of(draws), float(np.float32(probability)) * 2**32
    # Each frame uses two words, and the second is the other player's.
    words = (generator.randint(0, 2**32, 2 * _BLOCK_FRAMES, dtype=np.uint32)[::2] for _ in range(blocks))
    return b"".join((block.astype(np.float64) >= threshold).tobytes() for block in words)


def advanced(draws: Draws) -> Draws:
    """Return the same place in the stream, as frame 0 of a generator that stands there."""
    generator = generator_of(draws)
    for done in range(0, draws.frames, _BLOCK_FRAMES):
        generator.randint(0, 2**32, 2 * min(_BLOCK_FRAMES, draws.frames - done), dtype=np.uint32)
    state: Any = generator.get_state()
    return Draws(state=np.array([*state[1], state[2]], "<u4").tobytes())
