"""Episodes of ALE's own vector environment."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from observerbench.recorder.runs.copies import copy_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.replay.agent.in_order import replay_in_order
from observerbench.replay.options import ReplayOptions
from observerbench.replay.screens.regenerate import consoles
from observerbench.replay.seek import read_script
from observerbench.replay.simulators.base import Group, Work
from observerbench.replay.simulators.console.simulator import ConsoleSimulator
from observerbench.replay.verdict import MATCH, Verdict, check_split, verdict_of
from observerbench.schemas.errors import CannotVerifyError, StorageError, warn
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import StepReplayed
from observerbench.storage.sources.source import Source
from observerbench.storage.writer import LogWriter


class AleVectorSimulator(ConsoleSimulator):
    """An episode of ALE's own vector environment, whose log lacks the RAM and the game's own rewards."""

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        assert self.episode.atari is not None
        yield check_split(self.episode, seed=self.episode.atari.origin.seed)

    def group(self) -> Group:
        return Group(check_in_order, self.episode.log, copy_of(self.episode), fills=True)

    def rewards(self) -> Iterator[float]:
        logged = {row.step: row.reward for row in self.episode.log.events(StepReplayed, self.episode.id)}
        if len(logged) >= len(self.episode):
            return map(logged.__getitem__, range(len(self.episode)))
        script = read_script(self.episode)
        return (step.reward for step in script.play(script.console_at(0)))

    def observations(self, kind: str) -> Iterator[Any]:
        if kind != "ram":
            return super().observations(kind)
        return (np.frombuffer(console.ram, np.uint8) for console in consoles(read_script(self.episode)))


def check_in_order(
    chosen: Sequence[tuple[EpisodeLog, int]], options: ReplayOptions, progress: Progress
) -> dict[str, Verdict]:
    """A logged start is only a cache, so an episode that differs from one is played again without."""
    verdicts = _in_order(chosen, options, progress, cached=True)
    failed = [pair for pair in chosen if verdicts[pair[0].id].outcome == "diverged"]
    again = _in_order(failed, options, no_progress, cached=False) if failed else {}
    return verdicts | {name: verdict for name, verdict in again.items() if verdict.outcome == "match"}


def _in_order(
    chosen: Sequence[tuple[EpisodeLog, int]], options: ReplayOptions, progress: Progress, *, cached: bool
) -> dict[str, Verdict]:
    stops, verdicts = {episode.id: stop for episode, stop in chosen}, {}
    with ExitStack() as stack:
        fill = options.store and stack.enter_context(_filling(options.store, chosen[0][0].log.name))
        while left := [episode for episode, _ in chosen if episode.id not in verdicts]:
            try:
                for episode, replay in replay_in_order(left[-1], left[0], cached=cached):
                    if episode.id in stops:
                        late = replay.verdict.step is not None and stops[episode.id] <= replay.verdict.step < len(
                            episode
                        )
                        verdicts[episode.id] = (MATCH if late else replay.verdict).noting(
                            "Replayed in order within its copy."
                        )
                        progress(stops[episode.id])
                    if fill and replay.facts:
                        fill(*replay.facts)
            except CannotVerifyError as error:
                verdicts[next(episode.id for episode in left if episode.id not in verdicts)] = verdict_of(error)
    return verdicts


@contextmanager
def _filling(store: Source, run_id: str) -> Iterator[Callable[..., None]]:
    """A store that refuses the raw scores does not stop the check."""
    writer = LogWriter(store.run_folder(run_id))
    refused: list[StorageError] = []

    def fill(*events: Event) -> None:
        try:
            if not refused:
                writer.append(*events)
        except StorageError as error:
            refused.append(error)

    yield fill
    with suppress(StorageError):
        writer.close()
    if refused:
        warn(f"The raw scores were not saved. {refused[0]}")
