"""An observer's run: starting or resuming it, and gathering its episodes' metrics."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from observerbench.collect.attempts import first_attempt, has_work, next_attempt, reopened
from observerbench.collect.execute import execute, pool_for
from observerbench.observers.contract import Controller, Observer, ObserverResult
from observerbench.observers.results import check_same_observer, metric_events, observer_notes, result_of
from observerbench.recorder.jobs.execution import Execution, Progress
from observerbench.recorder.runs.reader import EpisodeLog, episodes_of, run_start
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.events.observers import EpisodeMetric, Metric
from observerbench.schemas.events.scores import mean_metrics
from observerbench.storage.appending import appending
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source
from observerbench.storage.writer import LogWriter
from observerbench.tasks.components import is_custom
from observerbench.tasks.pong.policy import ObserverPolicy
from observerbench.tasks.pong.scorer import ObserverScorer
from observerbench.tasks.pong.settings import PongSettings


def play(
    observer: Observer[Any, Any, Any], controller: Controller[Any, float], settings: PongSettings, progress: Progress
) -> ObserverResult:
    """Start or resume an observer's run, play it to its end, and return its result.

    `settings` must have been through `filled_in`.
    """
    custom = is_custom(controller, settings.benchmark_controller())
    notes = observer_notes(observer, controller, custom_controller=custom)
    scorer = ObserverScorer(policy := ObserverPolicy(observer, controller, settings.deadband))
    execution = Execution(settings.workers)
    if (run_id := settings.resume) is None:
        steering = {"deadband": settings.deadband, "controller_gain": settings.controller_gain}
        attempt = replace(first_attempt(settings.recording(), policy, steering | notes), scorer=scorer)
        pool, store = pool_for(attempt, execution), open_source(settings.store, create=True)
        with _offering_resume(run_id := attempt.plan.run_id):
            execute(RunWriter(store.run_folder(run_id)), attempt, pool, progress)
    else:
        with reopened(store := open_source(settings.store), run_id) as (run, log):
            check_same_observer(run_id, json.loads(run_start(log).settings), observer, controller)
            if has_work(attempt := next_attempt(log, policy, None, scorer=scorer), log):
                with _offering_resume(run_id):
                    execute(run, attempt, pool_for(attempt, execution), progress)
    return _conclude(store, run_id, scorer)


@contextmanager
def _offering_resume(run_id: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        error.add_note(f'To go on, run it again with "resume": "{run_id}" in the config.')
        raise


def _conclude(store: Source, run_id: str, scorer: ObserverScorer) -> ObserverResult:
    """Return the run's result, and log its metrics unless another process has."""
    with appending(store.run_folder(run_id), "scoring") as writer:
        episodes = episodes_of(log := store.run(run_id))
        scores = [_metrics(episode, scorer, writer) for episode in episodes]
        result = result_of(run_start(log), store, mean_metrics(scores))
        if not any(log.events(Metric)):
            writer.append(*metric_events(result))
    result.metadata["unfinished_episodes"] = sum(episode.end_reason != "terminated" for episode in episodes)
    return result


def _metrics(episode: EpisodeLog, scorer: ObserverScorer, writer: LogWriter) -> dict[str, float]:
    found = list(episode.log.events(EpisodeMetric, episode.id))
    if not found:  # the first release scored no episode until the run's end
        scorer.begin(episode.start, episode)
        writer.append(*(facts := scorer.end_facts()))
        found = [fact for fact in facts if isinstance(fact, EpisodeMetric)]
    return {each.metric: math.nan if each.value is None else each.value for each in found}
