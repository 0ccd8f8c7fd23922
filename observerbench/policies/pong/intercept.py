"""A policy that aims where the ball will arrive, from the observation alone.

The constants were fitted and tuned on the training seeds 0 to 5 and 10 to 15, at hold 4 and sticky 0.25.
"""

from typing import Any

from observerbench.recorder.games.pong import DOWN, UP, centre, move_for

CONTACT_X = 138
"""The ball's x when it touches the paddle."""

_TOP, _BOTTOM = 33.0, 194.0  # where the ball's centre turns
_FIELD_TOP, _HALF_PADDLE = 34, 7.5
# The paddle coasts: so many pixels more after a move was asked for, and so many frames of its last velocity.
_COAST_PIXELS = {UP: -10.0, DOWN: 10.0}
_COAST_FRAMES = 1.2
# A centred paddle makes long rallies. One that leads the ball by this much sends it back steeply, and scores.
_LEAD_PIXELS = 8.0


class Intercept:
    name = "intercept"

    def __init__(self, deadband: float = 5.0) -> None:
        self.deadband = deadband
        self.config = {"deadband": deadband}

    def act(self, observation: dict[str, Any]) -> int:
        return move_for(-intercept_gap(observation), self.deadband)


def intercept_gap(observation: dict[str, Any]) -> float:
    """Return where the paddle's centre will come to rest minus where it should be, or 0 without paddle or ball."""
    player, _, ball = observation["objects"]
    if not (player["present"] and ball["present"]):
        return 0.0
    approaching = ball["velocity_valid"] and ball["velocity"][0] > 0
    # A paddle that waited in the middle could meet the same ball for ever, without moving.
    aim = _aim(ball, observation["history"]) if approaching else centre(ball["bbox"])
    return _resting_centre(player, observation["control"]["last_requested_action_id"]) - aim


def _resting_centre(player: dict[str, Any], last_action: int) -> float:
    _, y, _, height = player["bbox"]
    middle = y + height - _HALF_PADDLE if y <= _FIELD_TOP else y + _HALF_PADDLE  # the walls clip the box
    speed = player["velocity"][1] if player["velocity_valid"] else 0.0
    return float(middle + _COAST_PIXELS.get(last_action, 0.0) + _COAST_FRAMES * speed)


def _aim(ball: dict[str, Any], history: list[dict[str, Any]]) -> float:
    speed = _vertical_speed(ball, history)
    frames = max(0, CONTACT_X - ball["bbox"][0]) / ball["velocity"][0]
    bounces, along = divmod(centre(ball["bbox"]) + speed * frames - _TOP, _BOTTOM - _TOP)
    lead = _LEAD_PIXELS * ((speed > 0) - (speed < 0))
    return float(_BOTTOM - along - lead if bounces % 2 else _TOP + along + lead)


def _vertical_speed(ball: dict[str, Any], history: list[dict[str, Any]]) -> float:
    """Return the ball's vertical speed now.

    The observed velocity is an average, which misleads across a bounce. The one before, reversed, is used then.
    """
    if len(history) > 2 and (old := history[-3]["boxes"]["ball"]):
        last, age = history[-2]["boxes"]["ball"], -history[-2]["offset_raw_frames"]
        speed = (last[1] - old[1]) / (-history[-3]["offset_raw_frames"] - age)
        if not _TOP <= centre(last) + speed * age <= _BOTTOM:
            return float(-speed)
    return float(ball["velocity"][1])
