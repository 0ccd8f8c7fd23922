"""The policy that chooses at random, in any game."""

from collections.abc import Sized

import numpy as np


class Random:
    name = "random"

    def __init__(self, action_count: int) -> None:
        self._action_count = action_count
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)
        self._drawn: list[int] = []

    def resume(self, history: Sized) -> None:
        for _ in range(len(history)):
            self.act(None)

    def act(self, observation: object) -> int:
        if not self._drawn:  # one draw at a time would cost a percent of recording
            self._drawn = self._generator.integers(self._action_count, size=256).tolist()
        return self._drawn.pop()
