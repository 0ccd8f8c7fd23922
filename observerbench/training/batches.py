"""Shuffled batches of transitions, in bounded memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from observerbench.recorder.spaces import Spaces
from observerbench.replay.arrays.assembly import shared_kind
from observerbench.replay.arrays.atari import agent_stack
from observerbench.replay.arrays.spaces import as_arrays, representatives, shared_spaces
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import MakeEnv
from observerbench.schemas import trees
from observerbench.schemas.errors import InputError
from observerbench.storage.scan import Integers
from observerbench.training.arguments import check_count
from observerbench.training.buffer import Buffered
from observerbench.training.patches import painted
from observerbench.training.sampling import Stacks
from observerbench.training.stretches import ReadOptions, Share, StretchReader, divisible, game_source, value_sources

BUFFER_BYTES = 256 * 2**20

_OPEN_SOURCES = 16
_ROUNDS = 8
_LEAVING_SHARE = 4  # a full buffer lets at least a quarter go, as rearranging it costs the same for one
_EPISODES_PER_SHARD = 8  # with fewer, shards of whole episodes would be too uneven


@dataclass(frozen=True, slots=True)
class Batching:
    batch_size: int
    frame_stack: int | None
    buffer_size: int | None
    seed: int
    shard: int
    shards: int
    buffer_bytes: int = BUFFER_BYTES

    def __post_init__(self) -> None:
        for name in ("batch_size", "buffer_bytes", "shards"):
            check_count(name, getattr(self, name))
        for name in ("frame_stack", "buffer_size"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_count("seed", self.seed, least=0)
        check_count("shard", self.shard, least=0)
        if self.shard >= self.shards:
            raise InputError(f"There is no shard {self.shard} of {self.shards}: they count from 0.")


def shuffled_batches(
    indexes: Sequence[EpisodeIndex], observations: str | None, batching: Batching, make_env: MakeEnv | None = None
) -> Iterator[dict[str, Any]]:
    """Check the choice now, and return an iterator that reads as the batches are drawn."""
    samples = list(representatives(indexes))
    kind = shared_kind(samples, observations)
    spaces = shared_spaces(samples, kind)
    stack, *other_stacks = {agent_stack(episode, kind) for episode in samples}
    stacks = Stacks(None if other_stacks else stack, batching.frame_stack, zeros=False)
    random = np.random.default_rng([batching.seed, batching.shard])
    options = ReadOptions(kind, stacks.own, stacks.reach, random, make_env)
    width = _OPEN_SOURCES
    if not all(divisible(episode, kind) for episode in samples):  # all at once, they would all be at the same step
        width = min(width, sum(map(len, indexes)) // (_ROUNDS * batching.shards) + 1)
    stretches = _interleaved(_sources(indexes, batching, options), width, options.random)
    shuffled = _shuffled((Buffered.of(stretch, stacks.reach) for stretch in stretches), batching, options.random)
    return (_batch(held, rows, kind, spaces, stacks) for held, rows in _in_batches(shuffled, batching.batch_size))


def _sources(indexes: Sequence[EpisodeIndex], batching: Batching, options: ReadOptions) -> Iterator[StretchReader]:
    """Yield the shard's sources. What they hold does not depend on the seed, so shards stay disjoint with any."""
    whole_episodes = sum(map(len, indexes)) >= _EPISODES_PER_SHARD * batching.shards
    count = 0
    for table, episodes in (stretch for index in indexes for stretch in index.by_table()):
        first_stretches = (batching.shard - np.arange(count, count + len(episodes))) % batching.shards
        count += len(episodes)
        yield from _SOURCES[table](episodes, first_stretches, batching.shards, options, whole_episodes=whole_episodes)


def _sources_of_games(
    episodes: EpisodeIndex, first_stretches: Integers, shards: int, options: ReadOptions, *, whole_episodes: bool
) -> Iterator[StretchReader]:
    for place, first in enumerate(first_stretches.tolist()):
        if not whole_episodes and divisible(episodes[place], options.kind):
            yield game_source(episodes, place, slice(first, None, shards), options)
        elif first == 0:
            yield game_source(episodes, place, slice(None), options)


def _sources_of_values(
    episodes: EpisodeIndex, first_stretches: Integers, shards: int, options: ReadOptions, *, whole_episodes: bool
) -> Iterator[StretchReader]:
    if not whole_episodes:
        yield from value_sources(episodes, Share(first_stretches, shards), options)
    elif (ours := first_stretches == 0).any():
        yield from value_sources(episodes.take(ours), Share(first_stretches[ours], 1), options)


_SOURCES = {"atari_steps": _sources_of_games, "env_steps": _sources_of_values}


def _interleaved(sources: Iterable[StretchReader], width: int, random: np.random.Generator) -> Iterator[Transitions]:
    """Open the sources in a random order, `width` at a time, and take each stretch from a random open one."""
    listed = list(sources)
    waiting = (listed[number] for number in random.permutation(len(listed)))
    opened = list(islice(waiting, width))
    while opened:
        number = int(random.integers(len(opened)))
        if (stretch := next(opened[number], None)) is None:
            opened[number : number + 1] = islice(waiting, 1)  # the next source takes its place, if one is left
        elif len(stretch):
            yield stretch


def _shuffled(stretches: Iterable[Buffered], batching: Batching, random: np.random.Generator) -> Iterator[Buffered]:
    """Whenever the buffer is over either limit, let random transitions leave it. At the end, all do."""
    most = batching.buffer_size or math.inf
    held: list[Buffered] = []
    count = size = 0  # weighing is slow, so `size` goes on counting what has left until that makes it too large
    for stretch in stretches:
        held.append(stretch)
        count, size = count + len(stretch), size + stretch.weigh()
        while count and (count > most or size > batching.buffer_bytes):
            held = [Buffered.join(held)]
            if size > batching.buffer_bytes:
                size = held[0].weigh()
            if count > most or size > batching.buffer_bytes:
                order, count = random.permutation(count), int(min(most, count - 1 - count // _LEAVING_SHARE))
                held, leaving = [held[0].take(order[:count])], held[0].take(order[count:])
                yield leaving
    if count:
        yield Buffered.join(held).take(random.permutation(count))


def _in_batches(shuffled: Iterable[Buffered], size: int) -> Iterator[tuple[Buffered, slice]]:
    """Yield the rows of each batch, with what holds them."""
    waiting: list[Buffered] = []
    for some in shuffled:
        waiting.append(some)
        if (count := sum(map(len, waiting))) >= size:
            held = Buffered.join(waiting)
            waiting = [held.take(slice(count - count % size, None))]
            yield from ((held, slice(first, first + size)) for first in range(0, count - size + 1, size))
            del held
    if sum(map(len, waiting)):
        yield Buffered.join(waiting), slice(None)


def _batch(held: Buffered, rows: slice, kind: str, spaces: Spaces, stacks: Stacks) -> dict[str, Any]:
    columns, history = trees.map_leaves(np.copy, trees.take(held.columns, rows)), held.history[rows]

    def frames_at(slots: Integers) -> trees.Tree:
        frames = held.frames.take(history.take(slots.ravel()))
        if kind == "rgb":
            return painted(frames.tolist(), slots.shape)
        arrays = as_arrays(spaces.observation, frames)
        return trees.map_leaves(lambda array: array.reshape(*slots.shape, *array.shape[1:]), arrays)

    # Observations and next ones are one block, which malloc reuses. Two went back to the system after every batch.
    before_and_after = np.arange(2)[:, None]
    slots = np.arange(stacks.reach, history.size, history.shape[1]) + before_and_after
    seen = stacks.take(frames_at, slots, columns.pop("ages") + before_and_after)
    return {
        "observations": trees.take(seen, 0),
        "next_observations": trees.take(seen, 1),
        "actions": as_arrays(spaces.action, held.actions.take(np.arange(len(held))[rows])),
        **columns,
        "episode_ids": columns["episode_ids"].tolist(),
    }
