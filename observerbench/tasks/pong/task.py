"""`atari_pong` for observers. Its runs are ordinary recordings, with measurements and metrics added."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from observerbench.config.settings import settings_from
from observerbench.observers.contract import Controller, Observer, ObserverResult, ObserverTask, run_observer_task
from observerbench.observers.numbers import finite_or_none
from observerbench.observers.results import metric_events, observer_notes, result_of, store_for, write_result
from observerbench.recorder.runs.reader import EpisodeLog, episodes_of, run_start
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.workers.execution import HERE, Progress
from observerbench.recording.execute import execute
from observerbench.recording.runs import first_attempt
from observerbench.recording.settings import RecordSettings
from observerbench.schemas.events.observers import EpisodeMetric, ObserverTruth
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source
from observerbench.storage.writer import LogWriter
from observerbench.tasks.components import FixedDirection, ProportionalController, is_custom
from observerbench.tasks.pong.estimators import CurrentGap, InterceptGap
from observerbench.tasks.pong.hindsight import mean_metrics, score_episode
from observerbench.tasks.pong.policy import ObserverPolicy
from observerbench.tasks.report import Report, Request, side_by_side, task_settings

TASK = "atari_pong"


class PongSettings(Struct, frozen=True):
    """The recorder checks the ranges of the settings that it shares.

    `policy` is accepted so that a recording's config serves here too. The observer takes its place.
    """

    task: Literal["atari_pong"] | None = None
    episodes: int = 1
    seed: int | None = None
    max_steps: int | None = None
    hold: int | None = None
    sticky: float | None = None
    noop_max: int | None = None
    observation: Literal["ram", "vision"] | None = None
    deadband: Annotated[float, Meta(ge=0)] = 2.0
    controller_gain: float = 1.0
    policy: str | None = None
    store: str | None = None


def evaluate_atari_pong_observer(
    observer: Observer[Any, Any, Any], *, config: Mapping[str, Any], outdir: str | os.PathLike[str]
) -> ObserverResult:
    """Play and score an outside observer with the benchmark's controller.

    Args:
        observer: Estimates the paddle's gap from the object dictionary.
        config: Settings such as `episodes`, `seed` and `max_steps`.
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
    controller = _benchmark_controller(task_settings(PongSettings, TASK, config))
    return run_observer_task(ObserverTask(TASK, "", run_observer), observer, controller, config=config, outdir=outdir)


def run_observer(*, observer: Any, controller: Any, config: Mapping[str, Any], outdir: Path) -> ObserverResult:
    return _evaluate(observer, controller, task_settings(PongSettings, TASK, config), outdir, lambda steps: None)


def run_bundled(request: Request) -> Report:
    settings = request.settings(PongSettings)
    results = []
    for estimator in (CurrentGap(), InterceptGap()):
        observer = Observer(estimator.name, estimator, FixedDirection(1.0, "down"), {"implementation": "bundled"})
        outdir = request.outdir / observer.name
        results.append(_evaluate(observer, _benchmark_controller(settings), settings, outdir, request.progress))
    notes = [f"The bundled observers play in place of the config's policy, {settings.policy!r}."]
    return side_by_side(results, notes if settings.policy else [])


def _benchmark_controller(settings: PongSettings) -> ProportionalController:
    return ProportionalController(settings.controller_gain)


def _evaluate(
    observer: Observer[Any, Any, Any],
    controller: Controller[Any, float],
    settings: PongSettings,
    outdir: Path,
    progress: Progress,
) -> ObserverResult:
    custom = is_custom(controller, _benchmark_controller(settings))
    notes = observer_notes(observer, controller, custom_controller=custom)
    shared = {key: value for key, value in asdict(settings).items() if key not in ("controller_gain", "policy")}
    policy = ObserverPolicy(observer, controller, settings.deadband)
    recording = settings_from(RecordSettings, shared | {"task": TASK})
    attempt = first_attempt(recording, policy, {"controller_gain": settings.controller_gain, **notes})
    store, run_id = open_source(store_for(settings.store, outdir), create=True), attempt.plan.run_id
    execute(RunWriter(store.run_folder(run_id)), attempt, HERE.pool(), progress, policy.measurement)
    result = _score_run(store, run_id)
    write_result(result, outdir)
    return result


def _score_run(store: Source, run_id: str) -> ObserverResult:
    log = store.run(run_id)
    episodes = episodes_of(log)
    with LogWriter(store.run_folder(run_id)) as writer:
        scores = [_log_hindsight(episode, writer) for episode in episodes]
        result = result_of(run_start(log), store, mean_metrics(scores))
        writer.append(*metric_events(result))
    result.metadata["unfinished_episodes"] = sum(episode.end_reason != "terminated" for episode in episodes)
    return result


def _log_hindsight(episode: EpisodeLog, writer: LogWriter) -> dict[str, float]:
    found, ids = score_episode(episode), (episode.log.name, episode.id)
    writer.append(
        *(ObserverTruth(*ids, step, truth) for step, truth in found.truths.items()),
        *(EpisodeMetric(*ids, name, finite_or_none(value)) for name, value in found.metrics.items()),
    )
    return found.metrics
