"""Scoring an observer on Pong games that were recorded without it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from observerbench.collect.scores import OfflineScores, episodes_to_score, log_scores
from observerbench.inspection.episode import Episode
from observerbench.observers.contract import Observer, reset_components
from observerbench.observers.results import observer_notes
from observerbench.recorder.games.pong import Pong
from observerbench.recorder.policy import policy_seed
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.atari.seek import seek
from observerbench.replay.observations import ObservationSpec
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.scores import ScoredEstimate
from observerbench.storage.sources.source import StorePath
from observerbench.tasks.pong.hindsight import hindsight
from observerbench.tasks.pong.policy import TARGET, measure


def score_observer(
    observer: Observer[Any, Any, Any], episodes: Iterable[Episode], *, store: StorePath | None = None
) -> OfflineScores:
    """Give recorded Pong observations to an observer, and log its estimates against the hindsight truth.

    Args:
        observer: Estimates the paddle's gap from the object dictionary. It steers nothing here.
        episodes: Any recordings of Pong. They are not changed.
        store: Where the scores go. By default, the first episode's store.

    Returns:
        The scores, whose metric is `estimate_error`. Each estimate is in the view `observer_steps`.

    Raises:
        InputError: An episode, or an answer of the observer, is not valid.
        DivergedError: An episode does not replay as it was recorded.

    Example:
        >>> observer = Observer("level", CurrentGap(), FixedDirection(1.0))
        >>> list(score_observer(observer, record("atari_pong", max_steps=70).episodes).metrics)
        ['estimate_error']
    """
    notes, chosen = observer_notes(observer, None, custom_controller=False), episodes_to_score(episodes)
    if chosen[0].game != Pong.game:
        raise InputError(f"Episode {chosen[0].episode_id} is of {chosen[0].game}, and only Pong has a truth to score.")
    started = run_started("score_observer", observer.name, {"episodes": len(chosen), **notes})
    return log_scores(started, chosen, partial(_score, observer), store)


def _score(observer: Observer[Any, Any, Any], episode: EpisodeLog, run: RunWriter) -> dict[str, float]:
    found, run_id, estimates = hindsight(*seek(episode, 0, len(episode))), run.folder.path.name, []
    reset_components((observer.estimator, observer.direction_provider), policy_seed(episode.start.seed or 0))
    for step, state in enumerate(ObservationSpec("objects").recorded(episode)):
        estimate, direction = measure(observer, state, step)
        run.append(
            ScoredEstimate(run_id, episode.id, step, TARGET, estimate, [direction], None, found.truths.get(step))
        )
        estimates.append(estimate)
    return {"estimate_error": found.error_of(estimates)}
