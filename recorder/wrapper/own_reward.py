"""The reward of an environment itself, under its wrappers."""

from collections.abc import Callable
from typing import Any

import gymnasium

from observerbench.recorder.runs.value_rows import Stepped, scalar_reward
from observerbench.recorder.wrapper.intercept import intercept
from observerbench.schemas.errors import InputError


class OwnReward:
    """Adds up the rewards of the unwrapped environment, beneath whatever changes them."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._total: float | None = 0.0
        self.undo = intercept(env.unwrapped, step=self._step)

    def take(self) -> float | None:
        """The sum since the last call. None if one was no number, as where a wrapper weighs several objectives."""
        total, self._total = self._total, 0.0
        return total

    def _step(self, step: Callable[..., Stepped], /, *arguments: Any, **keywords: Any) -> Stepped:
        result = step(*arguments, **keywords)
        if self._total is not None:
            try:
                self._total += scalar_reward(result[1])
            except InputError:
                self._total = None
        return result
