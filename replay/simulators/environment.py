"""One Gymnasium environment as a simulator."""

from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import gymnasium
from gymnasium.wrappers import Autoreset

from observerbench.recorder.adapters.ale_env import atari_core
from observerbench.recorder.adapters.description import layers_of, without_changing_wrappers
from observerbench.recorder.adapters.env_state import restore_state
from observerbench.recorder.adapters.outermost import leave_alone
from observerbench.recorder.adapters.replay_tap import ReplayTap
from observerbench.recorder.adapters.reset_state import restore_generator
from observerbench.recorder.adapters.standing import stay_at_next_reset
from observerbench.recorder.atari import emulator
from observerbench.schemas.agents import AgentsStep
from observerbench.schemas.credentials import with_own_home
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.values import decode

_ARRAY_MAKERS = {"torch": ("torch", "as_tensor"), "jax": ("jax.numpy", "asarray")}


class StepResult(NamedTuple):
    """What an environment returned. A reset has only an observation and an info.

    `own_reward` is the unwrapped environment's reward, where the simulator listens for that. A step of several
    agents has their outcomes in `agents`.
    """

    observation: Any
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    info: Any = None
    own_reward: float | None = None
    agents: AgentsStep | None = None


class EnvironmentSimulator:
    """Plays episodes in `env`, and closes it in `close`. With `follows`, it listens beneath the wrappers too.

    `observation` is the last that the environment returned.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], *, follows: bool = False) -> None:
        leave_alone(env)
        self.env = env
        self.observation: Any = None
        self._tap = ReplayTap(env) if follows else None
        self._steps_to_reset = any(isinstance(layer, Autoreset) for layer in layers_of(env))
        self._is_over = self._was_reset = False

    @property
    def unwrapped_observation(self) -> Any:
        return self.observation if self._tap is None else self._tap.observation

    def stand_at(self, observation: Any, unwrapped_observation: Any) -> None:
        """Take over what a copied environment showed last, as its next episode may begin without a reset."""
        self.observation = observation
        if self._tap is not None:
            self._tap.observation = unwrapped_observation

    def warm_up(self) -> None:
        """Reset a new environment once. The state that a later episode starts from may say that this has happened."""
        if not self._was_reset:
            with suppress(Exception):  # it may need options
                self.env.unwrapped.reset(seed=0)

    def reset(self, call: ResetCall) -> StepResult:
        env = self.env
        if call.state is not None:
            restore_state(env, call.state)
        if call.generator is not None:
            restore_generator(env, call.generator)
        if call.emulator_state is not None and (core := atari_core(env)) is not None:
            emulator.restore_state(core.ale, call.emulator_state)
        if call.automatic and self._steps_to_reset and self._is_over:
            self.observation, *_, info = env.step(env.action_space.sample())
        else:
            self.observation, info = env.reset(seed=call.seed, options=with_own_home(decode(call.options)))
        self._is_over, self._was_reset = False, True
        return StepResult(self.observation, info=info)

    def step(self, action: Any) -> StepResult:
        self.observation, reward, terminated, truncated, info = self.env.step(action)
        self._is_over = terminated or truncated
        own_reward = None if self._tap is None else self._tap.take_reward()
        return StepResult(self.observation, reward, terminated, truncated, info, own_reward)

    def render(self) -> Any:
        return self.env.render() if self.env.render_mode == "rgb_array" else None

    def save(self) -> None:
        """Return None, because Gymnasium has no way to save all of an environment."""

    def restore(self, state: bytes | list[bytes | None]) -> None:
        """Put an `EnvState` into the environment, or one before each of the next calls that its wrappers make of it."""
        if isinstance(state, bytes):
            restore_state(self.env, state)
        elif self._tap is not None:
            self._tap.expect(state)

    def release(self) -> gymnasium.Env[Any, Any]:
        """Stop listening to the environment, and return it for the caller to keep."""
        if self._tap is not None:
            self._tap.finish()
            self._tap = None
        return self.env

    def release_as_root(self, *, with_wrappers: bool) -> Any:
        """Return the environment for a branch to begin in, with its wrappers or else with none that change anything."""
        own = self.unwrapped_observation
        if self._tap is not None:
            self._tap.restore_expected()
        if with_wrappers:
            return stay_at_next_reset(self.release(), self.observation, own)
        return stay_at_next_reset(without_changing_wrappers(self.release()), own, own)

    def close(self) -> None:
        self.release().close()


def as_given(action: Any, action_type: str | None) -> Any:
    """Return a stored action in the library's type in which the environment was given it."""
    if action_type not in _ARRAY_MAKERS:
        return action
    module, function = _ARRAY_MAKERS[action_type]
    return getattr(import_module(module), function)(action)
