"""Verifying episodes of ALE's own vector environment, and logging the raw scores that only a replay can tell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from observerbench.recorder.jobs.execution import Progress, no_progress
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.in_order import replay_in_order
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import ReplayOptions
from observerbench.replay.ordering import alone_or_in_order
from observerbench.replay.verdict import MATCH, Verdict, verdict_of
from observerbench.schemas.errors import CannotVerifyError, StorageError, warn
from observerbench.schemas.events.base import Event
from observerbench.storage.scan import Integers
from observerbench.storage.sources.source import Source
from observerbench.storage.writer import LogWriter


def check_ale_copy(
    chosen: EpisodeIndex, last_steps: Integers, options: ReplayOptions, progress: Progress
) -> list[Verdict]:
    """Check episodes of one copy. A logged start is only a cache, so one that differs from it is tried without."""
    stops = dict(zip(chosen, last_steps.tolist(), strict=True))
    first_found: dict[EpisodeLog, Verdict] = {}

    def from_logged_starts(episodes: Sequence[EpisodeLog]) -> dict[EpisodeLog, Verdict]:
        first_found.update(_check(episodes, stops, options, progress, cached=True))
        return first_found

    def from_a_seed(episodes: Sequence[EpisodeLog]) -> dict[EpisodeLog, Verdict]:
        diverged = [episode for episode in episodes if first_found[episode].outcome == "diverged"]
        again = _check(diverged, stops, options, no_progress, cached=False) if diverged else {}
        return {episode: verdict for episode, verdict in again.items() if verdict.outcome == "match"}

    verdicts = alone_or_in_order(list(stops), from_logged_starts, from_a_seed)
    return [verdicts[episode] for episode in stops]


def _check(
    episodes: Sequence[EpisodeLog],
    stops: Mapping[EpisodeLog, int],
    options: ReplayOptions,
    progress: Progress,
    *,
    cached: bool,
) -> dict[EpisodeLog, Verdict]:
    left, verdicts = {episode.id: episode for episode in episodes}, {}
    with ExitStack() as stack:
        append = None
        if options.store is not None:
            append = stack.enter_context(_appending(options.store, episodes[0].log.name))
        while left:
            try:
                for played, replayed in replay_in_order(episodes[-1], next(iter(left.values())), cached=cached):
                    if (episode := left.pop(played.id, None)) is not None:
                        verdict = replayed.verdict
                        if verdict.step is not None and stops[episode] <= verdict.step < len(episode):
                            verdict = MATCH  # it differs only after the chosen steps
                        verdicts[episode] = verdict.noting("Replayed in order within its copy.")
                        progress(stops[episode])
                    if append is not None and replayed.facts:
                        append(*replayed.facts)
            except CannotVerifyError as error:
                verdicts[left.pop(next(iter(left)))] = verdict_of(error)
    return verdicts


@contextmanager
def _appending(store: Source, run_id: str) -> Iterator[Callable[..., None]]:
    """Give a function that appends events to the run. A store that refuses them does not stop the check."""
    writer = LogWriter(store.run_folder(run_id))
    refused: list[StorageError] = []

    def append(*events: Event) -> None:
        try:
            if not refused:
                writer.append(*events)
        except StorageError as error:
            refused.append(error)

    try:
        yield append
    finally:
        with suppress(StorageError):
            writer.close()
    if refused:
        warn(f"The raw scores were not saved. {refused[0]}")
