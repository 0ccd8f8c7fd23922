"""Scores of episodes that the run did not record: another run's, or those of a user's own task.

The episode's id is in `subject`, as an `episode_id` would make the event that episode's own, and part of its recording.
"""

import math
from collections.abc import Collection, Mapping
from statistics import fmean

from observerbench.schemas.events.base import Event
from observerbench.schemas.types import UInt64


class ScoredEpisode(Event, frozen=True, tag="scored_episodes"):
    """An episode's scores. `values` go with `metrics`, and one that is not finite is null.

    `recorded` says that `subject` is a recording, and `finished` that its scoring was not stopped.
    """

    run_id: str
    subject: str
    recorded: bool
    seed: UInt64 | None
    finished: bool
    metrics: list[str]
    values: list[float | None]


class ScoredEstimate(Event, frozen=True, tag="scored_estimates"):
    """An estimate that was scored offline, as in `ObserverStep`. Without a controller it has no `action`."""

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
    """What a policy answered to a recorded observation. `extras` is a JSON object.

    An action that is not one integer has its numbers in a vector. Format 2 has no `distance`.
    """

    run_id: str
    subject: str
    step: int
    action: int | None
    recorded_action: int | None
    extras: str | None = None
    distance: float | None = None
    policy_vector: list[float] | None = None
    recorded_vector: list[float] | None = None


def scored_episode(
    run_id: str, subject: str, seed: int | None, metrics: Mapping[str, float] | None, *, recorded: bool
) -> ScoredEpisode:
    """Return the event for a scored episode. One that was stopped has no `metrics`."""
    values = [value if math.isfinite(value) else None for value in (metrics or {}).values()]
    return ScoredEpisode(run_id, subject, recorded, seed, metrics is not None, list(metrics or ()), values)


def mean_metrics(episodes: Collection[Mapping[str, float]]) -> dict[str, float]:
    """Return each metric's mean over the episodes in which it is finite."""
    names = dict.fromkeys(name for each in episodes for name in each)
    found = {name: [each[name] for each in episodes if math.isfinite(each.get(name, math.nan))] for name in names}
    return {name: fmean(values) if values else math.nan for name, values in found.items()}
