"""The reward of an environment itself, under its wrappers."""

from collections.abc import Callable
from typing import Any

import gymnasium

from observerbench.recorder.runs.value_rows import Stepped, scalar_reward
from observerbench.recorder.wrapper.intercept import intercept


class OwnReward:
    """Adds up the rewards of the unwrapped environment, beneath whatever changes them."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._total = 0.0
        self.undo = intercept(env.unwrapped, step=self._step)

    def take(self) -> float:
        """The sum since the last call."""
        total, self._total = self._total, 0.0
        return total

    def _step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        result = step(action)
        self._total += scalar_reward(result[1])
        return result
