"""What observers measured, and how runs scored."""

from observerbench.schemas.events.base import Event


class ObserverStep(Event, frozen=True, tag="observer_steps"):
    """One measurement. A scalar direction is a list of one."""

    run_id: str
    episode_id: str | None
    step: int
    target: float
    estimate: float
    direction: list[float]
    action: float


class Metric(Event, frozen=True, tag="metrics"):
    run_id: str
    task: str
    observer: str
    metric: str
    value: float | None
