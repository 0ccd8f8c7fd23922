"""What a policy is, and what it may answer."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from operator import index
from typing import Any, NamedTuple, Protocol, get_args

from observerbench.recorder.runs.extras import extra_value
from observerbench.recorder.runs.labels import config_text
from observerbench.recorder.runs.settings import settings_in
from observerbench.schemas.atari import MAX_HOLD
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.batches import ExtraValue
from observerbench.schemas.events.counterfactuals import Predicted, PredictionKind


@dataclass(frozen=True, slots=True)
class Prediction:
    """What a policy expects of one action. It is logged in `predictions`, apart from the rewards.

    `kind` says what `value` is: an expected `outcome`, an `effect`, or a mere `preference`.
    """

    action: int
    value: float | None = None
    probabilities: Sequence[float] | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_seconds: float | None = None
    kind: PredictionKind = "outcome"

    def __post_init__(self) -> None:
        # Whatever is accepted here must fit its column, or the journal could never be sealed.
        for name, convert in _PREDICTION_FIELDS.items():
            found = getattr(self, name)
            try:
                object.__setattr__(
                    self, name, None if found is None and name not in ("action", "kind") else convert(found)
                )
            except (TypeError, ValueError, OverflowError, AttributeError):
                raise InputError(f"A prediction's {name} cannot be {found!r}.") from None


@dataclass(frozen=True, slots=True)
class Decision:
    """An action id, held for `hold` raw frames (1 to 60) or else for the run's default.

    `extras` are values to log with the step, by name, such as the reasoning behind it and its cost.
    """

    action: int
    hold: int | None = None
    predictions: Sequence[Prediction] = ()
    extras: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.predictions, list | tuple | Sequence):
            raise InputError(f"A decision's predictions must be a list, found {self.predictions!r}.")
        if self.extras is not None and not isinstance(self.extras, Mapping):
            raise InputError(f"A decision's extras must be a mapping of names to values, found {self.extras!r}.")


class Policy(Protocol):
    """Chooses actions. It may also have `reset(seed)`, `resume(history)`, and a `config` that identifies it."""

    @property
    def name(self) -> str:
        """What the `policy` column calls it."""

    def act(self, observation: Any, /) -> int | Decision:
        """Return an action id, or a `Decision` that also has a hold, predictions or extras. The game waits for it."""


class CheckedDecision(NamedTuple):
    action: int
    hold: int | None
    extras: dict[str, ExtraValue]
    predictions: Sequence[Prediction]


def checked_decision(answer: Any, action_count: int, policy: Policy, episode_id: str, step: int) -> CheckedDecision:
    decision = answer if isinstance(answer, Decision) else Decision(answer)
    try:
        return CheckedDecision(
            checked_action(decision.action, action_count),
            None if decision.hold is None else checked_hold(decision.hold),
            {name: extra_value(name, value) for name, value in decision.extras.items()} if decision.extras else {},
            decision.predictions,
        )
    except InputError as error:
        raise InputError(f"Policy {policy.name!r} gave a bad answer at step {step} of {episode_id}. {error}") from None


def config_of(component: object) -> str | None:
    """Return a policy's or an observer component's `config`, as a JSON object."""
    config = getattr(component, "config", None)
    if config is None or (callable(config) and not isinstance(config, type)):
        return None
    return config_text({"config": config} if settings_in(config) is None else config)


def policy_seed(episode_seed: int) -> int:
    """Derive the policy's seed from the episode's, in a way that reveals neither its split nor its draws."""
    return int.from_bytes(hashlib.sha256(b"observerbench.policy:%d" % episode_seed).digest()[:4], "little")


def predicted(
    prediction: Prediction,
    run_id: str,
    episode_id: str,
    step: int,
    predictor: str,
    root_id: str | None = None,
) -> Predicted:
    if not isinstance(prediction, Prediction):
        raise InputError(f"A decision's predictions must be Prediction objects, found {prediction!r}.")
    fields = {name: getattr(prediction, name) for name in _PREDICTION_FIELDS}
    return Predicted(run_id, episode_id, step, root_id, str(predictor), **fields)


def checked_action(action: Any, count: int) -> int:
    return _checked(action, "An action", 0, count - 1)


def checked_hold(hold: Any) -> int:
    return _checked(hold, "A hold", 1, MAX_HOLD)


def _checked(value: Any, what: str, low: int, high: int) -> int:
    try:
        if low <= (number := index(value)) <= high and not isinstance(value, bool):
            return number
    except TypeError:
        pass
    raise InputError(f"{what} must be an integer from {low} to {high}, found {value!r}.")


def _count(value: Any) -> int:
    return _checked(value, "A count", 0, 2**63 - 1)


def _real(value: Any) -> float:
    if not isinstance(value, Real):
        raise TypeError
    return float(value)


_PREDICTION_FIELDS: dict[str, Any] = {
    "action": _count,
    "value": _real,
    "probabilities": lambda values: tuple(map(_real, values)),
    "model": lambda text: text.encode().decode(),
    "input_tokens": _count,
    "output_tokens": _count,
    "latency_seconds": _real,
    "kind": lambda kind: get_args(PredictionKind)[get_args(PredictionKind).index(kind)],
}
