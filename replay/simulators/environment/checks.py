"""Verifying episodes of one copy of an environment.

An episode matches if it replays alone, or in order after its copy's earlier episodes. So it has one outcome however it
is selected. A whole copy is tried in order first, which takes one pass, and a few episodes alone first.
"""

import pickle
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from observerbench.recorder.runs.copies import (
    copy_of,
    description_of,
    earlier_episodes,
    episodes_of_copies,
    ordinal_of,
    unstepped_resets,
)
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.values import env_start
from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.environment.player import Player
from observerbench.replay.simulators.environment.rebuild import omitted_arguments
from observerbench.replay.simulators.environment.withheld import unless_withheld
from observerbench.replay.verdict import Verdict, verdict_of
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError, UnreadableError

Chosen = Sequence[tuple[EpisodeLog, int]]
"""Episodes of one copy in their order, each with the step to stop comparing at."""


def check_copy(chosen: Chosen, options: ReplayOptions, progress: Progress = no_progress) -> dict[str, Verdict]:
    described = required_description(chosen[0][0])
    verdicts, unordered = {}, {}
    with Player(described, options) as player:
        for place, (episode, stop) in enumerate(chosen):
            in_order = ordinal_of(episode) == place
            verdicts[episode.id] = verdict = _attempt(player, episode, stop, in_order)
            if verdict.outcome != "match" and not in_order:
                unordered[episode.id] = stop
            progress(stop)
    last = next((episode for episode, _ in reversed(chosen) if episode.id in unordered), None)
    if last is not None:
        verdicts |= _in_order(last, unordered, described, options)
    doubts = _Doubts(described, options)
    for episode, stop in chosen:
        if verdicts[episode.id].outcome != "match":
            verdicts[episode.id] = unless_withheld(doubts.settle(episode, stop, verdicts[episode.id]), episode, options)
    return verdicts


def required_description(episode: EpisodeLog) -> Environment:
    if (described := description_of(episode)) is None:
        raise episode.damage("its run does not describe its environment")
    return described


def _attempt(player: Player, episode: EpisodeLog, stop: int, in_order: bool) -> Verdict:
    try:
        verdict = player.play(episode, in_order=in_order, stop=stop)
    except (CannotVerifyError, UnreadableError) as error:
        return verdict_of(error)
    if in_order and (earlier := ordinal_of(episode)):
        return verdict.noting(f"Replayed in order, after {earlier:,} earlier episode{'s' * (earlier > 1)} of its copy.")
    return verdict


def _in_order(
    last: EpisodeLog, stops: Mapping[str, int], described: Environment, options: ReplayOptions
) -> dict[str, Verdict]:
    """For as long as the log has every episode of the copy."""
    verdicts = {}
    with Player(described, options) as player:
        for place, episode in enumerate([*earlier_episodes(last), last]):
            if ordinal_of(episode) != place:
                break
            verdict = _attempt(player, episode, stops.get(episode.id, 0), True)
            if episode.id in stops:
                verdicts[episode.id] = verdict
    return verdicts


class _Doubts:
    """Finds why an episode did not match, where the cause is not the recording."""

    def __init__(self, described: Environment, options: ReplayOptions) -> None:
        self._described, self._options = described, options
        self._copy: list[EpisodeLog] | None = None
        self._diverged: str | None = None

    def settle(self, episode: EpisodeLog, stop: int, verdict: Verdict) -> Verdict:
        if verdict.outcome == "damaged":
            return verdict
        with Player(self._described, self._options) as player:
            alone, settings = _attempt(player, episode, stop, False), player.settings()
            again = _attempt(player, episode, stop, False) if episode.start.ordinal is None else alone
        if alone.outcome == "match":
            return alone
        if verdict.outcome == "diverged" and self._options.make_env is None:
            omitted = omitted_arguments(self._described, in_info=verdict.channel == "info")
            if omitted:
                return _cannot(
                    f"{self._described.name} could not be rebuilt as it was: its spec omits {' and '.join(omitted)}. "
                    "Name a function that makes it: --make-env MODULE:NAME, or make_env= in Python."
                )
        if verdict.outcome == "diverged" and (verdict.channel == "info" or alone.channel == "info"):
            return verdict if verdict.channel == "info" else alone
        if lacking := self._lacking(episode):
            return _cannot(f"It does not replay alone, and replaying in order needs {lacking}.")
        if verdict.outcome != "diverged":
            return verdict
        with Player(self._described, self._options) as other:
            with _watched_global_generators() as drawn:
                twin = _attempt(other, episode, stop, False)
            expected = other.settings() if self._described.attributes is None else self._described.attributes
        changed = [name for name, digest in settings.items() if expected.get(name, digest) != digest]
        changed += [name for name, digest in expected.items() if "." in name and other.statistics.get(name) != digest]
        if changed:
            return _cannot(
                f"{self._described.name} could not be rebuilt as it was: it differs in {' and '.join(changed[:3])}, "
                "by chance or by a change before the recording. Name a function that makes it as it was: "
                "--make-env MODULE:NAME, or make_env= in Python."
            )
        if twin != alone:
            return verdict.noting(
                "Two replays differ from each other too: the environment draws on more than its np_random."
            )
        if again != alone and verdict.step == 0 and episode.run.task == "gymnasium":
            return _cannot(
                "The environment keeps state across resets, and format 1 did not record those that no step followed."
            )
        if drawn:
            return verdict.noting(
                f"The environment draws on {' and '.join(drawn)}, which the trainer and other copies share."
            )
        earlier, self._diverged = self._diverged, self._diverged or episode.id
        return verdict.noting(f"If the environment keeps state, {earlier} may be the cause." if earlier else None)

    def _lacking(self, episode: EpisodeLog) -> str | None:
        if self._copy is None:
            self._copy = episodes_of_copies(episode.log, range(copy_of(episode), copy_of(episode) + 1))
            self._cut = next((other for other in self._copy if not other.complete), None)
        ordinal = ordinal_of(episode)
        if ordinal >= len(self._copy) or self._copy[ordinal].id != episode.id:
            return "earlier episodes of its copy, which are not here. Export or import the whole run"
        first = self._copy[0]
        if ordinal and first.start.seed is None and env_start(first).generator is None and not unstepped_resets(first):
            return "a seed for the first reset of its copy"
        if self._cut is not None and ordinal_of(self._cut) < ordinal:
            return f"the whole of {self._cut.id}, which stopped in mid-step"
        return None


@contextmanager
def _watched_global_generators() -> Iterator[list[str]]:
    """At the end of the block, the list names those that it drew on or seeded."""

    def states() -> dict[str, bytes]:
        return {"np.random": pickle.dumps(np.random.get_state()), "random": pickle.dumps(random.getstate())}

    kept = np.random.get_state(), random.getstate()
    np.random.random(), random.random()  # or a second replay, which ends as the first did, would show no change
    before, drawn = states(), list[str]()
    try:
        yield drawn
        drawn += [name for name, state in states().items() if state != before[name]]
    finally:
        np.random.set_state(kept[0])
        random.setstate(kept[1])


def _cannot(detail: str) -> Verdict:
    return Verdict("cannot_verify", detail=detail)
