"""What users attach to runs, episodes and steps. None of it takes part in verification."""

from datetime import datetime

from observerbench.schemas.events.base import Event


class Label(Event, frozen=True, tag="labels"):
    """A label given afterwards, to an episode or with none to the run.

    `value` is JSON, and null takes the label away.
    """

    run_id: str
    episode_id: str | None
    labelled_at: datetime
    name: str
    value: str


class Extra(Event, frozen=True, tag="extras"):
    """A value logged for a step. Exactly one of `number`, `numbers` and `text` is set.

    `numbers` is an array's items in C order. `dtype` is NumPy's name for their type, or `json` if `text` is JSON.
    """

    episode_id: str
    step: int
    name: str
    number: float | None = None
    numbers: list[float] | None = None
    text: str | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
