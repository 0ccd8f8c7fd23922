"""The numbers that a learner logs on its run's axis of steps, such as a loss."""

from datetime import datetime

from observerbench.schemas.events.base import Event


class Scalar(Event, frozen=True, tag="scalars"):
    """One logged number, which may be NaN or infinite. It takes no part in verification."""

    run_id: str
    attempt: int
    global_step: int
    logged_at: datetime
    name: str
    value: float
