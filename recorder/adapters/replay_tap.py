"""Listening beneath the wrappers of an environment that is being replayed, or that a replay has handed to its user."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from observerbench.recorder.adapters.env_state import restore_state
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.tap import observation_in
from observerbench.recorder.packing import scalar_reward
from observerbench.recorder.steps import Stepped
from observerbench.schemas.unwrapped import EnvState


class ReplayTap:
    """Adds up the unwrapped environment's rewards, keeps its last `observation`, and gives it its recorded states.

    So wrappers that draw those states at random lead to the same episode again.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.observation: Any = None
        self._core = env.unwrapped
        self._total: float | None = 0.0
        self._states: list[bytes | None] = []
        self._is_in_core = self._is_finishing = False
        self._unhook = hook(self._core, reset=self._reset, step=self._step)

    def expect(self, states: Sequence[bytes | None]) -> None:
        """Take the `EnvState` to restore before each of the environment's next calls."""
        self._states = list(reversed(states))

    def restore_expected(self) -> None:
        """Put in the attributes that the next call expects, but not the generator, and expect nothing more."""
        states, self._states = self._states, []
        if states and states[-1] is not None:
            restore_state(self._core, EnvState(EnvState.decode(states[-1]).attributes).encode())

    def take_reward(self) -> float | None:
        """Return the sum since the last call, or the last reset. It is None if a reward was no number."""
        total, self._total = self._total, 0.0
        return total

    def finish(self) -> None:
        """Take out the hooks, as soon as the expected states have been restored."""
        self._is_finishing = True
        if not any(self._states):
            self._unhook()

    def _reset(self, reset: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_finishing:  # the states were for the step that the user has not taken
            self._states = []
        result = self._call(reset, *arguments, **keywords)
        self._total = 0.0
        return result

    def _step(self, step: Callable[..., Stepped], /, *arguments: Any, **keywords: Any) -> Stepped:
        result: Stepped = self._call(step, *arguments, **keywords)
        if self._total is not None and not self._is_in_core:
            reward = scalar_reward(result[1])
            self._total = None if reward is None else self._total + reward
        return result

    def _call(self, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_in_core:
            return call(*arguments, **keywords)
        if self._states and (state := self._states.pop()) is not None:
            restore_state(self._core, state)
        if self._is_finishing:
            self.finish()
        self._is_in_core = True
        try:
            result = call(*arguments, **keywords)
        finally:
            self._is_in_core = False
        self.observation = observation_in(result)
        return result


def with_current_observation(env: gymnasium.Env[Any, Any], observation: Any) -> gymnasium.Env[Any, Any]:
    """Give the environment the attribute `current_observation`, which its resets and steps then keep up to date."""

    def keep(call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        result = call(*arguments, **keywords)
        vars(env)["current_observation"] = result[0]
        return result

    vars(env)["current_observation"] = observation
    hook(env, reset=keep, step=keep)
    return env
