"""What one check found, and the first place where two values differ."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from observerbench.replay.options import RebuildError
from observerbench.schemas.errors import CannotVerifyError, DamagedError, DivergedError, ObenchError, UnreadableError
from observerbench.schemas.events.checks import Outcome
from observerbench.schemas.text import shortened


class Difference(NamedTuple):
    field: str
    recorded: str
    replayed: str


@dataclass(frozen=True, slots=True)
class Verdict:
    """What one check found. With `needs_make_env`, the environment could not be rebuilt as it was recorded."""

    outcome: Outcome
    step: int | None = None
    channel: str | None = None
    difference: Difference | None = None
    detail: str | None = None
    needs_make_env: bool = False

    @property
    def has_same_trajectory(self) -> bool:
        """Whether the replay gave the recorded observations, rewards and ends. Its `info` may still differ."""
        return self.outcome == "match" or self.channel == "info"

    def noting(self, sentence: str | None) -> "Verdict":
        """Return the verdict with one more sentence in its detail."""
        return dataclasses.replace(self, detail=" ".join(filter(None, (self.detail, sentence))) or None)


MATCH = Verdict("match")


def diverged(step: int, channel: str, difference: Difference) -> Verdict:
    return Verdict("diverged", step, channel, difference)


class ExactComparer:
    """The base of the comparers that verify. It keeps the `first` difference, and the replay may go on past it."""

    def __init__(self) -> None:
        self.first = MATCH

    def note(self, step: int, channel: str, difference: Difference | None) -> None:
        if difference is not None and self.first is MATCH:
            self.first = diverged(step, channel, difference)


def verdict_of(error: ObenchError) -> Verdict:
    if isinstance(error, CannotVerifyError | UnreadableError) and not isinstance(error, DamagedError):
        return Verdict("cannot_verify", detail=str(error), needs_make_env=isinstance(error, RebuildError))
    return Verdict("diverged" if isinstance(error, DivergedError) else "damaged", detail=str(error))


def first_difference(field: str, recorded: Any, replayed: Any) -> Difference | None:
    """Compare two values exactly: types, dtypes and shapes count, and NaN equals NaN."""
    if type(recorded) is not type(replayed):
        return Difference(field, _show(recorded), _show(replayed))
    if isinstance(recorded, np.ndarray):
        return _array_difference(field, recorded, replayed)
    if isinstance(recorded, dict):
        if recorded.keys() != replayed.keys():
            return Difference(f"{field} keys", _show(list(recorded)), _show(list(replayed)))
        pairs = ((f"{field}.{key}", recorded[key], replayed[key]) for key in recorded)
    elif isinstance(recorded, list | tuple | bytes) and len(recorded) == len(replayed):
        pairs = ((f"{field}[{index}]", *pair) for index, pair in enumerate(zip(recorded, replayed, strict=True)))
    else:
        same = not isinstance(recorded, list | tuple) and (recorded == replayed or repr(recorded) == repr(replayed))
        return None if same else Difference(field, _show(recorded), _show(replayed))
    return next(filter(None, (first_difference(*pair) for pair in pairs)), None)


def _array_difference(field: str, recorded: Any, replayed: Any) -> Difference | None:
    if (recorded.dtype, recorded.shape) != (replayed.dtype, replayed.shape):
        return Difference(field, f"{recorded.dtype}{recorded.shape}", f"{replayed.dtype}{replayed.shape}")
    if (old := recorded.tobytes()) == (new := replayed.tobytes()):
        return None
    wrong = np.flatnonzero(np.frombuffer(old, np.uint8) != np.frombuffer(new, np.uint8))
    place = np.unravel_index(wrong[0] // recorded.itemsize, recorded.shape)
    return Difference(f"{field}{[int(axis) for axis in place]}", str(recorded[place]), str(replayed[place]))


def _show(value: object) -> str:
    return shortened(repr(value), 200)


class DivergedAtError(DivergedError):
    """A replay differs from its recording at `step`, which is 0 for its start."""

    step = 0


def diverged_at(episode_id: str, step: int | None) -> DivergedAtError:
    """Return the error for a replay that differs at `step`, or with None at its start."""
    where = "its start" if step is None else f"step {step}"
    error = DivergedAtError(
        f"Episode {episode_id} diverged from its recording at {where}. "
        f"For the details: obench replay {episode_id} --verify"
    )
    error.step = step or 0
    return error
