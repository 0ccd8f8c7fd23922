"""What observers measured, and how runs scored."""

from collections.abc import Mapping
from typing import Any

from observerbench.schemas.events.base import Event

OBSERVER_METADATA = "observer_metadata"
"""The key in a run's stored settings that makes it an observer run, and describes its components."""


def component_traits(described: Mapping[str, Any]) -> dict[str, Any]:
    """Return what identifies a component there: its class, and its `config` or else its public attributes.

    A script's classes are in `__main__` only while it is the one that is run, so the module does not count.
    """
    parameters = described["parameters"]
    config = described.get("config", parameters.get("config"))  # format 1 has it only among the attributes
    own = config if isinstance(config, dict) else parameters
    return {"class": described["class"].rpartition(".")[2], **own}


class ObserverStep(Event, frozen=True, tag="observer_steps"):
    """One measurement. A scalar direction is a list of one.

    A target, estimate or direction of another shape than its column's is null there, and is in the JSON field.
    `truth` is what a perfect estimate would have been, if the task knew at once.
    """

    run_id: str
    episode_id: str | None
    step: int
    target: float | None
    estimate: float | None
    direction: list[float] | None
    action: float
    truth: float | None = None
    target_json: str | None = None
    estimate_json: str | None = None
    direction_json: str | None = None


class ObserverTruth(Event, frozen=True, tag="observer_truths"):
    """What a perfect estimate at an episode's step would have been, known only afterwards."""

    run_id: str
    episode_id: str
    step: int
    truth: float


class Metric(Event, frozen=True, tag="metrics"):
    """One of a run's results. `value` is null if it is not finite."""

    run_id: str
    task: str
    observer: str
    metric: str
    value: float | None


class EpisodeMetric(Event, frozen=True, tag="episode_metrics"):
    """One episode's part in the run's metric of the same name."""

    run_id: str
    episode_id: str
    metric: str
    value: float | None
