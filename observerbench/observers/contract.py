"""The v0 contract for observers: plain composition and structural typing. It imports nothing heavy."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from observerbench.schemas.errors import InputError
from observerbench.storage.disk import user_path

API_CONTRACT_VERSION = "observerbench.api.v0"

State = TypeVar("State")
Estimate = TypeVar("Estimate")
Direction = TypeVar("Direction")
TaskResult = TypeVar("TaskResult")
State_contra = TypeVar("State_contra", contravariant=True)
Estimate_contra = TypeVar("Estimate_contra", contravariant=True)
State_co = TypeVar("State_co", covariant=True)
Estimate_co = TypeVar("Estimate_co", covariant=True)
Direction_co = TypeVar("Direction_co", covariant=True)
TaskResult_co = TypeVar("TaskResult_co", covariant=True)


@runtime_checkable
class StateEstimator(Protocol[State_contra, Estimate_co]):
    """Gives the task's estimate from the current state, which it must not change."""

    @property
    def name(self) -> str:
        """What the results call it."""

    def estimate(self, state: State_contra, /) -> Estimate_co:
        """Return the quantity that the task controls, as judged from `state`."""


@runtime_checkable
class ActuationDirectionProvider(Protocol[State_contra, Direction_co]):
    """Gives the direction to push in. It sees the state, and never the estimate."""

    @property
    def name(self) -> str:
        """What the results call it."""

    def direction(self, state: State_contra, /) -> Direction_co:
        """Return the direction along which the task applies the controller's action."""


@dataclass(frozen=True)
class Observation(Generic[Estimate_co, Direction_co]):
    """What an observer makes of one state: its estimate, and the direction to push in."""

    estimate: Estimate_co
    direction: Direction_co


@dataclass(frozen=True)
class Observer(Generic[State, Estimate, Direction]):
    """An estimator and a direction provider. `provenance` is the caller's own, and is kept with the results."""

    name: str
    estimator: StateEstimator[State, Estimate]
    direction_provider: ActuationDirectionProvider[State, Direction]
    provenance: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f"An observer's name must be non-empty text, found {self.name!r}.")
        check_component(self.estimator, "An estimator", "estimate(state)")
        check_component(self.direction_provider, "A direction provider", "direction(state)")
        if not isinstance(self.provenance, Mapping):
            raise InputError(f"An observer's provenance must be a mapping, found {self.provenance!r}.")

    def observe(self, state: State) -> Observation[Estimate, Direction]:
        """Return the estimate and the direction for a state.

        The direction is asked for first, so that nothing the estimator does can reach it.
        """
        direction = self.direction_provider.direction(state)
        return Observation(self.estimator.estimate(state), direction)

    def reset(self, seed: int = 0) -> None:
        """Call the `reset` of each component that has one. A task does it before each episode."""
        reset_components((self.estimator, self.direction_provider), seed)


@dataclass(frozen=True)
class ControlRequest(Generic[State_co, Estimate_co]):
    """What a controller is given at one step: the state, the target and the observer's estimate."""

    state: State_co
    target: Estimate_co
    estimate: Estimate_co
    step: int = 0


@runtime_checkable
class Controller(Protocol[State_contra, Estimate_contra]):
    """Gives the size of the push. The task applies it along the observer's direction."""

    @property
    def name(self) -> str:
        """What the results call it."""

    def action(self, request: ControlRequest[State_contra, Estimate_contra], /) -> float:
        """Return how hard to push, as one signed number."""


class Runner(Protocol[TaskResult_co]):
    def __call__(self, *, observer: Any, controller: Any, config: Mapping[str, Any], outdir: Path) -> TaskResult_co: ...


@dataclass(frozen=True)
class ObserverTask(Generic[TaskResult]):
    """A task for observers. Its `runner` owns the plant, the intervention, the measurements and the metrics."""

    name: str
    summary: str
    runner: Runner[TaskResult]


@dataclass(frozen=True)
class ObserverResult:
    """How an observer scored on a task, and in `metadata` all that produced the score."""

    task: str
    observer: str
    metrics: dict[str, float]
    metadata: dict[str, Any] = field(default_factory=dict)


def run_observer_task(
    task: ObserverTask[TaskResult],
    observer: Observer[State, Estimate, Direction],
    controller: Controller[State, Estimate],
    *,
    config: Mapping[str, Any],
    outdir: str | os.PathLike[str],
) -> TaskResult:
    """Create `outdir`, call the task's runner, and return whatever that returns.

    Args:
        task: Your own, or one from `make_observer_task`.
        observer: Gives the estimate and the direction.
        controller: Gives the size of the push.
        config: The task's settings.
        outdir: The folder for the task's files.

    Returns:
        The runner's result. For a bundled task, an `ObserverResult`.

    Raises:
        InputError: A component or a setting is not valid, or `outdir` cannot be made.

    Example:
        >>> class Sum:
        ...     name = "sum"
        ...
        ...     def estimate(self, state):
        ...         return state.sum()
        >>> observer = Observer("sum", Sum(), FixedDirection([1.0, 1.0, 1.0]))
        >>> task, controller = make_observer_task("ctl1_analytic"), ProportionalController(gain=0.5)
        >>> run_observer_task(task, observer, controller, config={"n_test": 20}, outdir="out").observer
        'sum'
    """
    if not callable(getattr(task, "runner", None)):
        raise InputError(f"Expected an ObserverTask, found {task!r}. For a bundled one: make_observer_task(name)")
    check_component(observer, "An observer", "observe(state)")
    check_component(controller, "A controller", "action(request)")
    if not isinstance(config, Mapping):
        raise InputError(f"The config must be a mapping of settings, found {config!r}.")
    return task.runner(observer=observer, controller=controller, config=config, outdir=make_outdir(outdir))


def make_outdir(outdir: str | os.PathLike[str]) -> Path:
    folder = user_path(outdir)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the output folder {folder}: {error.strerror}.") from None
    return folder


def reset_components(components: Iterable[object], seed: int) -> None:
    """Call each component's `reset`, with the seed if it takes one. An object that plays two parts is reset once."""
    for component in {id(each): each for each in components}.values():
        if callable(reset := getattr(component, "reset", None)):
            if _takes_argument(reset):
                reset(seed)
            else:
                reset()


def _takes_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(0)
    except (TypeError, ValueError):
        return False
    return True


def check_component(component: object, role: str, call: str) -> None:
    method = getattr(component, call.partition("(")[0], None)
    if isinstance(component, type) or not callable(method) or not hasattr(component, "name"):
        raise InputError(f"{role} is an object with a name and the method {call}, found {component!r}.")
