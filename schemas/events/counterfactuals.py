"""What other actions would have led to, and what predictors expected of them."""

from observerbench.schemas.events.base import Event
from observerbench.schemas.types import Int8


class Branch(Event, frozen=True, tag="branches"):
    root_id: str
    episode_id: str
    step: int
    split: str
    action: Int8
    sample: int
    outcome: Int8 | None
    raw_frames: int
    censored: bool


class Predicted(Event, frozen=True, tag="predictions"):
    """A prediction about one action, at a recorded step or, with `root_id`, at a branch root."""

    run_id: str
    episode_id: str
    step: int
    root_id: str | None
    predictor: str
    action: int
    value: float | None
    probabilities: tuple[float, ...] | None
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    latency_seconds: float | None
