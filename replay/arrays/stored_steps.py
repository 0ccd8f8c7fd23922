"""The transitions of episodes that store their values.

Mostly an episode is one part, and each of its rows is a transition. There are two exceptions:

- An Atari game of EnvPool has only the newest frame of each stack. For `agent`, each life is a part, and the rows
  between lives are left out.
- An episode may lack its last observation. If it terminated, nothing is learned from that observation, so the step is
  kept and zeros hold its place. If it was truncated, the step is left out, and the part is truncated one step sooner.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import VALUES
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.arrays.views import AGENT
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import Form, kind_in
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stacks import FrameStack, StackOffsets, pool_stack
from observerbench.replay.episodes.stored import Values
from observerbench.schemas.errors import warn
from observerbench.storage.log import Log
from observerbench.storage.scan import BUCKET_BYTES, Integers

_VALUE_COLUMNS = ("observation", "next_observation", "action", "reward", "terminated", "truncated")
_MOST_STEPS = 2**40


class Positions(NamedTuple):
    """Where some rows stand in their parts, as in `Transitions`."""

    places: Integers
    steps: Integers
    parts: Integers
    ages: Integers
    is_last: NDArray[np.bool_]


class _Gaps:
    """The rows of some episodes that are no transitions. Each ends the part before it."""

    def __init__(self, episodes: EpisodeIndex, kind: str) -> None:
        self._lengths = episodes.lengths
        keys = [np.array([-1, np.iinfo(np.int64).max])]  # every row has one on each side
        if (lacking := episodes.lacks_last_observation).any():
            cut = np.flatnonzero(lacking & ~episodes.terminated)
            keys.append(_keys(cut, episodes.lengths[cut] - 1))
        if kind == AGENT:
            for _, games in episodes.of_form(Form.POOL_GAME):
                for rows, places in episodes.take(games).scan("env_steps", ["step", "by_agent"]):
                    between = ~rows["by_agent"].fill_null(True).to_numpy()
                    keys.append(_keys(games[places[between]], rows["step"].to_numpy()[between]))
        self._keys = np.sort(np.concatenate(keys))

    def __len__(self) -> int:
        return len(self._keys) - 2

    def locate(self, places: Integers, steps: Integers) -> tuple[Positions, NDArray[np.bool_]]:
        """Return the positions of some rows, and which of them are transitions."""
        keys, firsts = _keys(places, steps), _keys(places, 0)
        following = self._keys.searchsorted(keys)
        ages = keys - np.maximum(self._keys[following - 1] + 1, firsts)
        is_last = (steps == self._lengths[places] - 1) | (self._keys[following] == keys + 1)
        parts = following - self._keys.searchsorted(firsts)
        return Positions(places, steps, parts, ages, is_last), self._keys[following] != keys


def _keys(places: Integers, steps: Integers | int) -> Integers:
    return places.astype(np.int64) * _MOST_STEPS + steps


def gives_agent_rewards(log: Log, kind: str) -> bool:
    """Return whether a run's transitions have the rewards that came out of its wrappers.

    By default those of `RecordEpisodes` do, as it stands for the environment that it was put around.
    """
    return kind == AGENT or (kind == VALUES and not kind_in(log, 0, None).is_of_training)


def agent_rewards(chunk: Chunk) -> NDArray[np.float64]:
    """Return the rewards that the agent got, of a chunk that has `reward` and `agent_reward`."""
    return np.array(pc.coalesce(chunk.column("agent_reward"), chunk.column("reward")).to_numpy(zero_copy_only=False))


def stored_transitions(
    episodes: EpisodeIndex, kind: str, steps: range | None = None, chunk_bytes: int = BUCKET_BYTES
) -> Iterator[Transitions]:
    """Yield the transitions of the episodes, or just those among these `steps` of each."""
    if episodes.lacks_last_observation.any():
        warn(
            f"Run {episodes.run_id} has episodes whose last observation is missing. Where one terminated, zeros hold "
            "the place of that observation. Where one was truncated, its last step is left out."
        )
    chunks = _with_whole_stacks(episodes, kind, steps, chunk_bytes)
    if not (gaps := _Gaps(episodes, kind)):
        yield from chunks
        return
    for rows in chunks:
        found, kept = gaps.locate(rows.places, rows.steps)
        if kept.any():
            is_cut = found.is_last & ~rows.terminations & episodes.lacks_last_observation[rows.places]
            rows = replace(rows, parts=found.parts, ages=found.ages, is_last=found.is_last)
            yield replace(rows, truncations=rows.truncations | is_cut).only(kept)


def stored_positions(episodes: EpisodeIndex, kind: str) -> Iterator[Positions]:
    """Yield where the episodes' transitions stand in their parts, without reading their values."""
    gaps = _Gaps(episodes, kind)
    for chunk in read(episodes, []):
        found, kept = gaps.locate(chunk.places, chunk.steps)
        yield Positions._make(array[kept] for array in found)


def stored_part_steps(episode: EpisodeLog, kind: str) -> list[Integers]:
    """Return the steps of each of an episode's parts."""
    steps = np.arange(len(episode))
    if not len(steps) or not (gaps := _Gaps(EpisodeIndex.of([episode]), kind)):
        return [steps]
    found, kept = gaps.locate(np.zeros_like(steps), steps)
    return np.split(steps[kept], np.flatnonzero(found.is_last[kept]) + 1)[:-1]


def row_transitions(
    episodes: EpisodeIndex, kind: str, steps: range | None = None, chunk_bytes: int = BUCKET_BYTES
) -> Iterator[Transitions]:
    """Yield a transition for each row, with its observations as they are stored."""
    of_agent, of_lives = gives_agent_rewards(episodes.log, kind), kind == AGENT
    columns = list(_VALUE_COLUMNS)
    if of_agent:
        columns.append("agent_reward")
    if of_lives:
        columns.append("agent_terminated")
    for chunk in read(episodes, columns, steps, chunk_bytes):
        frames, before = chunk.observation_sequence()
        terminations = chunk.array("terminated")
        if of_lives:
            terminations |= chunk.column("agent_terminated").fill_null(False).to_numpy(zero_copy_only=False)
        transitions = Transitions(
            episodes=chunk.episodes,
            places=chunk.places,
            parts=np.zeros(len(chunk), np.int64),
            steps=chunk.steps,
            numbers=chunk.steps,
            opens_row=np.ones(len(chunk), bool),
            ages=chunk.steps,
            is_last=chunk.is_last,
            frames=frames,
            before=before,
            actions=chunk.actions,
            rewards=agent_rewards(chunk) if of_agent else chunk.array("reward"),
            terminations=terminations,
            truncations=chunk.array("truncated"),
        )
        yield transitions if kind == AGENT else transitions.closed()


def _with_whole_stacks(
    episodes: EpisodeIndex, kind: str, steps: range | None, chunk_bytes: int
) -> Iterator[Transitions]:
    """Yield a transition for each row. Where only the newest frame of a stack is stored, those before it are added."""
    sizes = np.ones(len(episodes), np.int64)
    for recording, places in episodes.of_form(Form.POOL_GAME):
        sizes[places] = pool_stack(recording).size
    for first, stop in pairwise([*np.flatnonzero(np.diff(sizes, prepend=0)).tolist(), len(sizes)]):
        some = episodes if stop - first == len(episodes) else episodes.take(slice(first, stop))
        stack = FrameStack(sizes.item(first))
        with_earlier = None if steps is None else range(max(0, steps.start - stack.size + 1), steps.stop)
        chunks = row_transitions(some, kind, with_earlier, chunk_bytes // stack.size)
        for rows in chunks if stack.size == 1 else _stacked(chunks, stack):
            rows = replace(rows, episodes=episodes, places=rows.places + first)
            if (wanted := rows.steps >= (steps.start if steps else 0)).all():
                yield rows
            elif wanted.any():
                yield rows.only(wanted)


def _stacked(chunks: Iterator[Transitions], stack: FrameStack) -> Iterator[Transitions]:
    """Put each frame into a stack with those before it in its game. The first fills the places before it."""
    offsets, earlier = StackOffsets([stack]), Values.of([])
    for rows in chunks:
        frames, ages = Values.join([earlier, rows.frames]).arrays, np.empty(len(rows.frames), np.intp)
        ages[rows.before], ages[rows.before + 1] = rows.steps, rows.steps + 1
        places = offsets.places(np.arange(len(earlier), len(frames)), ages)
        yield replace(rows, frames=Values.of_array(stack.joined(frames.take(places, 0, mode="clip"), 1)))
        earlier = Values.of_array(frames[-stack.size : -1].copy())  # the next chunk has the last frame again
