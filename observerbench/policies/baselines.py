"""The two simplest policies: follow the ball, and choose at random."""

from collections.abc import Sized
from typing import Any

import numpy as np

NOOP, UP, DOWN = 0, 2, 3


def centre(box: list[int]) -> float:
    return box[1] + box[3] / 2


def move_for(distance: float, deadband: float) -> int:
    """The action that takes the paddle `distance` pixels down."""
    return UP if distance < -deadband else DOWN if distance > deadband else NOOP


class Track:
    """Keeps the paddle's centre at the ball's. At the default deadband it is `track-ball-center-v1`."""

    name = "track"

    def __init__(self, deadband: float = 2.0) -> None:
        self.deadband = deadband

    def act(self, observation: dict[str, Any]) -> int:
        player, _, ball = observation["objects"]
        if not (player["present"] and ball["present"]):
            return NOOP
        return move_for(centre(ball["bbox"]) - centre(player["bbox"]), self.deadband)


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
