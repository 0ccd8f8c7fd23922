"""Scoring a recorded episode against where the ball really arrived.

The episode is replayed, because the ball arrives between two decisions. Everything here is read from RAM,
whatever the observer saw.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from observerbench.policies.pong.intercept import CONTACT_X
from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.pong import NOOP, centre, player_centre, ram_boxes
from observerbench.replay.atari.seek import RecordedInputs
from observerbench.schemas.observation import Box


@dataclass(frozen=True)
class Hindsight:
    """An episode's metrics, and its `truths`: by step, the paddle's centre minus the ball's when it next arrived."""

    metrics: dict[str, float]
    truths: dict[int, float]

    def error_of(self, estimates: Sequence[float]) -> float:
        errors = [abs(estimates[step] - truth) for step, truth in self.truths.items()]
        return sum(errors) / len(errors) if errors else math.nan


def hindsight(inputs: RecordedInputs, console: Console) -> Hindsight:
    """Replay an episode on a `console` that stands at its start, and return its metrics and truths."""
    rams = [console.ram]  # before each raw frame, and after the last
    decided_at, reward, moves, lost = [], 0.0, 0, 0
    for step in inputs.play(console, on_frame=lambda _: rams.append(console.ram)):
        decided_at.append(step.raw_frame)
        reward += step.reward
        moves += step.requested_action != NOOP
        lost += step.events.count("point_lost")
    boxes = [ram_boxes(ram) for ram in rams]
    balls = [ball for _, _, ball in boxes]
    arrivals, returned = _arrivals(balls), _count_returns(balls)
    truths = {
        step: player_centre(rams[frame]) - arrivals[frame]
        for step, frame in enumerate(decided_at)
        if frame in arrivals and boxes[frame][0]
    }
    metrics = {
        "return": reward,
        "returned_share": returned / (returned + lost) if returned + lost else math.nan,
        "movement_effort": moves / len(decided_at) if decided_at else math.nan,
    }
    return Hindsight(metrics, truths)


def _arrivals(balls: list[Box | None]) -> dict[int, float]:
    """Map each frame at which the ball is on its way to the paddle to the ball's centre when it got there."""
    found: dict[int, float] = {}
    for frame in reversed(range(len(balls) - 1)):
        ball, after = balls[frame], balls[frame + 1]
        if ball and after and ball[0] <= after[0] and ball[0] < CONTACT_X:
            if after[0] >= CONTACT_X:
                found[frame] = centre([*after])
            elif frame + 1 in found:
                found[frame] = found[frame + 1]
    return found


def _count_returns(balls: list[Box | None]) -> int:
    """Count the times that the ball came back out from the paddle's line. A missed one vanishes beyond it."""
    return sum(1 for ball, after in pairwise(balls) if ball and after and after[0] < CONTACT_X <= ball[0])
