"""Shuffled batches of transitions, in bounded memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.wrapper.spaces import Spaces
from observerbench.replay.arrays.reading import observation_kind
from observerbench.replay.arrays.stacking import in_lists, shared_spaces, stacked, stacked_outcomes
from observerbench.schemas.errors import InputError
from observerbench.training.arguments import check_count
from observerbench.training.held import Weight, whole
from observerbench.training.patches import painted
from observerbench.training.transitions import Transition, divisible, stretches_of

BUFFER_BYTES = 256 * 2**20

_OPEN_EPISODES = 16
_ROUNDS = 8
_OWN_BYTES = 300  # of a transition, apart from its observations and its action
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
        for name in ("batch_size", "frame_stack", "buffer_size", "buffer_bytes", "shards"):
            if name not in ("frame_stack", "buffer_size") or getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_count("seed", self.seed, least=0)
        check_count("shard", self.shard, least=0)
        if self.shard >= self.shards:
            raise InputError(f"There is no shard {self.shard} of {self.shards}: they count from 0.")


def shuffled_batches(
    episodes: Sequence[EpisodeLog], observations: str | None, batching: Batching
) -> Iterator[dict[str, Any]]:
    """Checks the choice now, and reads as the batches are drawn."""
    spaces = shared_spaces(episodes)
    (kind,) = {observation_kind(episode, observations) for episode in episodes}
    random = np.random.default_rng([batching.seed, batching.shard])
    width = _OPEN_EPISODES
    if not all(divisible(episode, kind) for episode in episodes):  # all at once, they would all be at the same step
        width = min(width, len(episodes) // (_ROUNDS * batching.shards) + 1)
    transitions = _shuffled(_interleaved(_shard(episodes, kind, batching, random), width, random), batching, random)
    return (_batch(some, kind, spaces, batching.frame_stack) for some in in_lists(transitions, batching.batch_size))


def _shard(
    episodes: Sequence[EpisodeLog], kind: str, batching: Batching, random: np.random.Generator
) -> Iterator[Iterator[list[Transition]]]:
    """What a shard holds does not depend on the seed, so shards stay disjoint whatever each is given."""
    plenty = len(episodes) >= _EPISODES_PER_SHARD * batching.shards
    depth = int(batching.frame_stack or 1)
    for place in random.permutation(len(episodes)).tolist():
        episode, offset = episodes[place], (batching.shard - place) % batching.shards
        if not plenty and divisible(episode, kind):
            yield stretches_of(episode, kind, depth, slice(offset, None, batching.shards), random)
        elif offset == 0:
            yield stretches_of(episode, kind, depth, slice(None), random)


def _interleaved(
    episodes: Iterator[Iterator[list[Transition]]], width: int, random: np.random.Generator
) -> Iterator[list[Transition]]:
    opened = list(islice(episodes, width))
    while opened:
        place = int(random.integers(len(opened)))
        if (stretch := next(opened[place], None)) is not None:
            yield stretch
        else:
            opened[place : place + 1] = islice(episodes, 1)


def _shuffled(
    stretches: Iterable[list[Transition]], batching: Batching, random: np.random.Generator
) -> Iterator[Transition]:
    """Whenever the buffer is over either limit, a random transition leaves it."""
    buffer, weight, most = list[Transition](), Weight(), batching.buffer_size or math.inf
    for stretch in stretches:
        buffer += stretch
        for transition in stretch:
            weight.change((*transition.frames, transition.outcome.action), 1)
        while len(buffer) > most or weight.bytes + _OWN_BYTES * len(buffer) > batching.buffer_bytes:
            place = int(random.random() * len(buffer))
            leaving, buffer[place] = buffer[place], buffer[-1]
            buffer.pop()
            weight.change((*leaving.frames, leaving.outcome.action), -1)
            yield leaving
    yield from (buffer[place] for place in random.permutation(len(buffer)))


def _batch(transitions: list[Transition], kind: str, spaces: Spaces, depth: int | None) -> dict[str, Any]:
    shape = (len(transitions),) if depth is None else (len(transitions), depth)
    before = [whole(frame) for transition in transitions for frame in transition.frames[:-1]]
    after = [whole(frame) for transition in transitions for frame in transition.frames[1:]]
    if kind == "rgb":  # as one block, which malloc reuses; two went back to the system after every batch
        observations, next_observations = painted(before + after, (2, *shape))
    else:
        observations, next_observations = (stacked(spaces.observation, frames, shape) for frames in (before, after))
    return {
        "observations": observations,
        "next_observations": next_observations,
        **stacked_outcomes(spaces.action, [transition.outcome for transition in transitions]),
        "episode_ids": [transition.episode_id for transition in transitions],
        "steps": np.array([transition.step for transition in transitions]),
    }
