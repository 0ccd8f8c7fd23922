"""`track-ball-center-v1`: the rule of the policy `track`, which also continues every branch."""

from collections.abc import Sequence

RULE_ID = "track-ball-center-v1"
DEADBAND = 2.0
NOOP, UP, DOWN = 0, 2, 3


def centre(box: Sequence[int]) -> float:
    return box[1] + box[3] / 2


def move_for(distance: float, deadband: float) -> int:
    """The action that takes the paddle `distance` pixels down."""
    return UP if distance < -deadband else DOWN if distance > deadband else NOOP


def tracking_action(player: Sequence[int] | None, ball: Sequence[int] | None, deadband: float = DEADBAND) -> int:
    if player is None or ball is None:
        return NOOP
    return move_for(centre(ball) - centre(player), deadband)
