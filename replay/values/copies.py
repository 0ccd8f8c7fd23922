"""Replaying episodes of one copy of an environment, each alone or else in order."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import ReplayOptions
from observerbench.replay.ordering import alone_or_in_order
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.values.diagnosis import MismatchDiagnosis
from observerbench.replay.values.playing import CopyReplay
from observerbench.replay.values.stored import index_of_copies
from observerbench.replay.values.withheld import unless_withheld
from observerbench.replay.verdict import MATCH, Verdict, diverged_at
from observerbench.storage.scan import Integers


def check_copy(
    episodes: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress = no_progress
) -> list[Verdict]:
    """Check episodes of one copy, given in their order, each up to its step in `stops`.

    They are first played in one pass. For a whole copy that is in order, and for a few episodes it is alone.
    """
    follows = episodes.ordinals == np.arange(len(episodes))  # whether all the copy's earlier episodes come before it
    found: dict[int, Verdict] = {}

    def in_one_pass(places: Sequence[int]) -> dict[int, Verdict]:
        with CopyReplay(episodes, options) as replay:
            for place in places:
                found[place] = replay.check(place, stops.item(place), in_order=follows.item(place))
                progress(stops.item(place))
        return found

    def in_order(places: Sequence[int]) -> dict[int, Verdict]:
        wanted = {episodes.numbers.item(place): place for place in places if not follows[place]}
        if wanted and len(history := _unbroken_history(episodes, max(wanted))):
            with CopyReplay(history, options) as replay:
                for ordinal, number in enumerate(history.numbers.tolist()):
                    if number in wanted:
                        found[wanted[number]] = replay.check(ordinal, stops.item(wanted[number]), in_order=True)
                    else:
                        replay.check(ordinal, 0, in_order=True)
        return found

    def alone_and_afresh(places: Sequence[int]) -> dict[int, Verdict]:
        diagnosis = MismatchDiagnosis(episodes, options)
        diagnosed = {place: diagnosis.diagnose(place, stops.item(place), found[place]) for place in places}
        return {place: unless_withheld(verdict, episodes[place], options) for place, verdict in diagnosed.items()}

    return list(alone_or_in_order(range(len(episodes)), in_one_pass, in_order, alone_and_afresh).values())


def check_alone(episode: EpisodeLog, options: ReplayOptions) -> Verdict:
    """Play an episode to its end in a fresh environment."""
    with CopyReplay(EpisodeIndex.of([episode]), options) as replay:
        return replay.check(0, len(episode), in_order=False)


def copy_positions(
    episode: EpisodeLog, options: ReplayOptions, render_mode: str | None, stack: ExitStack
) -> Iterator[EnvironmentSimulator]:
    """Yield the one simulator before each step of the episode, and after the last. `stack` closes it.

    This raises `DivergedError` where the trajectory differs from the recording.
    """
    only = EpisodeIndex.of([episode])
    history = _history_to_play(episode, only, options)
    replay = stack.enter_context(CopyReplay(only if history is None else history, options, render_mode))
    if history is not None:
        for ordinal in range(len(history) - 1):
            replay.check(ordinal, 0, in_order=True)
        replay.go_on_with(only)
    comparer = replay.comparer()
    for _ in replay.positions(0, comparer, in_order=history is not None):
        if comparer.first is not MATCH:
            break
        yield replay.simulator
    if comparer.first is not MATCH:
        raise diverged_at(episode.id, None if comparer.differs_at_reset else comparer.first.step)


def _history_to_play(episode: EpisodeLog, only: EpisodeIndex, options: ReplayOptions) -> EpisodeIndex | None:
    """Return the copy's episodes up to this one if it is to be played in order, and None if it is to be played alone.

    It is first played alone to its end, because state that was carried over may show only after the wanted step.
    """
    if only.ordinals.item() == 0:
        return only
    alone = check_alone(episode, options)
    if alone.outcome == "match" or alone.channel == "info":
        return None
    history = _unbroken_history(only, only.numbers.item())
    return history if len(history) > only.ordinals.item() else None


def _unbroken_history(episodes: EpisodeIndex, last: int) -> EpisodeIndex:
    """Index their copy's episodes up to the one numbered `last`, for as long as the log has every one."""
    copy = episodes.copies.item(0)
    whole = index_of_copies(episodes.log, episodes.run_id, range(copy, copy + 1))
    unbroken = np.logical_and.accumulate(whole.ordinals == np.arange(len(whole)))
    return whole.take(unbroken & (whole.numbers <= last))
