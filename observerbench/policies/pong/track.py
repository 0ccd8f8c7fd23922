"""The simplest policy that plays Pong: follow the ball."""

from typing import Any

from observerbench.recorder.games.pong import DEADBAND, tracking_action


class Track:
    """Keeps the paddle's centre at the ball's. At the default deadband it follows `track-ball-center-v1`."""

    name = "track"

    def __init__(self, deadband: float = DEADBAND) -> None:
        self.deadband = deadband
        self.config = {"deadband": deadband}

    def act(self, observation: dict[str, Any]) -> int:
        player, _, ball = observation["objects"]
        return tracking_action(player["bbox"], ball["bbox"], self.deadband)
