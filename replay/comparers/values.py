"""Comparing what an environment returns with what an episode stored. Nothing is given a tolerance."""

import dataclasses
import math
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from gymnasium import spaces
from msgspec.structs import replace

from observerbench.recorder.packing import MAX_INFO_BYTES, MAX_OBSERVATION_BYTES, ValueEncoder, scalar_reward
from observerbench.recorder.spaces import Space, build_space, env_digest, spaces_of
from observerbench.replay.episodes.kind import Kind
from observerbench.replay.episodes.reader import Chunk
from observerbench.replay.episodes.stacks import RecentFrames, pool_stack
from observerbench.replay.simulators.environment import StepResult
from observerbench.replay.verdict import MATCH, Difference, ExactComparer, Verdict, diverged, first_difference
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.values import as_lists, decode, encode

QUIET_ENCODER = ValueEncoder(lambda notice: None)
"""Encodes replayed values as the recorder would, without its notices to the user."""
_FLAGS = ("terminated", "truncated")
_NO_INFO = encode({})


class RecordedStep(NamedTuple):
    """What the log has of a step's result. `info` is still a stored value, and None if it was empty."""

    step: int
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: bytes | None
    agent_reward: float | None
    env_digest: int | None
    by_agent: bool | None
    agent_terminated: bool | None


RECORDED_COLUMNS = ("next_observation", *RecordedStep._fields[2:])


def recorded_steps(chunk: Chunk) -> Iterator[RecordedStep]:
    """Yield each row of a chunk that has the `RECORDED_COLUMNS`."""
    lists = chunk.lists(RECORDED_COLUMNS[1:])
    return map(RecordedStep, chunk.steps.tolist(), chunk.next_observations.tolist(), *lists)


def env_starts(column: pa.Array | pa.ChunkedArray) -> list[EnvStart]:
    """Convert the column `env` of some episodes' starts."""
    try:
        return msgspec.convert(column.to_pylist(), list[EnvStart])
    except msgspec.ValidationError as error:
        raise DamagedError(f"A row of episode_starts is damaged: {error}.") from None


class ValueComparer(ExactComparer):
    """Keeps the `first` difference in one episode's trajectory, and apart from it the keys of `info` that differ.

    `differs_at_reset` tells whether that first difference is in what the reset returned. Where something changed the
    values on their way to the log, a subclass does the same to the replayed ones.
    """

    def __init__(self, kind: Kind, ignored: Collection[str]) -> None:
        super().__init__()
        self.differs_at_reset = False
        self._kind = kind
        self._info: Verdict | None = None
        self._keys: dict[str, None] = {}
        self._ignored = {*ignored, *kind.environment.clocked_info}

    @property
    def verdict(self) -> Verdict:
        if self.first is not MATCH or self._info is None:
            return self.first
        flags = " ".join(f"--ignore-info {shlex.quote(key)}" for key in self._keys)
        keys = " and ".join(f"info[{key!r}]" for key in self._keys)
        detail = f"The trajectory is the same: only {keys} {'differ' if len(self._keys) > 1 else 'differs'}."
        return dataclasses.replace(
            self._info, detail=f"{detail} To leave that out: {flags}, or ignore_info= in Python."
        )

    def reset(self, start: EnvStart, result: StepResult) -> None:
        observation = decode(start.observation)
        self._observation(0, "reset.observation", observation, result.observation, start.env_digest, 0.0)
        if start.info != _NO_INFO or type(result.info) is not dict or result.info:
            self._compare_info(0, "reset.info", decode(start.info), result.info)
        self.differs_at_reset = self.first is not MATCH

    def step(self, recorded: RecordedStep, result: StepResult) -> None:
        step, observation, reward, terminated, truncated, info, agent_reward, digest, _, _ = recorded
        if agent_reward is None:
            agent_reward = reward
        self._observation(step, "next_observation", observation, result.observation, digest, agent_reward)
        made = as_stored_reward(result.reward)
        own = made if result.own_reward is None else result.own_reward
        found = own, made if digest is None else agent_reward, bool(result.terminated), bool(result.truncated)
        if found != (expected := (reward, agent_reward, terminated, truncated)):
            for name, *pair in zip(("reward", "agent_reward", *_FLAGS), expected, found, strict=True):
                self.note(step, name if name in _FLAGS else "rewards", first_difference(name, *pair))
        if info is not None or result.info:
            self._compare_info(step, "info", {} if info is None else decode(info), result.info)

    def _observation(
        self, step: int, name: str, stored: Any, made: Any, digest: int | None, agent_reward: float
    ) -> None:
        if digest is not None and (both := wrapper_spaces(self._kind)) is not None:
            found = env_digest(both, made, stored, agent_reward)
            self.note(step, "observation", first_difference(f"the digest of {name} and agent_reward", digest, found))
        elif not (
            type(made) is np.ndarray is type(stored)
            and made.dtype == stored.dtype
            and made.shape == stored.shape
            and made.tobytes() == stored.tobytes()
        ):
            self.note(step, "observation", self._observation_difference(name, stored, made))

    def _compare_info(self, step: int, name: str, stored: Any, made: Any) -> None:
        if not (isinstance(stored, dict) and isinstance(made, Mapping)):
            self.note(step, "info", self._info_difference(name, stored, made))
            return
        made = QUIET_ENCODER.as_read_back(made, MAX_INFO_BYTES)
        for key in self._info_keys(stored, made):
            if str(key) in self._ignored:
                continue
            pair = (_without_clock(side.get(key, _MISSING)) for side in (stored, made))
            if found := self._info_difference(f"{name}.{key}", *pair):
                self._info = self._info or diverged(step, "info", found)
                self._keys[str(key)] = None

    def _info_keys(self, stored: dict[Any, Any], made: dict[Any, Any]) -> Iterable[Any]:
        return stored | made

    def _observation_difference(self, name: str, stored: Any, made: Any) -> Difference | None:
        return first_difference(name, stored, _as_stored(made))

    def _info_difference(self, name: str, stored: Any, made: Any) -> Difference | None:
        return first_difference(name, stored, _as_stored(made))


class _GymnasiumVectorComparer(ValueComparer):
    """Compares a copy of a vector, which cast values to its arrays' types and dropped keys that its space lacks."""

    def _observation_difference(self, name: str, stored: Any, made: Any) -> Difference | None:
        made = _within(spaces_of(self._kind.environment).observation, stored, made)
        return first_difference(name, stored, _as_batched(stored, _as_stored(made)))

    def _info_difference(self, name: str, stored: Any, made: Any) -> Difference | None:
        return first_difference(name, stored, _as_batched(stored, _as_stored(made)))


class _Sb3VectorComparer(_GymnasiumVectorComparer):
    """Compares a copy of SB3's vector, which has one flag for ends and 32-bit rewards, and adds one key to infos."""

    def __init__(self, kind: Kind, ignored: Collection[str]) -> None:
        super().__init__(kind, {*ignored, "TimeLimit.truncated"})

    def step(self, recorded: RecordedStep, result: StepResult) -> None:
        reward, stored = as_stored_reward(result.reward), recorded.reward
        if result.own_reward is not None and recorded.agent_reward is not None:
            stored = recorded.agent_reward
        if float(np.float32(reward)) == stored:
            reward = stored
        super().step(recorded, result._replace(reward=reward, truncated=result.truncated and not result.terminated))

    def _info_difference(self, name: str, stored: Any, made: Any) -> Difference | None:
        return first_difference(name, stored, _as_stored(made))


class _CopiedComparer(ValueComparer):
    """Compares an import, whose format had its own types, kept only some of `info`, and marked any cut as truncated."""

    def step(self, recorded: RecordedStep, result: StepResult) -> None:
        super().step(recorded, result._replace(truncated=True) if recorded.truncated else result)

    def _info_keys(self, stored: dict[Any, Any], made: dict[Any, Any]) -> Iterable[Any]:
        return stored

    def _observation_difference(self, name: str, stored: Any, made: Any) -> Difference | None:
        stored, made = as_lists(stored), as_lists(_as_stored(made))
        return None if stored == made else first_difference(name, stored, made)

    _info_difference = _observation_difference


class _PoolGameComparer(_GymnasiumVectorComparer):
    """Compares a game of EnvPool. The log has single frames for its stacks, and the reward and end from `info`."""

    def __init__(self, kind: Kind, ignored: Collection[str]) -> None:
        super().__init__(kind, ignored)
        self._stack = pool_stack(kind)
        self._recent = RecentFrames(self._stack)
        self._is_agents_turn = True

    @property
    def verdict(self) -> Verdict:
        if (verdict := super().verdict).outcome == "match" and (names := ", ".join(self._kind.vector_wrappers)):
            return verdict.noting(f"The environment was replayed without {names}, so agent_reward was not compared.")
        return verdict

    def reset(self, start: EnvStart, result: StepResult) -> None:
        super().reset(replace(start, observation=encode(self._stacked(decode(start.observation)))), result)

    def step(self, recorded: RecordedStep, result: StepResult) -> None:
        flags = {"by_agent": self._is_agents_turn, "agent_terminated": result.terminated}
        for name, made in flags.items():
            self.note(recorded.step, "terminated", first_difference(name, getattr(recorded, name), made))
        self._is_agents_turn = not result.terminated
        given = recorded.agent_reward if self._kind.vector_wrappers else result.reward
        is_over = result.info["terminated"] and (result.terminated or result.truncated)
        made = result._replace(reward=given, own_reward=result.info["reward"], terminated=is_over)
        super().step(recorded._replace(observation=self._stacked(recorded.observation)), made)

    def _stacked(self, frame: Any) -> Any:
        return self._stack.joined(np.array(self._recent.push(frame)), 0)


_OF_VECTOR: dict[str, type[ValueComparer]] = {
    "copies": _GymnasiumVectorComparer,
    "whole": _GymnasiumVectorComparer,
    "sb3": _Sb3VectorComparer,
    "pool": _GymnasiumVectorComparer,
    "pool_games": _PoolGameComparer,
}


def value_comparer(kind: Kind, ignored: Collection[str]) -> ValueComparer:
    """Return a comparer for one episode of this kind. `ignored` are keys of `info`."""
    if kind.vector is not None:
        return _OF_VECTOR[kind.vector.kind](kind, ignored)
    return _CopiedComparer(kind, ignored) if kind.environment.copied else ValueComparer(kind, ignored)


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


_MISSING = _Missing()


@lru_cache(maxsize=64)
def wrapper_spaces(kind: Kind) -> tuple[Space, Space] | None:
    """Return the observation space under the vector wrappers and that over them, if there are any."""
    if kind.copy_space is None:
        return None
    return build_space(kind.copy_space), build_space(kind.environment.observation_space)


def _as_stored(made: Any) -> Any:
    """Return a replayed value as the log would give it back."""
    return made if made is _MISSING else QUIET_ENCODER.as_read_back(made, MAX_OBSERVATION_BYTES)


def _without_clock(value: Any) -> Any:
    """Leave the time out of an entry of RecordEpisodeStatistics, which reads the wall clock."""
    timed = isinstance(value, dict) and value.keys() == {"r", "l", "t"}
    return {key: value[key] for key in "rl"} if timed else value


def _within(space: Space, stored: Any, made: Any) -> Any:
    """Return `made` without the keys that its space lacks, where a vector environment left them out."""
    if isinstance(space, spaces.Dict) and isinstance(stored, dict) and isinstance(made, Mapping):
        return {
            key: _within(space[key], stored.get(key), item) if key in space.spaces else item
            for key, item in made.items()
            if key in space.spaces or key in stored
        }
    if (
        isinstance(space, spaces.Tuple)
        and type(stored) is type(made) is tuple
        and len(stored) == len(made) == len(space)
    ):
        return tuple(map(_within, space.spaces, stored, made))
    return made


def _as_batched(stored: Any, made: Any) -> Any:
    """Cast a replayed value as a vector environment does when it puts its copies' numbers in arrays of one type."""
    if isinstance(stored, dict) and isinstance(made, dict):
        return {key: _as_batched(stored.get(key), item) for key, item in made.items()}
    if type(stored) is tuple and isinstance(made, tuple | list) and len(stored) == len(made):
        return tuple(map(_as_batched, stored, made))
    numeric = (int, float, np.number, np.bool_, np.ndarray)
    if not (isinstance(stored, numeric) and isinstance(made, (*numeric, list, tuple, NoneType))):
        return made
    with suppress(ValueError, TypeError, OverflowError), np.errstate(all="ignore"):
        cast = np.asarray(made).astype(np.asarray(stored).dtype)
        if cast.squeeze().shape == np.squeeze(stored).shape:  # a batch's row takes a value with other axes of length 1
            cast = cast.reshape(np.shape(stored))
            if isinstance(stored, np.ndarray):
                return cast
            return cast[()] if isinstance(stored, np.generic) else cast.item()
    return made


def as_stored_reward(reward: Any) -> float:
    """Return the reward as the log has it, where one of several numbers is NaN."""
    return math.nan if (number := scalar_reward(reward)) is None else number
