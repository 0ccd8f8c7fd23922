"""The two simplest policies: follow the ball, and choose at random."""

from collections.abc import Sized
from typing import Any

import numpy as np

from observerbench.recorder.atari.tracking import DEADBAND, tracking_action


class Track:
    """Keeps the paddle's centre at the ball's. At the default deadband it is `track-ball-center-v1`."""

    name = "track"

    def __init__(self, deadband: float = DEADBAND) -> None:
        self.deadband = deadband

    def act(self, observation: dict[str, Any]) -> int:
        player, _, ball = observation["objects"]
        return tracking_action(player["bbox"], ball["bbox"], self.deadband)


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
