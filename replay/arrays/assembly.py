"""The one assembler of transitions, under `Episode.arrays`, the training reads and the exports.

Stored values come in bulk from the reader. An Atari game's observations come from a replay, a part at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import Spaces
from observerbench.replay.arrays.atari import GamePart, game_parts
from observerbench.replay.arrays.contents import ATARI_KINDS, VALUES, contents_of
from observerbench.replay.arrays.one_agent import (
    OneAgent,
    agent_part_steps,
    agent_transitions,
    check_agent_choice,
    no_transitions,
)
from observerbench.replay.arrays.replayed import with_replayed_frames
from observerbench.replay.arrays.spaces import as_arrays, different_spaces, shared_spaces, stacking_spaces
from observerbench.replay.arrays.stored_steps import row_transitions, stored_part_steps, stored_transitions
from observerbench.replay.arrays.transitions import NO_ROW, Transitions
from observerbench.replay.arrays.unwrapped import kept_transitions
from observerbench.replay.arrays.views import AGENT, ENV, TAKERS, VIEWS
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.stored import Values
from observerbench.replay.episodes.unwrapped import own_parts
from observerbench.replay.options import MakeEnv
from observerbench.schemas.errors import InputError, suggestion
from observerbench.storage.scan import BUCKET_BYTES, Integers

Observe = Callable[[GamePart], Iterator[Any]]
"""Gives a part's observations in the form that the caller wants them: one for each step, and one more."""

_MOST_GAME_STEPS = 1024


def observation_kind(episode: EpisodeLog, asked: str | None, default: str = "rgb") -> str:
    """Return the kind of observation to assemble, for what the user asked of this episode."""
    check_agent_choice(episode, asked)
    if asked in VIEWS or isinstance(asked, OneAgent):
        return asked
    if asked is not None and asked not in ATARI_KINDS:
        raise InputError(f"Unknown observations {asked!r}. {suggestion(str(asked), (*ATARI_KINDS, *VIEWS))}")
    return contents_of(episode).observation_kind(asked, default)


def shared_kind(episodes: Sequence[EpisodeLog], asked: str | None, default: str = "rgb") -> str:
    """Return the one kind of observation that the user's choice means for episodes that are to be stacked together."""
    if asked not in VIEWS and not isinstance(asked, OneAgent):
        shared_spaces(episodes, VALUES)
    first, *others = kinds = {observation_kind(episode, asked, default): episode for episode in episodes}
    if others:
        raise different_spaces(kinds[first], kinds[others[0]])
    return first


def observed_spaces(episode: EpisodeLog, kind: str) -> Spaces | None:
    """Return the spaces of an episode's transitions, or None for a game in which the agent took no step."""
    return _assembler_of(episode, kind).spaces(episode, kind)


def part_steps(episode: EpisodeLog, kind: str) -> list[Integers]:
    """Return the steps of each of an episode's parts. A game in which the agent took no step has no parts."""
    return _assembler_of(episode, kind).part_steps(episode, kind)


def assemble(
    episodes: EpisodeIndex,
    kind: str,
    observe: Observe | None = None,
    chunk_bytes: int = BUCKET_BYTES,
    make_env: MakeEnv | None = None,
) -> Iterator[Transitions]:
    """Yield the episodes' transitions in order, about `chunk_bytes` at a time.

    `observe` serves only for games, and `make_env` only for `env`, where the log has digests for observations.
    """
    for table, some in episodes.by_table():
        yield from _assembler(table, kind).transitions(some, kind, observe, chunk_bytes, make_env)


class _StoredAssembler:
    """Assembles episodes that store their values."""

    def spaces(self, episode: EpisodeLog, kind: str) -> Spaces | None:
        return stacking_spaces(episode, kind)

    def part_steps(self, episode: EpisodeLog, kind: str) -> list[Integers]:
        return stored_part_steps(episode, kind)

    def observations(self, episode: EpisodeLog, kind: str) -> Iterator[Any]:
        return contents_of(episode).observations(kind)

    def transitions(
        self, episodes: EpisodeIndex, kind: str, observe: Observe | None, chunk_bytes: int, make_env: MakeEnv | None
    ) -> Iterator[Transitions]:
        return stored_transitions(episodes, kind, chunk_bytes=chunk_bytes)

    def joined(self, observations: Iterable[Values], count: int) -> Values:
        return Values.join(list(observations))


class _OwnStepsAssembler(_StoredAssembler):
    """Assembles the unwrapped environment's own steps in episodes of values. Each of its resets begins a part."""

    def part_steps(self, episode: EpisodeLog, kind: str) -> list[Integers]:
        if not kind_of(episode).two_views:
            return super().part_steps(episode, kind)
        return [np.array([NO_ROW if row is None else row for row in part.rows]) for part in own_parts(episode)]

    def transitions(
        self, episodes: EpisodeIndex, kind: str, observe: Observe | None, chunk_bytes: int, make_env: MakeEnv | None
    ) -> Iterator[Transitions]:
        if (lacking := np.flatnonzero(episodes.lacks_last_observation)).size:
            raise InputError(
                f"Episode {episodes[lacking[0]].id} cannot give the observations 'env', because its vector environment "
                "did not give its last observation. Choose agent, or leave the choice out."
            )
        return with_replayed_frames(kept_transitions(episodes, chunk_bytes), make_env, chunk_bytes)


class _OneAgentAssembler(_StoredAssembler):
    """Assembles one agent's transitions in episodes of several. Each time that it joins one begins a part."""

    def __init__(self, agent: str) -> None:
        self._agent = agent

    def part_steps(self, episode: EpisodeLog, kind: str) -> list[Integers]:
        return agent_part_steps(episode, self._agent)

    def transitions(
        self, episodes: EpisodeIndex, kind: str, observe: Observe | None, chunk_bytes: int, make_env: MakeEnv | None
    ) -> Iterator[Transitions]:
        return agent_transitions(episodes, self._agent, chunk_bytes)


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
        self, episodes: EpisodeIndex, kind: str, observe: Observe | None, chunk_bytes: int, make_env: MakeEnv | None
    ) -> Iterator[Transitions]:
        for place, episode in enumerate(episodes):
            for part in filter(len, game_parts(episode, kind)):
                observations = part.observations() if observe is None else observe(part)
                for first, frames in _overlapping(observations, chunk_bytes):
                    yield game_transitions(episodes, place, part, first, frames)

    def joined(self, observations: Iterable[Values], count: int) -> Values:
        """Join `count` screens in place, as holding all of the pieces would double the memory."""
        pieces = iter(observations)
        if (first := next(pieces)).layout is None:
            return Values.join([first, *pieces])
        whole, filled = np.empty((count, *first.arrays.shape[1:]), first.arrays.dtype), 0
        for some in chain([first], pieces):
            whole[filled : filled + len(some)] = some.arrays
            filled += len(some)
        return Values.of_array(whole)


_Assembler = _StoredAssembler | _GameAssembler

_ASSEMBLERS: dict[str, _Assembler] = {"env_steps": _StoredAssembler(), "atari_steps": _GameAssembler()}
_ASSEMBLERS_OF_ENV = _ASSEMBLERS | {"env_steps": _OwnStepsAssembler()}


def _assembler(table: str, kind: str) -> _Assembler:
    if isinstance(kind, OneAgent):
        return _OneAgentAssembler(kind.agent)
    return (_ASSEMBLERS_OF_ENV if kind == ENV else _ASSEMBLERS)[table]


def _assembler_of(episode: EpisodeLog, kind: str) -> _Assembler:
    return _assembler(kind_of(episode).step_table, kind)


def game_transitions(episodes: EpisodeIndex, place: int, part: GamePart, first: int, frames: Values) -> Transitions:
    """Return the transitions between consecutive observations of a part, which begin with that of its step `first`."""
    ages = np.arange(first, first + len(frames) - 1)
    outcomes, steps = part.outcomes, part.steps[ages]
    transitions = Transitions(
        episodes=episodes,
        places=np.full(len(ages), place),
        parts=np.full(len(ages), part.number),
        steps=steps,
        numbers=ages if part.kind == ENV else steps,
        opens_row=(ages == 0) | (steps != part.steps[ages - 1]),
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


def episode_arrays(episode: EpisodeLog, observations: str | None, make_env: MakeEnv | None = None) -> dict[str, Any]:
    """Return an episode's transitions as a dictionary of arrays, for `Episode.arrays`."""
    kind = observation_kind(episode, observations)
    spaces, assembler = stacking_spaces(episode, kind), _assembler_of(episode, kind)
    if kind != ENV and (alone := EpisodeIndex.of([episode])).lacks_last_observation[0]:
        return _arrays_without_last_observation(spaces, kind, list(row_transitions(alone, kind)))
    if not (parts := assembler.part_steps(episode, kind)):
        if isinstance(kind, OneAgent):
            raise no_transitions(episode, kind.agent)
        raise InputError(
            f"Episode {episode.id} stopped before its {TAKERS[kind]} took a step, so it has no {kind!r} arrays."
        )
    if not len(episode):
        return _arrays_without_steps(spaces, kind, Values.of(list(assembler.observations(episode, kind))))

    chunks: list[Transitions] = []
    finals: list[Values] = []

    def chosen_on() -> Iterator[Values]:
        """Yield the observation before each step, and the last of all. The rest of each chunk is kept."""
        for chunk in assemble(EpisodeIndex.of([episode]), kind, make_env=make_env):
            yield chunk.frames.take(chunk.before if chunk.is_last[:-1].any() else slice(0, -1))
            if chunk.is_last.any():
                finals.append(chunk.frames.take(chunk.before[chunk.is_last] + 1))
            chunks.append(replace(chunk, frames=Values.of([])))
        yield finals[-1].take(slice(-1, None))

    seen = assembler.joined(chosen_on(), sum(map(len, parts)) + 1)
    return _joined_arrays(spaces, kind, chunks, seen, Values.join(finals))


def _joined_arrays(
    spaces: Spaces, kind: str, chunks: list[Transitions], seen: Values, finals: Values
) -> dict[str, Any]:
    arrays = {
        "observations": as_arrays(spaces.observation, seen),
        "actions": as_arrays(spaces.action, Values.join([chunk.actions for chunk in chunks])),
        "rewards": np.concatenate([chunk.rewards for chunk in chunks]),
        "terminations": np.concatenate([chunk.terminations for chunk in chunks]),
        "truncations": np.concatenate([chunk.truncations for chunk in chunks]),
    }
    if kind in VIEWS or isinstance(kind, OneAgent):
        arrays["steps"] = np.concatenate([chunk.steps for chunk in chunks])
        arrays["episode_lengths"] = np.concatenate([chunk.ages[chunk.is_last] + 1 for chunk in chunks])
        arrays["final_observations"] = as_arrays(spaces.observation, finals)
    return arrays


def _arrays_without_last_observation(spaces: Spaces, kind: str, chunks: list[Transitions]) -> dict[str, Any]:
    """Return every step, and only the observations that the actions were chosen on."""
    seen = Values.join([chunk.frames.take(chunk.before) for chunk in chunks])
    return _joined_arrays(spaces, kind, chunks, seen, seen.take(slice(0)))


def _arrays_without_steps(spaces: Spaces, kind: str, first_observation: Values) -> dict[str, Any]:
    arrays = {
        "observations": as_arrays(spaces.observation, first_observation),
        "actions": as_arrays(spaces.action, Values.of([])),
        "rewards": np.empty(0, np.float64),
        "terminations": np.empty(0, bool),
        "truncations": np.empty(0, bool),
    }
    if kind in VIEWS:
        arrays["steps"] = np.empty(0, np.int64)
        arrays["episode_lengths"] = np.zeros(1, np.int64)
        arrays["final_observations"] = as_arrays(spaces.observation, first_observation)
    return arrays


def _overlapping(observations: Iterator[Any], chunk_bytes: int) -> Iterator[tuple[int, Values]]:
    """Yield a part's observations in chunks, each with the number of its first, which is the last of the one before."""
    last, first = next(observations), 0
    count = min(_MOST_GAME_STEPS, chunk_bytes // max(1, _size_of(last)) + 1)
    while len(frames := list(chain([last], islice(observations, count)))) > 1:
        yield first, _frame_values(frames)
        last, first = frames[-1], first + len(frames) - 1


def _size_of(observation: Any) -> int:
    if isinstance(observation, np.ndarray):
        return observation.nbytes
    return len(observation) if isinstance(observation, bytes) else 1


def _frame_values(frames: Sequence[Any]) -> Values:
    """Return a game's observations as one array, or as objects if an `Observe` has given them another form."""
    return Values.of_array(np.array(frames)) if isinstance(frames[0], np.ndarray) else Values.of(frames)
