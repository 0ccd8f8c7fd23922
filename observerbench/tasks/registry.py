"""The closed registry of tasks. A task's code is imported only when it is made or run."""

from dataclasses import dataclass
from types import MappingProxyType

from observerbench.observers.contract import ObserverResult, ObserverTask
from observerbench.schemas.errors import InputError, suggestion


@dataclass(frozen=True)
class TaskSpec:
    """Describes a bundled task. Every one runs from the command line, and some also take an outside observer."""

    name: str
    summary: str
    supports_external_observer: bool


class UnknownTaskError(InputError, KeyError):
    __str__ = ValueError.__str__  # KeyError's would put the message in quotes


_SPECS = (
    TaskSpec("atari_pong", "Closed-loop Pong: steer the paddle from an estimate of its gap.", True),
    TaskSpec("ctl1_analytic", "One-shot control of a target readout, beside a nuisance readout.", True),
    TaskSpec("ctl1_sweep", "ctl1_analytic over gamma, nuisance weight and seeds.", False),
)
TASKS = MappingProxyType({spec.name: spec for spec in _SPECS})


def task_names() -> tuple[str, ...]:
    """Return the names of the bundled tasks, sorted."""
    return tuple(sorted(TASKS))


def task_specs() -> tuple[TaskSpec, ...]:
    """Return the bundled tasks, sorted by name."""
    return tuple(TASKS[name] for name in task_names())


def get_task_spec(name: str) -> TaskSpec:
    """Return the bundled task of this name. An unknown name raises an `InputError` that is also a `KeyError`."""
    if name not in TASKS:
        raise UnknownTaskError(f"Unknown task {name!r}. {suggestion(str(name), TASKS)}")
    return TASKS[name]


def observer_task_names() -> tuple[str, ...]:
    """Return the names of the tasks that take an outside observer, sorted."""
    return tuple(spec.name for spec in task_specs() if spec.supports_external_observer)


def make_observer_task(name: str) -> ObserverTask[ObserverResult]:
    """Make a bundled task, to give to `run_observer_task` with your own observer and controller.

    Args:
        name: One of `observer_task_names()`.

    Returns:
        The task, not yet run.

    Raises:
        InputError: The name is unknown, or its task takes no outside observer.

    Example:
        >>> make_observer_task("atari_pong").name
        'atari_pong'
    """
    spec = get_task_spec(name)
    if name == "ctl1_analytic":
        from observerbench.tasks.ctl1.analytic import run_observer
    elif name == "atari_pong":
        from observerbench.tasks.pong.task import run_observer
    else:
        raise InputError(f"The task {name} takes no outside observer. Run it with: obench run {name}")
    return ObserverTask(name, spec.summary, run_observer)


def make_ctl1_analytic_task() -> ObserverTask[ObserverResult]:
    """Return `make_observer_task("ctl1_analytic")`."""
    return make_observer_task("ctl1_analytic")
