"""One copy of an EnvPool as a Gymnasium environment, so that it replays as any other copy does."""

import subprocess
import sys
from functools import cache
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.adapters.envpool_tasks import ENTRY_POINT, pool_infos
from observerbench.recorder.adapters.standing import StandIn
from observerbench.recorder.packing import info_of
from observerbench.recorder.spaces import build_space
from observerbench.recorder.steps import Stepped
from observerbench.schemas import trees
from observerbench.schemas.credentials import with_own_home
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError

_DRAW = """
import envpool, sys
pool = envpool.make_gymnasium(sys.argv[1], render_mode="rgb_array")
pool.reset()
pool.render()
"""


def is_of_pool(described: Environment) -> bool:
    return (described.entry_point or "").startswith(ENTRY_POINT)


class PoolCopy(gymnasium.Env[Any, Any], StandIn):
    """A pool of one copy. A reset with a seed makes the pool anew, as EnvPool has no other way to be seeded.

    With lives as episodes, the step after a lost life ignores its action and begins the next life, as in any pool.
    """

    can_redraw = False

    def __init__(self, described: Environment, render_mode: str | None = None) -> None:
        assert described.unwrapped is not None
        self._name, self._task = described.name, (described.entry_point or "").removeprefix(ENTRY_POINT)
        if described.obstacle is not None:
            raise CannotVerifyError(f"{self._name} cannot be played again, because {described.obstacle}.")
        try:
            self._make = import_module("envpool").make_gymnasium
        except ImportError:
            raise CannotVerifyError(f"{self._name} was played in EnvPool, which is not installed here.") from None
        self._settings = with_own_home(described.kwargs) | ({"render_mode": render_mode} if render_mode else {})
        self._pool: Any = None
        self.render_mode = render_mode
        self.observation_space = build_space(described.unwrapped.observation_space)
        self.action_space = build_space(described.unwrapped.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None or self._pool is None:
            signed = ((seed or 0) + 2**31) % 2**32 - 2**31
            try:
                self._pool = self._make(self._task, **self._settings | {"num_envs": 1, "seed": signed})
            except Exception as error:
                raise CannotVerifyError(f"EnvPool cannot make {self._task} here: {error}") from None
        observations, infos = self._pool.reset()
        return trees.take(observations, 0), info_of(pool_infos(infos, 1), 0)

    def step(self, action: Any) -> Stepped:
        observations, rewards, terminated, truncated, infos = self._pool.step(trees.map_leaves(_as_row, action))
        info = info_of(pool_infos(infos, 1), 0)
        return trees.take(observations, 0), rewards.item(), terminated.item(), truncated.item(), info

    def redraw(self, seed: int) -> None:
        raise CannotVerifyError(f"{self._name} was played in EnvPool, which cannot be seeded within an episode.")

    def render(self) -> Any:
        if not _can_draw(self._task):
            raise CannotVerifyError(f"EnvPool cannot draw {self._task} here. For MuJoCo it needs OpenGL through EGL.")
        return self._pool.render()[0]

    def close(self) -> None:
        self._pool = None  # which stops its thread


@cache
def _can_draw(task: str) -> bool:
    """Try it in another process, because EnvPool ends its own if it finds no OpenGL."""
    return subprocess.run([sys.executable, "-P", "-c", _DRAW, task], capture_output=True).returncode == 0


def _as_row(action: Any) -> Any:
    return np.asarray(action)[None]
