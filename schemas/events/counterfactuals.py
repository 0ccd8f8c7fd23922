"""What other actions would have led to, and what predictors expected of them."""

from typing import Literal

from observerbench.schemas.events.base import Event
from observerbench.schemas.types import Int8

PredictionKind = Literal["outcome", "effect", "preference"]


def root_id_of(episode_id: str, step: int, horizon: int) -> str:
    return f"{episode_id}-s{step}-h{horizon}"


class Branch(Event, frozen=True, tag="branches"):
    """One action of a trial in Pong. `outcome` is the first point: 1 scored, -1 lost, 0 none, or null if `censored`.

    `state_digest` is a hash of the root's RAM, which shows the same state in other episodes.
    """

    root_id: str
    episode_id: str
    step: int
    split: str
    action: Int8
    sample: int
    outcome: Int8 | None
    raw_frames: int
    censored: bool
    horizon: int
    state_digest: str


class Predicted(Event, frozen=True, tag="predictions"):
    """A prediction about one action, at a recorded step or, with `root_id`, at a branch root.

    `kind` says what `value` is: the action's expected outcome, its effect against the tracking rule's
    action, or an actor's preference for it. Tokens and latency are those of the whole request.
    """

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
    kind: PredictionKind = "outcome"
