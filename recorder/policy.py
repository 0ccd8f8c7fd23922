"""What a policy is, and what it may answer."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import index
from typing import Any, NamedTuple, Protocol, cast, get_args

import numpy as np
from gymnasium import spaces

from observerbench.recorder.runs.extras import extra_value, numeric_array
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
            if (found := getattr(self, name)) is None and name not in ("action", "kind"):
                continue
            try:
                object.__setattr__(self, name, convert(found))
            except (TypeError, ValueError, OverflowError, AttributeError):
                raise InputError(f"A prediction's {name} cannot be {found!r}.") from None


@dataclass(frozen=True, slots=True)
class Decision:
    """An action. On our console it is an id, held for `hold` raw frames (1 to 60) or else for the run's default.

    `extras` are values to log with the step, by name, such as the reasoning behind it and its cost.
    """

    action: Any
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

    def act(self, observation: Any, /) -> Any:
        """Return an action, or a `Decision` that also has a hold, predictions or extras. The game waits for it."""


@dataclass(frozen=True, slots=True)
class FunctionPolicy:
    """A function of the observation, as a policy that has the function's name."""

    name: str
    act: Callable[[Any], Any]


def check_policy(policy: object) -> None:
    if isinstance(policy, type) or not callable(getattr(policy, "act", None)) or not hasattr(policy, "name"):
        raise InputError(f"A policy is an object with a name and an act(observation) method, found {policy!r}.")


def as_policy(policy: Any) -> Policy:
    """Return a `Policy` as it is, and a function of the observation as one."""
    if hasattr(policy, "act"):
        check_policy(policy)
        return cast(Policy, policy)
    if isinstance(policy, type) or not callable(policy):
        hint = " Give lambda o: model.predict(o, deterministic=True)[0]." if hasattr(policy, "predict") else ""
        raise InputError(
            "A policy is a function of the observation, or an object with a name and an act(observation) method, "
            f"found {policy!r}.{hint}"
        )
    named = policy.func if isinstance(policy, partial) else policy
    return FunctionPolicy(getattr(named, "__name__", type(named).__name__), policy)


class CheckedDecision(NamedTuple):
    """A policy's answer, with its action and hold checked and its extras in their stored form."""

    action: Any
    hold: int | None
    extras: dict[str, ExtraValue]
    predictions: Sequence[Prediction]


def checked_decision(answer: Any, action_count: int, policy: Policy, episode_id: str, step: int) -> CheckedDecision:
    """Check an answer for our console, which can hold an action for any number of frames."""
    return _read_answer(answer, partial(checked_action, count=action_count), checked_hold, policy, episode_id, step)


def checked_answer(answer: Any, space: Any, policy: Policy, episode_id: str, step: int) -> CheckedDecision:
    """Check an answer for an environment that has this action space."""
    return _read_answer(answer, partial(_action_in, space), _refuse_hold, policy, episode_id, step)


def _action_in(space: Any, action: Any) -> Any:
    """Return an action that has the form of the space. A box's bounds are not checked, as most environments clip."""
    if isinstance(space, spaces.Discrete):
        return _checked(action, "An action", int(space.start), int(space.start + space.n) - 1)
    if is_one_integer(space):
        return _checked(action, "An action", int(space.low), int(space.high))
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        numbers = numeric_array(action)
        if numbers is None or numbers.shape != space.shape:
            raise InputError(f"An action must be numbers of the shape {space.shape}, found {action!r}.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in parts_of(space):
            try:
                _action_in(part, action[key])
            except (LookupError, TypeError):
                raise InputError(f"An action of {space} needs the part {key!r}, found {action!r}.") from None
    return action


def is_one_integer(space: Any) -> bool:
    """Return whether an action is one integer. Where only arrays of those were logged, their space is a box."""
    return isinstance(space, spaces.Discrete | spaces.Box) and space.shape == () and np.dtype(space.dtype).kind in "iu"


def parts_of(space: Any) -> Iterable[tuple[Any, spaces.Space[Any]]]:
    """Return each part of a `Dict` or `Tuple` space, with the key or the index that it has in a value."""
    return space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)


def _refuse_hold(hold: Any) -> int:
    raise InputError("Only a game that `record` played can hold an action. Leave out the hold.")


def _read_answer(
    answer: Any,
    check_action: Callable[[Any], Any],
    check_hold: Callable[[Any], int],
    policy: Policy,
    episode_id: str,
    step: int,
) -> CheckedDecision:
    decision = answer if isinstance(answer, Decision) else Decision(answer)
    try:
        return CheckedDecision(
            check_action(decision.action),
            None if decision.hold is None else check_hold(decision.hold),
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
    """Return the event that logs a prediction."""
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


def _plain_text(text: str) -> str:
    """Return a plain `str`, also for a subclass such as NumPy's. Text that UTF-8 cannot hold raises."""
    return text.encode().decode()


def _prediction_kind(kind: Any) -> str:
    if kind not in get_args(PredictionKind):
        raise ValueError
    return _plain_text(kind)


_PREDICTION_FIELDS: dict[str, Any] = {
    "action": _count,
    "value": _real,
    "probabilities": lambda values: tuple(map(_real, values)),
    "model": _plain_text,
    "input_tokens": _count,
    "output_tokens": _count,
    "latency_seconds": _real,
    "kind": _prediction_kind,
}
