"""The history of checks, which is kept apart from the recordings."""

from datetime import datetime
from typing import Literal

from observerbench.schemas.events.base import Event

Outcome = Literal["match", "diverged", "damaged", "cannot_verify"]


class Verification(Event, frozen=True, tag="verifications"):
    """The result of re-executing an episode.

    A divergence names its first bad `step`, the `channel`, the `field` or byte, and both values.
    `finished` is false when the recording stops before its episode did. `ignored_info` are the keys of `info` that were
    left out. `branches_checked` counts the branches that a match of the whole episode covered.
    """

    episode_id: str
    checked_at: datetime
    outcome: Outcome
    steps_checked: int
    finished: bool
    step: int | None = None
    channel: str | None = None
    field: str | None = None
    recorded: str | None = None
    replayed: str | None = None
    detail: str | None = None
    ignored_info: tuple[str, ...] | None = None
    used_make_env: bool | None = None
    branches_checked: int | None = None

    @property
    def ok(self) -> bool:
        """Whether it matched. An episode that cannot be verified is not ok."""
        return self.outcome == "match"

    def __bool__(self) -> bool:
        """Be true only for a match, so that `assert episode.verify()` cannot pass a bad episode."""
        return self.ok


class DoctorCheck(Event, frozen=True, tag="doctor_checks"):
    """The result of one of the doctor's checks of a game or an environment. `detail` says what it found."""

    checked_at: datetime
    game: str
    check_name: str
    outcome: Literal["pass", "fail", "skip"]
    detail: str
