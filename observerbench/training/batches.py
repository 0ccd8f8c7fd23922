"""Shuffled batches of transitions, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.wrapper.spaces import Spaces
from observerbench.replay.arrays.reading import observation_kind
from observerbench.replay.arrays.stacking import in_lists, shared_spaces, stacked, stacked_outcomes
from observerbench.schemas.errors import InputError
from observerbench.training.patches import painted
from observerbench.training.transitions import Transition, divisible, stretches_of

_OPEN_EPISODES = 16
_EPISODES_PER_SHARD = 8  # with fewer, shards of whole episodes would be too uneven


@dataclass(frozen=True, slots=True)
class Batching:
    batch_size: int
    frame_stack: int | None
    buffer_size: int
    seed: int
    shard: int
    shards: int

    def __post_init__(self) -> None:
        lowest = {"batch_size": 1, "frame_stack": 1, "buffer_size": 1, "seed": 0, "shard": 0, "shards": 1}
        for name, least in lowest.items():
            value = getattr(self, name)
            valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
            if not valid and (name, value) != ("frame_stack", None):
                raise InputError(f"{name} must be a whole number of at least {least}, found {value!r}.")
        if self.shard >= self.shards:
            raise InputError(f"There is no shard {self.shard} of {self.shards}: they count from 0.")


def shuffled_batches(
    episodes: Sequence[EpisodeLog], observations: str | None, batching: Batching
) -> Iterator[dict[str, Any]]:
    """Checks the choice now, and reads as the batches are drawn."""
    spaces = shared_spaces(episodes)
    (kind,) = {observation_kind(episode, observations) for episode in episodes}
    random = np.random.default_rng([batching.seed, batching.shard])
    stretches = _interleaved(_shard(episodes, kind, batching, random), random)
    transitions = _shuffled(stretches, batching.buffer_size, random)
    return (_batch(some, kind, spaces, batching.frame_stack) for some in in_lists(transitions, batching.batch_size))


def _shard(
    episodes: Sequence[EpisodeLog], kind: str, batching: Batching, random: np.random.Generator
) -> Iterator[Iterator[list[Transition]]]:
    """What a shard holds does not depend on the seed, so shards stay disjoint whatever each is given."""
    whole = len(episodes) >= _EPISODES_PER_SHARD * batching.shards
    depth = int(batching.frame_stack or 1)
    for place in random.permutation(len(episodes)).tolist():
        episode, offset = episodes[place], (batching.shard - place) % batching.shards
        if not whole and divisible(episode, kind):
            yield stretches_of(episode, kind, depth, slice(offset, None, batching.shards), random)
        elif offset == 0:
            yield stretches_of(episode, kind, depth, slice(None), random)


def _interleaved(
    episodes: Iterator[Iterator[list[Transition]]], random: np.random.Generator
) -> Iterator[list[Transition]]:
    opened = list(islice(episodes, _OPEN_EPISODES))
    while opened:
        place = int(random.integers(len(opened)))
        if (stretch := next(opened[place], None)) is not None:
            yield stretch
        else:
            opened[place : place + 1] = islice(episodes, 1)


def _shuffled(stretches: Iterable[list[Transition]], size: int, random: np.random.Generator) -> Iterator[Transition]:
    """Once the buffer is full, each new transition takes the place of a random one."""
    buffer: list[Transition] = []
    for stretch in stretches:
        room = size - len(buffer)
        buffer += stretch[:room]
        rest = stretch[room:]
        for transition, place in zip(rest, random.integers(size, size=len(rest)).tolist(), strict=True):
            yield buffer[place]
            buffer[place] = transition
    yield from (buffer[place] for place in random.permutation(len(buffer)))


def _batch(transitions: list[Transition], kind: str, spaces: Spaces, depth: int | None) -> dict[str, Any]:
    shape = (len(transitions),) if depth is None else (len(transitions), depth)
    before = [frame for transition in transitions for frame in transition.frames[:-1]]
    after = [frame for transition in transitions for frame in transition.frames[1:]]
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
