"""`atari_pong` for observers. Its runs are ordinary recordings, with measurements and metrics added."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from observerbench.observers.contract import Observer, ObserverResult, ObserverTask, run_observer_task
from observerbench.observers.results import write_result
from observerbench.recorder.jobs.execution import no_progress
from observerbench.recorder.runs.reader import run_start
from observerbench.schemas.errors import InputError
from observerbench.storage.disk import user_path
from observerbench.storage.sources.opening import open_source
from observerbench.tasks.components import FixedDirection
from observerbench.tasks.pong.estimators import CurrentGap, InterceptGap
from observerbench.tasks.pong.run import play
from observerbench.tasks.pong.settings import TASK, PongSettings, filled_in
from observerbench.tasks.report import TaskReport, TaskRequest, side_by_side, task_settings


def evaluate_atari_pong_observer(
    observer: Observer[Any, Any, Any], *, config: Mapping[str, Any], outdir: str | os.PathLike[str]
) -> ObserverResult:
    """Play and score an outside observer with the benchmark's controller.

    Args:
        observer: Estimates the paddle's gap from the object dictionary.
        config: Settings such as `episodes`, `seed`, `max_steps` and `workers`. `resume` names a stopped run to finish.
        outdir: The folder for the result's files and, unless the config names one, the store.

    Returns:
        The metrics, and all that produced them.

    Raises:
        InputError: A setting, or an answer of the observer, is not valid.

    Example:
        >>> observer = Observer("level", CurrentGap(), FixedDirection(1.0))
        >>> evaluate_atari_pong_observer(observer, config={"max_steps": 70}, outdir="out").task
        'atari_pong'
    """
    controller = filled_in(task_settings(PongSettings, TASK, config), user_path(outdir)).benchmark_controller()
    return run_observer_task(ObserverTask(TASK, "", run_observer), observer, controller, config=config, outdir=outdir)


def run_observer(*, observer: Any, controller: Any, config: Mapping[str, Any], outdir: Path) -> ObserverResult:
    result = play(observer, controller, filled_in(task_settings(PongSettings, TASK, config), outdir), no_progress)
    write_result(result, outdir)
    return result


def run_bundled(request: TaskRequest) -> TaskReport:
    settings = filled_in(request.settings(PongSettings), request.outdir)
    results = []
    for observer in _bundled(settings):
        results.append(play(observer, settings.benchmark_controller(), settings, request.progress))
        write_result(results[-1], request.outdir / observer.name)
    notes = [f"The bundled observers play in place of the config's policy, {settings.policy!r}."]
    return side_by_side(results, notes if settings.policy else [])


def _bundled(settings: PongSettings) -> list[Observer[Any, float, float]]:
    """Return the bundled observers, or only the one whose run is being resumed."""
    observers: list[Observer[Any, float, float]] = [
        Observer(estimator.name, estimator, FixedDirection(1.0, "down"), {"implementation": "bundled"})
        for estimator in (CurrentGap(), InterceptGap())
    ]
    if settings.resume is None:
        return observers
    name = run_start(open_source(settings.store).run(settings.resume)).policy
    if own := [observer for observer in observers if observer.name == name]:
        return own
    raise InputError(f"Run {settings.resume} is that of your own observer, {name!r}. Resume it in Python.")
