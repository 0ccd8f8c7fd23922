"""Reaching the steps of one copy's episode in a live environment, for pictures and for `env_at`."""

from collections.abc import Iterator
from contextlib import ExitStack

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.values.copies import find_playback, unbroken_history
from observerbench.replay.values.playing import CopyReplay, Playback, States
from observerbench.replay.verdict import MATCH, diverged_at


def copy_positions(
    episode: EpisodeLog,
    options: ReplayOptions,
    render_mode: str | None,
    stack: ExitStack,
    *,
    wrapped: bool = False,
    by_own_steps: bool = False,
) -> Iterator[EnvironmentSimulator]:
    """Yield the one simulator before each step of the episode, and after the last. `stack` closes it.

    `wrapped` is as in a `Playback`, and `by_own_steps` as in `CopyReplay.positions`. This raises `DivergedError` where
    the trajectory differs from the recording.
    """
    only = EpisodeIndex.of([episode])
    playback, history = _way_to_play(episode, only, options, wrapped)
    replay = stack.enter_context(CopyReplay(only if history is None else history, options, playback, render_mode))
    if history is not None:
        for ordinal in range(len(history) - 1):
            replay.check(ordinal, 0, in_order=True)
        replay.go_on_with(only)
    comparer = replay.comparer()
    for _ in replay.positions(0, comparer, in_order=history is not None, by_own_steps=by_own_steps):
        if comparer.first is not MATCH:
            break
        yield replay.simulator
    if comparer.first is not MATCH:
        raise diverged_at(episode.id, None if comparer.differs_at_reset else comparer.first.step)


def _way_to_play(
    episode: EpisodeLog, only: EpisodeIndex, options: ReplayOptions, wrapped: bool
) -> tuple[Playback, EpisodeIndex | None]:
    """Return the playback, and the copy's episodes up to this one if it is to be played in order.

    It is first played alone to its end, because state that was carried over may show only after the wanted step.
    """
    playback, alone = find_playback(episode, options, wrapped=wrapped)
    if alone.outcome == "match" or alone.channel == "info":
        return playback, None
    history = unbroken_history(only, only.numbers.item())
    if len(history) <= only.ordinals.item():
        return playback, None
    # The first episode needs no order, so it shows which states the environment must be given.
    playback = (
        find_playback(history[0], options, wrapped=wrapped)[0] if playback.states is not States.NONE else playback
    )
    return playback, history
