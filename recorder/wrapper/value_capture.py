"""Capturing the steps of any environment, as the values that go in and come out."""

from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.wrapper.generators import save_emulator, save_generator
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import EnvStart, EnvStep
from observerbench.schemas.values import encode, small_json

Stepped = tuple[Any, Any, Any, Any, Any]
"""What `env.step` returns."""

_EMPTY_INFO = encode({}), "{}"
_INTEGERS = frozenset({int, np.int64, np.int32})


class ValueCapture:
    raw_frames = None

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.observation_json: str | None = None
        self._env = env

    def before_reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        self._options = encode(options, "the reset options")
        self._before = (save_generator(self._env), save_emulator(self._env)) if seed is None else (None, None)

    def after_reset(self, observation: Any, info: Any) -> dict[str, EnvStart]:
        stored = encode(observation, "the observation"), encode(info, "info")
        self.observation_json = small_json(observation)
        return {"env": EnvStart(self._options, *stored, small_json(info), *self._before)}

    def before_step(self, action: Any) -> None:
        # Stored now, because an environment may change its action in place.
        self._action = (_stored_integer if type(action) in _INTEGERS else _stored_action)(action)

    def after_step(self, episode_id: str, position: int, step: int, result: Stepped) -> tuple[EnvStep, None]:
        observation, reward, terminated, truncated, info = result
        action, integer, action_json = self._action
        stored_info, info_json = (
            _EMPTY_INFO if type(info) is dict and not info else (encode(info, "info"), small_json(info))
        )
        event = EnvStep(
            episode_id,
            position,
            step,
            action,
            encode(observation, "the observation"),
            stored_info,
            reward if type(reward) is float else scalar_reward(reward),
            bool(terminated),
            bool(truncated),
            integer,
            self.observation_json,
            action_json,
            info_json,
        )
        self.observation_json = small_json(observation)
        return event, None


def scalar_reward(reward: Any) -> float:
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"Cannot store the reward {reward!r}: it must be one real number.")
    return float(array.item())


def _stored_action(action: Any) -> tuple[bytes, int | None, str | None]:
    return encode(action, "the action"), _integer(action), small_json(action)


_stored_integer = lru_cache(maxsize=1024, typed=True)(_stored_action)


def _integer(action: Any) -> int | None:
    if isinstance(action, int | np.integer):
        return int(action) if -(2**63) <= int(action) < 2**63 else None
    return _integer(action[()]) if type(action) is np.ndarray and action.ndim == 0 else None
