"""Episodes as short stretches of transitions, in a random order wherever that costs no replay."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from observerbench.recorder.atari.emulator import HIDDEN_STATE
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.assembly import assemble, game_transitions
from observerbench.replay.arrays.atari import GamePart, game_parts
from observerbench.replay.arrays.one_agent import OneAgent
from observerbench.replay.arrays.stored_steps import stored_transitions
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.arrays.views import AGENT, ENV
from observerbench.replay.atari.screens import PIXELS, screens, split_inputs
from observerbench.replay.atari.seek import RecordedInputs, read_inputs
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import Replays, kind_of
from observerbench.replay.episodes.stacks import FrameStack
from observerbench.replay.episodes.stored import Values
from observerbench.replay.options import MakeEnv
from observerbench.schemas.errors import DamagedError, DivergedError
from observerbench.storage.scan import Integers, bucket_edges, row_bytes
from observerbench.training.patches import patched_screens

StretchReader = Iterator[Transitions]
"""Gives stretches that are read together. It reads nothing until the first is asked for."""

_ONLY_IN_ORDER = {"atari_steps": (AGENT, ENV), "env_steps": (ENV,)}
_STRETCH_STEPS = 64
_LONGEST_STRETCH = 1024  # as it is held whole
_SOURCE_BYTES = 2**20
_ANY_SIZE = 2**62


class ReadOptions(NamedTuple):
    """What to read. Each stretch also has the `reach` frames before its first, where its episode has them.

    Only the newest frame of an observation that is a `stack` is kept.
    """

    kind: str
    stack: FrameStack | None
    reach: int
    random: np.random.Generator
    make_env: MakeEnv | None = None


class Share(NamedTuple):
    """Which stretches a shard takes. Those of an episode are every `step`th, from its own first one on."""

    firsts: Integers
    step: int


def divisible(episode: EpisodeLog, kind: str) -> bool:
    """Return whether any of an episode's stretches can be had without reading or replaying those before it."""
    recording = kind_of(episode)
    if kind not in PIXELS:
        return kind not in _ONLY_IN_ORDER[recording.step_table] and not isinstance(kind, OneAgent)
    return recording.replays is Replays.ALONE and episode.start.game not in HIDDEN_STATE


def value_sources(episodes: EpisodeIndex, share: Share, options: ReadOptions) -> Iterator[StretchReader]:
    """Yield sources of about one size: neighbouring short episodes together, and a long one in several."""
    stretches = max(1, _SOURCE_BYTES // row_bytes(episodes.log, "env_steps", episodes.chosen) // _STRETCH_STEPS)
    size = stretches * _STRETCH_STEPS
    for first, stop in pairwise(bucket_edges(episodes.lengths, size).tolist()):
        some, firsts = episodes.take(slice(first, stop)), share.firsts[first:stop]
        if options.kind == ENV or isinstance(options.kind, OneAgent):
            yield _from_own_steps(some, Share(firsts, share.step), options)
            continue
        for begin in range(0, int(some.lengths.max()), size):
            if stop - first > 1 or (firsts[0] - begin // _STRETCH_STEPS) % share.step < stretches:
                yield _from_values(some, range(begin, begin + size), Share(firsts, share.step), options)


def game_source(episodes: EpisodeIndex, place: int, share: slice, options: ReadOptions) -> StretchReader:
    """Yield the `share` of a game's stretches. One that is not divisible gives all."""
    episode = episodes[place]
    for part in filter(len, game_parts(episode, options.kind)):
        if not divisible(episode, options.kind):
            yield from _in_order(episodes, place, part, options)
        elif options.kind in PIXELS:
            yield from _from_checkpoints(episodes, place, part, share, options)
        else:
            held = list(_in_order(episodes, place, part, options))[share]
            yield from (held[number] for number in options.random.permutation(len(held)))


def _from_values(episodes: EpisodeIndex, steps: range, share: Share, options: ReadOptions) -> StretchReader:
    with_earlier = range(max(0, steps.start - options.reach), steps.stop)
    stretches = [  # no name keeps a chunk, so a source of one large stretch holds nothing once it has given that
        stretch
        for chunk in stored_transitions(episodes, options.kind, with_earlier, _ANY_SIZE)
        for stretch in _shuffled_stretches(chunk.take(chunk.steps >= steps.start), share, options)
    ]
    while stretches:
        yield stretches.pop()


def _from_own_steps(episodes: EpisodeIndex, share: Share, options: ReadOptions) -> StretchReader:
    """Read the chunks in order, as the environment's own steps, or one agent's, depend on the rows before them."""
    earlier = Values.of([])
    for chunk in assemble(episodes, options.kind, chunk_bytes=_SOURCE_BYTES, make_env=options.make_env):
        frames, before = Values.join([earlier, chunk.frames]), chunk.before + len(earlier)
        earlier = frames.take(np.arange(len(frames) - 1)[max(0, len(frames) - 1 - options.reach) :])
        yield from _shuffled_stretches(replace(chunk, frames=frames, before=before), share, options)


def _shuffled_stretches(chunk: Transitions, share: Share, options: ReadOptions) -> list[Transitions]:
    rows = np.flatnonzero((chunk.numbers // _STRETCH_STEPS) % share.step == share.firsts[chunk.places])
    firsts = options.random.permutation(np.arange(0, len(rows), _STRETCH_STEPS))
    return [chunk.take(rows[first : first + _STRETCH_STEPS]) for first in firsts]


def _in_order(episodes: EpisodeIndex, place: int, part: GamePart, options: ReadOptions) -> StretchReader:
    observations = _screens(read_inputs(part.episode), part.kind) if part.kind in PIXELS else part.observations()
    if options.stack is not None:
        observations = map(options.stack.newest, observations)
    earlier, age = [next(observations)], 0
    while new := list(islice(observations, _STRETCH_STEPS)):
        frames = earlier + new
        stretch = game_transitions(episodes, place, part, age + 1 - len(earlier), Values.of(frames))
        yield stretch.take(slice(len(earlier) - 1, None))
        earlier, age = frames[-1 - options.reach :], age + len(new)


def _from_checkpoints(
    episodes: EpisodeIndex, place: int, part: GamePart, share: slice, options: ReadOptions
) -> StretchReader:
    """Play stretches from checkpoints. If one fails its digests, the rest comes from one replay of the inputs."""
    depth = options.reach + 1
    stretches = split_inputs(part.episode, _STRETCH_STEPS, depth, any_game=True)[share]
    left = [stretches[number] for number in options.random.permutation(len(stretches))]

    def steps_of(inputs: RecordedInputs) -> range:  # the steps before them fill the stack
        return range(0 if inputs.checkpoint is None else inputs.begin + depth, inputs.stop)

    with suppress(DivergedError, DamagedError):
        while left and len(steps := steps_of(left[-1])) <= _LONGEST_STRETCH:
            frames = Values.of(list(_screens(left[-1], part.kind)))
            stretch = game_transitions(episodes, place, part, steps.stop + 1 - len(frames), frames)
            yield stretch.take(slice(len(stretch) - len(steps), None))
            left.pop()
    if left:
        wanted = np.concatenate([np.array(steps_of(inputs), np.int64) for inputs in left])
        for stretch in _in_order(episodes, place, part, options):
            yield stretch.take(np.isin(stretch.steps, wanted))


def _screens(inputs: RecordedInputs, kind: str) -> Iterator[Any]:
    return patched_screens(inputs) if kind == "rgb" else screens(inputs, kind)
