"""`ctl1_analytic`: one measurement and one push for each state of the test split."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict

from observerbench.observers.contract import (
    Controller,
    ControlRequest,
    Observer,
    ObserverResult,
    ObserverTask,
    reset_components,
    run_observer_task,
)
from observerbench.observers.log import ObserverLog
from observerbench.observers.numbers import as_array, bad_answer, finite_scalar
from observerbench.recorder.policy import policy_seed
from observerbench.tasks.components import ProportionalController, is_custom
from observerbench.tasks.ctl1.observers import bundled_observers
from observerbench.tasks.ctl1.plant import FloatArray, draw_splits, score
from observerbench.tasks.ctl1.settings import Ctl1Settings
from observerbench.tasks.report import TaskReport, TaskRequest, side_by_side, task_settings

TASK = "ctl1_analytic"


def evaluate_ctl1_analytic_observer(
    observer: Observer[Any, Any, Any], *, config: Mapping[str, Any], outdir: str | os.PathLike[str]
) -> ObserverResult:
    """Score an outside observer with the benchmark's data, controller and metrics.

    Args:
        observer: Estimates the target readout, and gives the direction to push in.
        config: Settings such as `seed`, `gamma` and `n_test`.
        outdir: The folder for the result's files and, unless the config names one, the store.

    Returns:
        The metrics, and all that produced them.

    Raises:
        InputError: A setting, or an answer of the observer, is not valid.

    Example:
        >>> class Zero:
        ...     name = "zero"
        ...
        ...     def estimate(self, state):
        ...         return 0.0
        >>> observer = Observer("blind", Zero(), FixedDirection([1.0, 0.0, 0.0]))
        >>> evaluate_ctl1_analytic_observer(observer, config={"n_test": 20}, outdir="out").observer
        'blind'
    """
    controller = benchmark_controller(task_settings(Ctl1Settings, TASK, config))
    return run_observer_task(ObserverTask(TASK, "", run_observer), observer, controller, config=config, outdir=outdir)


def run_observer(*, observer: Any, controller: Any, config: Mapping[str, Any], outdir: Path) -> ObserverResult:
    return evaluate(TASK, observer, controller, task_settings(Ctl1Settings, TASK, config), outdir)


def run_bundled(request: TaskRequest) -> TaskReport:
    """Evaluate each bundled observer, and report them side by side."""
    settings = request.settings(Ctl1Settings)
    results = []
    for observer in bundled_observers(settings):
        results.append(
            evaluate(TASK, observer, benchmark_controller(settings), settings, request.outdir / observer.name)
        )
        request.progress(settings.n_test)
    return side_by_side(results)


def benchmark_controller(settings: Ctl1Settings) -> ProportionalController:
    return ProportionalController(settings.controller_gain, settings.max_strength)


def evaluate(
    task: str,
    observer: Observer[FloatArray, Any, Any],
    controller: Controller[FloatArray, float],
    settings: Ctl1Settings,
    outdir: Path | None,
) -> ObserverResult:
    """Measure and push once in each test state, log that as a run, and return its result."""
    _, test = draw_splits(settings)
    config = asdict(settings) | {"task": task}
    custom = is_custom(controller, benchmark_controller(settings))
    estimates, actions = np.empty((2, settings.n_test))
    direction: list[float] | None = None
    with ObserverLog(task, observer, controller, config=config, outdir=outdir, custom_controller=custom) as log:
        reset_components((observer.estimator, observer.direction_provider, controller), policy_seed(settings.seed))
        for step, (state, truth) in enumerate(zip(test.states, test.targets.tolist(), strict=True)):
            observation = observer.observe(state)
            direction = _fixed_direction(observation.direction, direction, observer.direction_provider, step)
            estimates[step] = estimate = finite_scalar(observation.estimate, "estimate", observer.estimator, step)
            request = ControlRequest(state, settings.target_ref, estimate, step)
            actions[step] = action = finite_scalar(controller.action(request), "action", controller, step)
            log.step(request, observation, action, truth=truth)
        return log.finish(score(settings, test, estimates, actions, np.array(direction)))


def _fixed_direction(value: Any, earlier: list[float] | None, provider: object, step: int) -> list[float]:
    """Return the direction as a list, once it is checked to be three finite numbers that equal the `earlier` ones."""
    vector = as_array(value)
    direction: list[float] = [] if vector is None or vector.shape != (3,) else vector.tolist()
    if direction == earlier:
        return direction
    if not direction or not all(map(math.isfinite, direction)):
        raise bad_answer(value, "direction", provider, step, "a vector of three finite numbers")
    if earlier is not None:
        raise bad_answer(value, "direction", provider, step, f"fixed, the same in every state: it was {earlier}")
    return direction


def ctl1_training_split(config: Mapping[str, Any]) -> tuple[FloatArray, FloatArray]:
    """Return the data that Ctl-1's bundled observers are fitted on, for fitting your own.

    Args:
        config: The settings that the observer will be evaluated with.

    Returns:
        The `n_train` states, each (x1, x2, x1·x2), and their noisy targets.

    Raises:
        InputError: A setting is not valid.

    Example:
        >>> states, targets = ctl1_training_split({"n_train": 100, "seed": 3})
        >>> states.shape, targets.shape
        ((100, 3), (100,))
    """
    train, _ = draw_splits(task_settings(Ctl1Settings, TASK, config))
    return train.states.copy(), train.targets
