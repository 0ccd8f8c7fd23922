"""A policy that aims where the ball will arrive, from the observation alone."""

from typing import Any

from observerbench.policies.baselines import NOOP, centre, move_for

_TOP, _BOTTOM, _PADDLE_X = 36.0, 192.0, 138


class Intercept:
    name = "intercept"

    def __init__(self, deadband: float = 8.0) -> None:
        self.deadband = deadband

    def act(self, observation: dict[str, Any]) -> int:
        player, _, ball = observation["objects"]
        if not (player["present"] and ball["present"]):
            return NOOP
        y = centre(ball["bbox"])
        if ball["velocity_valid"] and ball["velocity"][0] > 0:
            y += ball["velocity"][1] * max(0, _PADDLE_X - ball["bbox"][0]) / ball["velocity"][0]
            span = _BOTTOM - _TOP
            y = _TOP + span - abs((y - _TOP) % (2 * span) - span)
        return move_for(y - centre(player["bbox"]), self.deadband)
