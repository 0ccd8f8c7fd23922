"""The one assembler of transitions, under `Episode.arrays`, the training reads and the exports.

Stored values come in bulk from the reader. An Atari game's observations come from a replay, a part at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import Spaces
from observerbench.replay.arrays.contents import ATARI_KINDS, contents_of
from observerbench.replay.arrays.games import AGENT, GamePart, game_parts
from observerbench.replay.arrays.spaces import as_arrays
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.schemas.errors import InputError, suggestion
from observerbench.storage.scan import BUCKET_BYTES, Integers

Observe = Callable[[GamePart], Iterator[Any]]
"""Gives a part's observations in the form that the caller wants them: one for each step, and one more."""

_VALUE_COLUMNS = ("observation", "next_observation", "action", "reward", "terminated", "truncated")
_MOST_GAME_STEPS = 1024


@dataclass(frozen=True, slots=True)
class Transitions:
    """Some steps of one run: a stretch of a long episode, or many short ones. Each array has an item for each.

    A *part* is an episode, or for `agent` in Atari one of the agent's own episodes in a game, which `part` numbers.
    `ages` count the earlier steps of each one's part, and `is_last` marks the steps that end theirs.

    `frames` has each observation once. A step was chosen on the one at `before`, and led to the one just after that.
    The ends of `agent` are those that the agent got, so a part that was cut short has neither.
    """

    episodes: EpisodeIndex
    part: int
    places: Integers
    steps: Integers
    ages: Integers
    is_last: NDArray[np.bool_]
    frames: Values
    before: Integers
    actions: Values
    rewards: NDArray[np.float64]
    terminations: NDArray[np.bool_]
    truncations: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.steps)

    def take(self, rows: NDArray[Any] | slice) -> "Transitions":
        """Return some of the steps. They keep all of the frames."""
        return Transitions(
            episodes=self.episodes,
            part=self.part,
            places=self.places[rows],
            steps=self.steps[rows],
            ages=self.ages[rows],
            is_last=self.is_last[rows],
            frames=self.frames,
            before=self.before[rows],
            actions=self.actions.take(rows),
            rewards=self.rewards[rows],
            terminations=self.terminations[rows],
            truncations=self.truncations[rows],
        )

    def closed(self) -> "Transitions":
        """Return the same, with a part that stopped without terminating truncated at its last step."""
        return replace(self, truncations=self.truncations | (self.is_last & ~self.terminations))

    def by_episode(self) -> Iterator["Transitions"]:
        """Yield the steps of each episode in turn, with just its frames."""
        edges = [0, *(np.flatnonzero(np.diff(self.places)) + 1).tolist(), len(self)]
        for first, stop in pairwise(edges):
            own = self.take(slice(first, stop))
            frames = self.frames.take(slice(own.before[0], own.before[-1] + 2))
            yield replace(own, frames=frames, before=own.before - own.before[0])


def observation_kind(episode: EpisodeLog, asked: str | None, default: str = "rgb") -> str:
    """Return the kind of observation to assemble, for what the user asked of this episode."""
    if asked == AGENT:
        return AGENT
    if asked is not None and asked not in ATARI_KINDS:
        raise InputError(f"Unknown observations {asked!r}. {suggestion(str(asked), (*ATARI_KINDS, AGENT))}")
    return contents_of(episode).observation_kind(asked, default)


def observed_spaces(episode: EpisodeLog, kind: str) -> Spaces | None:
    """Return the spaces of an episode's transitions, or None for a game in which the agent took no step."""
    return _assembler_of(episode).spaces(episode, kind)


def part_steps(episode: EpisodeLog, kind: str) -> list[Integers]:
    """Return the steps of each of an episode's parts. A game in which the agent took no step has no parts."""
    return _assembler_of(episode).part_steps(episode, kind)


def assemble(
    episodes: EpisodeIndex, kind: str, observe: Observe | None = None, chunk_bytes: int = BUCKET_BYTES
) -> Iterator[Transitions]:
    """Yield the episodes' transitions in order, about `chunk_bytes` at a time. `observe` serves only for games."""
    for table, some in episodes.by_table():
        yield from _ASSEMBLERS[table].transitions(some, kind, observe, chunk_bytes)


class _StoredAssembler:
    """Assembles episodes that store their values. Each is one part."""

    def spaces(self, episode: EpisodeLog, kind: str) -> Spaces | None:
        return contents_of(episode).spaces()

    def part_steps(self, episode: EpisodeLog, kind: str) -> list[Integers]:
        return [np.arange(len(episode))]

    def observations(self, episode: EpisodeLog, kind: str) -> Iterator[Any]:
        return contents_of(episode).observations(kind)

    def transitions(
        self, episodes: EpisodeIndex, kind: str, observe: Observe | None, chunk_bytes: int
    ) -> Iterator[Transitions]:
        return stored_transitions(episodes, kind, chunk_bytes=chunk_bytes)

    def joined(self, observations: Iterable[Values], count: int) -> Values:
        return Values.join(list(observations))


class _GameAssembler:
    """Assembles Atari games, whose observations come from a replay."""

    def spaces(self, episode: EpisodeLog, kind: str) -> Spaces | None:
        return next((part.spaces for part in game_parts(episode, kind)), None)

    def part_steps(self, episode: EpisodeLog, kind: str) -> list[Integers]:
        return [part.steps for part in game_parts(episode, kind)]

    def observations(self, episode: EpisodeLog, kind: str) -> Iterator[Any]:
        """Yield the observations of the game's first part."""
        return game_parts(episode, kind)[0].observations()

    def transitions(
        self, episodes: EpisodeIndex, kind: str, observe: Observe | None, chunk_bytes: int
    ) -> Iterator[Transitions]:
        for place, episode in enumerate(episodes):
            for part in filter(len, game_parts(episode, kind)):
                observations = part.observations() if observe is None else observe(part)
                for first, frames in _overlapping(observations, chunk_bytes):
                    yield game_transitions(episodes, place, part, first, frames)

    def joined(self, observations: Iterable[Values], count: int) -> Values:
        """Join `count` screens in place, as holding all of the pieces would double the memory."""
        whole, filled = None, 0
        for some in observations:
            if whole is None:
                whole = np.empty((count, *some.arrays.shape[1:]), some.arrays.dtype)
            whole[filled : filled + len(some)] = some.arrays
            filled += len(some)
        assert whole is not None
        return Values.of_array(whole)


_ASSEMBLERS: dict[str, _StoredAssembler | _GameAssembler] = {
    "env_steps": _StoredAssembler(),
    "atari_steps": _GameAssembler(),
}


def _assembler_of(episode: EpisodeLog) -> _StoredAssembler | _GameAssembler:
    return _ASSEMBLERS[kind_of(episode).step_table]


def stored_transitions(
    episodes: EpisodeIndex, kind: str, steps: range | None = None, chunk_bytes: int = BUCKET_BYTES
) -> Iterator[Transitions]:
    """Yield the transitions of episodes that store their values, or just these `steps` of each."""
    columns = (*_VALUE_COLUMNS, "agent_reward") if kind == AGENT else _VALUE_COLUMNS
    for chunk in read(episodes, columns, steps, chunk_bytes):
        frames, before = chunk.observation_sequence()
        transitions = Transitions(
            episodes=chunk.episodes,
            part=0,
            places=chunk.places,
            steps=chunk.steps,
            ages=chunk.steps,
            is_last=chunk.is_last,
            frames=frames,
            before=before,
            actions=chunk.actions,
            rewards=_agent_rewards(chunk) if kind == AGENT else chunk.array("reward"),
            terminations=chunk.array("terminated"),
            truncations=chunk.array("truncated"),
        )
        yield transitions if kind == AGENT else transitions.closed()


def game_transitions(episodes: EpisodeIndex, place: int, part: GamePart, first: int, frames: Values) -> Transitions:
    """Return the transitions between consecutive observations of a part, which begin with that of its step `first`."""
    ages = np.arange(first, first + len(frames) - 1)
    outcomes = part.outcomes
    transitions = Transitions(
        episodes=episodes,
        part=part.number,
        places=np.full(len(ages), place),
        steps=part.steps[ages],
        ages=ages,
        is_last=ages == len(part) - 1,
        frames=frames,
        before=ages - first,
        actions=Values.of_array(outcomes.actions[ages]),
        rewards=outcomes.rewards[ages],
        terminations=outcomes.terminations[ages],
        truncations=outcomes.truncations[ages],
    )
    return transitions if part.kind == AGENT else transitions.closed()


def episode_arrays(episode: EpisodeLog, observations: str | None) -> dict[str, Any]:
    """Return what `Episode.arrays` does."""
    kind, spaces = observation_kind(episode, observations), contents_of(episode).spaces()
    assembler = _assembler_of(episode)
    if not (parts := assembler.part_steps(episode, kind)):
        raise InputError(f"Episode {episode.id} stopped before its agent took a step, so it has no 'agent' arrays.")
    if not len(episode):
        return _arrays_without_steps(spaces, kind, Values.of(list(assembler.observations(episode, kind))))

    chunks: list[Transitions] = []
    finals: list[Values] = []

    def chosen_on() -> Iterator[Values]:
        """Yield the observation before each step, and the last of all. The rest of each chunk is kept."""
        for chunk in assemble(EpisodeIndex.of([episode]), kind):
            yield chunk.frames.take(slice(0, -1))
            if chunk.is_last[-1]:
                finals.append(chunk.frames.take(np.array([-1])))
            chunks.append(replace(chunk, frames=Values.of([])))
        yield finals[-1]

    seen = assembler.joined(chosen_on(), sum(map(len, parts)) + 1)
    arrays = {
        "observations": as_arrays(spaces.observation, seen),
        "actions": as_arrays(spaces.action, Values.join([chunk.actions for chunk in chunks])),
        "rewards": np.concatenate([chunk.rewards for chunk in chunks]),
        "terminations": np.concatenate([chunk.terminations for chunk in chunks]),
        "truncations": np.concatenate([chunk.truncations for chunk in chunks]),
    }
    if kind == AGENT:
        arrays["steps"] = np.concatenate([chunk.steps for chunk in chunks])
        arrays["episode_lengths"] = np.concatenate([chunk.ages[chunk.is_last] + 1 for chunk in chunks])
        arrays["final_observations"] = as_arrays(spaces.observation, Values.join(finals))
    return arrays


def _arrays_without_steps(spaces: Spaces, kind: str, first_observation: Values) -> dict[str, Any]:
    arrays = {
        "observations": as_arrays(spaces.observation, first_observation),
        "actions": as_arrays(spaces.action, Values.of([])),
        "rewards": np.empty(0, np.float64),
        "terminations": np.empty(0, bool),
        "truncations": np.empty(0, bool),
    }
    if kind == AGENT:
        arrays["steps"] = np.empty(0, np.int64)
        arrays["episode_lengths"] = np.zeros(1, np.int64)
        arrays["final_observations"] = as_arrays(spaces.observation, first_observation)
    return arrays


def _agent_rewards(chunk: Chunk) -> NDArray[np.float64]:
    return np.array(pc.coalesce(chunk.column("agent_reward"), chunk.column("reward")).to_numpy(zero_copy_only=False))


def _overlapping(observations: Iterator[Any], chunk_bytes: int) -> Iterator[tuple[int, Values]]:
    """Yield a part's observations in chunks, each with the number of its first, which is the last of the one before."""
    last, first = next(observations), 0
    size = last.nbytes if isinstance(last, np.ndarray) else len(last) if isinstance(last, bytes) else 1
    count = min(_MOST_GAME_STEPS, chunk_bytes // max(1, size) + 1)
    while len(frames := list(chain([last], islice(observations, count)))) > 1:
        yield first, _frame_values(frames)
        last, first = frames[-1], first + len(frames) - 1


def _frame_values(frames: Sequence[Any]) -> Values:
    """Return a game's observations as one array, or as objects if an `Observe` has given them another form."""
    return Values.of_array(np.array(frames)) if isinstance(frames[0], np.ndarray) else Values.of(frames)
