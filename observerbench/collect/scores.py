"""An offline score as a run of its own, beside the recordings that it is about."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from observerbench.inspection.episode import Episode, Store, given_episodes, log_of, store_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.episodes.kind import kind_of
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.observers import Metric
from observerbench.schemas.events.runs import RunStarted
from observerbench.schemas.events.scores import mean_metrics, scored_episode
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

ScoreEpisode = Callable[[EpisodeLog, RunWriter], dict[str, float]]
"""Logs the scores of an episode's steps, and returns its metrics."""


@dataclass(frozen=True)
class OfflineScores:
    """The run that holds the scores. `metrics` are the means of `by_episode`, whose keys are episode ids."""

    run_id: str
    store: Store
    metrics: dict[str, float]
    by_episode: dict[str, dict[str, float]]


def episodes_to_score(episodes: Iterable[Episode]) -> list[Episode]:
    """Return the episodes, each once. They must be of one game and set of actions, or their mean would say nothing."""
    chosen = list(dict.fromkeys(given_episodes(episodes)))
    for episode in chosen:
        if _game_of(episode) != _game_of(chosen[0]):
            raise InputError(
                f"Episodes {chosen[0].episode_id} and {episode.episode_id} differ in their game or its actions. "
                "Score them apart."
            )
        if episode.end_reason is None:
            raise InputError(f"Episode {episode.episode_id} is still being recorded. Score it when it has ended.")
    return chosen


def _game_of(episode: Episode) -> tuple[str, bool]:
    return episode.game, kind_of(log_of(episode)).full_action_space


def log_scores(
    started: RunStarted, episodes: Sequence[Episode], score: ScoreEpisode, store: StorePath | None
) -> OfflineScores:
    """Score the episodes in a new run, which keeps each one's metrics as soon as it is scored."""
    source = store_of(episodes[0]) if store is None else open_source(store, create=True)
    if not source.writable:
        raise InputError(f"{source.path} is read-only. Give store= to say where the scores go.")
    by_episode = {}
    with RunWriter.start(source, started) as run:
        for episode in episodes:
            event = partial(scored_episode, started.run_id, episode.episode_id, episode.seed, recorded=True)
            try:
                by_episode[episode.episode_id] = found = score(log_of(episode), run)
            except BaseException as error:
                error.add_note(f"Run {started.run_id} stopped in {episode.episode_id}, and keeps the scores before it.")
                with suppress(StorageError):
                    run.append(event(None))
                raise
            run.append(event(found))
        means = mean_metrics(by_episode.values())
        for name, mean in means.items():
            run.append(Metric(started.run_id, started.task, started.policy, name, None if math.isnan(mean) else mean))
    return OfflineScores(started.run_id, Store(source), means, by_episode)
