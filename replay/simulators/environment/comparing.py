"""Comparing what an environment returns with what an episode stored. Nothing is given a tolerance."""

import dataclasses
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np
from gymnasium import spaces

from observerbench.recorder.runs.value_rows import Stepped, scalar_reward
from observerbench.recorder.runs.values import ValueStep
from observerbench.recorder.wrapper.spaces import Space, build_space, passage_digest, spaces_of
from observerbench.replay.verdict import MATCH, Difference, Verdict, diverged, first_difference
from observerbench.schemas.environment import Environment
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.values import as_lists, decode, encode, storable

_FLAGS = ("terminated", "truncated")


class Comparer:
    """Keeps the first difference in one episode's trajectory, and apart from it the keys of `info` that differ."""

    def __init__(self, described: Environment, ignored: Collection[str]) -> None:
        self.trajectory: Verdict | None = None
        self._info: Verdict | None = None
        self._keys: dict[str, None] = {}
        self._ignored = {*ignored, *described.clocked_info}
        self._vector = described.vector
        self._sb3 = described.vector is not None and described.vector.kind == "sb3"
        if self._sb3:
            self._ignored.add("TimeLimit.truncated")  # it writes over the copy's own
        self._space = spaces_of(described).observation if described.vector else None
        self._copied = described.copied
        self._spaces = passage_spaces(described)

    @property
    def verdict(self) -> Verdict:
        if self.trajectory is not None or self._info is None:
            return self.trajectory or MATCH
        flags = " ".join(f"--ignore-info {shlex.quote(key)}" for key in self._keys)
        keys = " and ".join(f"info[{key!r}]" for key in self._keys)
        detail = f"The trajectory is the same: only {keys} {'differ' if len(self._keys) > 1 else 'differs'}."
        return dataclasses.replace(
            self._info, detail=f"{detail} To leave that out: {flags}, or ignore_info= in Python."
        )

    def reset(self, start: EnvStart, observation: Any, info: Any) -> None:
        self._observation(0, "reset.observation", decode(start.observation), observation, start.env_digest, 0.0)
        self._compare_info(0, "reset.info", decode(start.info), info)

    def step(self, index: int, stored: ValueStep, result: Stepped, own_reward: float | None) -> None:
        observation, reward, terminated, truncated, info = result
        self._observation(
            index, "next_observation", stored.observation, observation, stored.env_digest, stored.agent_reward
        )
        reward = scalar_reward(reward)
        truncated = truncated or (self._copied and stored.truncated)  # other formats mark any episode cut short so
        if self._sb3:  # it has one flag, and rewards of 32 bits
            truncated = truncated and not terminated
            narrow = float(np.float32(reward))
            reward = narrow if narrow == (stored.reward if own_reward is None else stored.agent_reward) else reward
        own = reward if own_reward is None else own_reward
        found = own, stored.agent_reward if stored.env_digest is not None else reward, bool(terminated), bool(truncated)
        if found != (expected := (stored.reward, stored.agent_reward, stored.terminated, stored.truncated)):
            for name, *pair in zip(("reward", "agent_reward", *_FLAGS), expected, found, strict=True):
                self.note(index, name if name in _FLAGS else "rewards", first_difference(name, *pair))
        if stored.info or info:
            self._compare_info(index, "info", stored.info, info)

    def note(self, step: int, channel: str, difference: Difference | None) -> None:
        if difference is not None and self.trajectory is None:
            self.trajectory = diverged(step, channel, difference)

    def _observation(
        self, step: int, name: str, stored: Any, made: Any, digest: int | None, agent_reward: float
    ) -> None:
        if digest is not None and self._spaces is not None:
            found = passage_digest(self._spaces, made, stored, agent_reward)
            self.note(step, "observation", first_difference(f"the digest of {name} and agent_reward", digest, found))
        elif not (
            type(made) is np.ndarray is type(stored)
            and made.dtype == stored.dtype
            and made.shape == stored.shape
            and made.tobytes() == stored.tobytes()
        ):
            if self._space is not None:
                made = _within(self._space, stored, made)
            self.note(step, "observation", self._difference(name, stored, made, batched=self._vector is not None))

    def _compare_info(self, step: int, name: str, stored: Any, made: Any) -> None:
        batched = self._vector is not None and not self._sb3
        if not (isinstance(stored, dict) and isinstance(made, Mapping)):
            self.note(step, "info", self._difference(name, stored, made, batched=batched))
            return
        made = _plain(made)
        for key in (key for key in (stored if self._copied else stored | made) if str(key) not in self._ignored):
            pair = (_without_clock(side.get(key, _MISSING)) for side in (stored, made))
            if found := self._difference(f"{name}.{key}", *pair, batched=batched):
                self._info = self._info or diverged(step, "info", found)
                self._keys[str(key)] = None

    def _difference(self, name: str, stored: Any, made: Any, *, batched: bool) -> Difference | None:
        made = decode(encode(_plain(made))) if made is not _MISSING else made
        if self._copied and (stored := as_lists(stored)) == (made := as_lists(made)):
            return None
        return first_difference(name, stored, _as_batched(stored, made) if batched else made)


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


_MISSING = _Missing()


def passage_spaces(described: Environment) -> tuple[Space, Space] | None:
    """The observation space under the vector wrappers and that over them, if there are any."""
    if described.vector is None or described.vector.copy_space is None:
        return None
    return build_space(described.vector.copy_space), build_space(described.observation_space)


def _plain(value: Any) -> Any:
    return storable(value, lambda name, kind: None)


def _without_clock(value: Any) -> Any:
    """RecordEpisodeStatistics reads the wall clock."""
    timed = isinstance(value, dict) and value.keys() == {"r", "l", "t"}
    return {key: value[key] for key in "rl"} if timed else value


def _within(space: Space, stored: Any, made: Any) -> Any:
    """Without the keys that its space lacks, where a vector environment left them out."""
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
    """A vector environment puts its copies' numbers in arrays of one type. This does the same to a replayed value."""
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
            return (
                cast if isinstance(stored, np.ndarray) else cast[()] if isinstance(stored, np.generic) else cast.item()
            )
    return made
