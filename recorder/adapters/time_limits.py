"""Finding the time limits among an environment's wrappers, and putting one around an environment that lost its own."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import gymnasium

from observerbench.schemas.environment import TimeLimit

# rl-zoo3 replaces Gymnasium's class by a subclass of it, for the whole process.
_TIME_LIMIT: Any = next(kind for kind in gymnasium.wrappers.TimeLimit.__mro__ if kind.__name__ == "TimeLimit")


def time_limits_in(layers: Sequence[Any], passes_on: Sequence[bool]) -> tuple[TimeLimit, ...]:
    """Return the limits among some wrappers, innermost first. `passes_on` says which leave every step as it is."""
    limits, counts_own_steps = [], True
    for layer, is_transparent in zip(layers, passes_on, strict=True):
        if isinstance(layer, _TIME_LIMIT) and isinstance(steps := vars(layer).get("_max_episode_steps"), Integral):
            limits.append((int(steps), counts_own_steps))
        else:
            counts_own_steps &= is_transparent
    return tuple(limits)


def with_time_limit(env: gymnasium.Env[Any, Any], steps: int, elapsed: int = 0) -> gymnasium.Env[Any, Any]:
    """Wrap an environment in the middle of an episode, of which `elapsed` steps have been taken."""
    limited: gymnasium.Env[Any, Any] = _TIME_LIMIT(env, steps)
    vars(limited)["_elapsed_steps"] = elapsed
    return limited
