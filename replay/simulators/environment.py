"""One Gymnasium environment as a simulator."""

from typing import Any, NamedTuple, NoReturn

import gymnasium
from gymnasium.wrappers import Autoreset

from observerbench.recorder.adapters.ale_env import atari_core
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.gymnasium_env import OwnReward
from observerbench.recorder.adapters.reset_state import restore_generator
from observerbench.recorder.atari.emulator import restore_state
from observerbench.schemas.credentials import with_own_home
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.values import decode


class StepResult(NamedTuple):
    """What an environment returned. A reset has only an observation and an info.

    `own_reward` is the unwrapped environment's reward, where the simulator listens for that.
    """

    observation: Any
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    info: Any = None
    own_reward: float | None = None


class EnvironmentSimulator:
    """Plays episodes in `env`, and closes it in `close`. With `own_reward`, it listens beneath the wrappers too."""

    def __init__(self, env: gymnasium.Env[Any, Any], *, own_reward: bool = False) -> None:
        self.env = env
        self._own = OwnReward(env) if own_reward else None
        self._steps_to_reset = any(isinstance(layer, Autoreset) for layer in layers_of(env))
        self._over = False

    def reset(self, call: ResetCall) -> StepResult:
        env = self.env
        if call.generator is not None:
            restore_generator(env, call.generator)
        if call.emulator_state is not None and (core := atari_core(env)) is not None:
            restore_state(core.ale, call.emulator_state)
        if call.automatic and self._steps_to_reset and self._over:
            observation, *_, info = env.step(env.action_space.sample())
        else:
            observation, info = env.reset(seed=call.seed, options=with_own_home(decode(call.options)))
        self._over = False
        if self._own is not None:
            self._own.take()
        return StepResult(observation, info=info)

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._over = terminated or truncated
        own_reward = None if self._own is None else self._own.take()
        return StepResult(observation, reward, terminated, truncated, info, own_reward)

    def render(self) -> Any:
        return self.env.render() if self.env.render_mode == "rgb_array" else None

    def save(self) -> None:
        """Return None, because Gymnasium has no way to save an environment."""

    def restore(self, state: NoReturn) -> None:
        raise TypeError("A Gymnasium environment has no saved states.")

    def release(self) -> gymnasium.Env[Any, Any]:
        """Stop listening to the environment, and return it for the caller to keep."""
        if self._own is not None:
            self._own.unhook()
            self._own = None
        return self.env

    def close(self) -> None:
        self.release().close()
