"""Scores of episodes that the run did not record: another run's, or those of a user's own task.

The episode's id is in `subject`, as an `episode_id` would make the event that episode's own, and part of its recording.
"""

from typing import Literal

from observerbench.schemas.events.base import Event
from observerbench.schemas.types import UInt64

Ending = Literal["finished", "cut", "stopped"]
"""`cut` is by a step or frame limit. `stopped` is interrupted, abandoned, failed or still being recorded."""


class ScoredEpisode(Event, frozen=True, tag="scored_episodes"):
    """`values` go with `metrics`, and one that is not finite is null. `recorded` says that `subject` is a recording."""

    run_id: str
    subject: str
    recorded: bool
    seed: UInt64 | None
    ending: Ending
    metrics: list[str]
    values: list[float | None]


class ScoredEstimate(Event, frozen=True, tag="scored_estimates"):
    """As `ObserverStep`. Where no controller took part, there is no `action`."""

    run_id: str
    subject: str
    step: int
    target: float | None
    estimate: float | None
    direction: list[float] | None
    action: float | None
    truth: float | None = None
    target_json: str | None = None
    estimate_json: str | None = None
    direction_json: str | None = None


class ScoredAction(Event, frozen=True, tag="scored_actions"):
    """What a policy answered to a recorded observation. `extras` is a JSON object."""

    run_id: str
    subject: str
    step: int
    action: int
    recorded_action: int
    extras: str | None = None
