"""Recording the Atari copies of a vector environment as compact logs, by watching each one's emulator."""

from typing import Any, cast

import gymnasium
import numpy as np

from observerbench.recorder.adapters.ale_env import core_setup
from observerbench.recorder.adapters.ale_watch import AgentWatch, Games
from observerbench.recorder.adapters.copies import Copies
from observerbench.recorder.adapters.vector_api import VectorAdapter, VectorSource, VectorStep
from observerbench.recorder.live.run import LiveGroup
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.steps import Info, Values
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import Environment


class AtariCopies(VectorSource):
    """The source for Atari copies, whether they are in this process or in workers."""

    def __init__(
        self, adapter: VectorAdapter, group: LiveGroup, recorder: Recorder, described: Environment, copies: Copies
    ) -> None:
        self._group, self._games, self._copies = group, Games(recorder, adapter.size), copies
        copies.watch(_watch)

    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        self._games.record(self._queues())

    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        self._games.record(self._queues(), np.asarray(seen.rewards, np.float64).tolist(), self._group.take_extras())

    def failed(self, error: BaseException) -> None:
        self._games.record(self._queues())  # the copies before the one that failed have finished their step
        self._games.failed(error)

    def _queues(self) -> list[tuple[int, list[Any]]]:
        return list(enumerate(self._copies.take()))


def _watch(env: gymnasium.Env[Any, Any]) -> AgentWatch:
    return AgentWatch(env, cast(Setup, core_setup(env)))
