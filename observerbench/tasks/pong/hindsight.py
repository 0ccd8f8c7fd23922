"""Scoring a recorded episode against where the ball really arrived.

The episode is replayed, because the ball arrives between two decisions. Everything here is read from RAM,
whatever the observer saw.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from observerbench.policies.pong.intercept import CONTACT_X
from observerbench.recorder.games.pong.perception import ram_boxes
from observerbench.recorder.games.pong.tracking import NOOP, centre
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.seek import seek
from observerbench.schemas.events.observers import ObserverStep
from observerbench.schemas.observation import Box, Boxes


@dataclass(frozen=True)
class Hindsight:
    """`truths` are, by step, the paddle's centre minus the centre of the ball when it next arrived."""

    metrics: dict[str, float]
    truths: dict[int, float]


@dataclass(frozen=True)
class _Play:
    """`frames` has the boxes before each raw frame and after the last. `decided_at` is each step's frame."""

    frames: list[Boxes]
    decided_at: list[int]
    moves: int
    lost: int


def score_episode(episode: EpisodeLog) -> Hindsight:
    play = _replay(episode)
    balls = [ball for _, _, ball in play.frames]
    arrivals, returned = _arrivals(balls), _count_returns(balls)
    truths = {
        step: centre([*paddle]) - arrivals[frame]
        for step, frame in enumerate(play.decided_at)
        if frame in arrivals and (paddle := play.frames[frame][0])
    }
    measured = episode.log.events(ObserverStep, episode.id)
    errors = [abs((each.estimate or 0) - truths[each.step]) for each in measured if each.step in truths]
    metrics = {
        "return": episode.totals.total_reward,
        "returned_share": returned / (returned + play.lost) if returned + play.lost else math.nan,
        "movement_effort": play.moves / len(play.decided_at),
        "estimate_error": sum(errors) / len(errors) if errors else math.nan,
    }
    return Hindsight(metrics, truths)


def mean_metrics(episodes: list[dict[str, float]]) -> dict[str, float]:
    """Each metric's mean over the episodes that have it."""
    found = {name: [each[name] for each in episodes if math.isfinite(each[name])] for name in episodes[0]}
    return {name: fmean(values) if values else math.nan for name, values in found.items()}


def _replay(episode: EpisodeLog) -> _Play:
    script, console = seek(episode, 0, len(episode))
    frames, decided_at, moves, lost = [ram_boxes(console.ram)], [], 0, 0
    for step in script.play(console, on_frame=lambda _: frames.append(ram_boxes(console.ram))):
        decided_at.append(step.raw_frame)
        moves += step.requested_action != NOOP
        lost += step.events.count("point_lost")
    return _Play(frames, decided_at, moves, lost)


def _arrivals(balls: list[Box | None]) -> dict[int, float]:
    """For each frame at which the ball is on its way to the paddle, its centre when it got there."""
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
    """How often the ball came back out from the paddle's line. A missed one vanishes beyond it."""
    return sum(1 for ball, after in pairwise(balls) if ball and after and after[0] < CONTACT_X <= ball[0])
