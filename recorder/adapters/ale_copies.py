"""Recording the Atari copies of a vector environment as compact logs, by watching each one's emulator."""

from copy import deepcopy
from typing import Any, cast

import numpy as np

from observerbench.recorder.adapters.ale_games import GameRecorder
from observerbench.recorder.adapters.ale_stored import AgentOutcome, AgentValues, StaleStacks
from observerbench.recorder.adapters.ale_watch import AgentWatch, Report, TiedWatch, unpack_reports
from observerbench.recorder.adapters.copies import Copies
from observerbench.recorder.adapters.vector_api import VectorAdapter, VectorSource, VectorStep
from observerbench.recorder.live.run import LiveGroup
from observerbench.recorder.packing import row_of
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.spaces import batch_values
from observerbench.recorder.steps import Info, Values
from observerbench.schemas.environment import AgentView, Environment, Unwrapped


class AtariCopies(VectorSource):
    """The source for Atari copies, whether they are in this process or in workers.

    The agent's observations are taken here, from the outermost layer, so a worker's reports stay small.
    """

    def __init__(
        self, adapter: VectorAdapter, group: LiveGroup, recorder: Recorder, described: Environment, copies: Copies
    ) -> None:
        self._group, self._games, self._copies = group, GameRecorder(recorder, adapter.size), copies
        self._spaces, self._size = adapter.spaces(adapter.envs), adapter.size
        self._values: AgentValues | None = None
        view = cast(AgentView, described.agent)
        depth = 1 + sum(settings["size"] - 1 for name, settings in view.vector_stages if name == "concatenate")
        self._stacks = StaleStacks(recorder.encoder, depth) if depth > 1 else None
        if view.stored:
            sees_copies = not cast(Unwrapped, described.unwrapped).vector_wrappers
            self._values = AgentValues(recorder.encoder, sees_copies=sees_copies)
        copies.watch(AgentWatch if self._values is None else TiedWatch)

    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        queues = self._queues()
        if (values := self._values) is not None:
            shown = batch_values(self._spaces.observation, seen, self._size)
            queues = [(copy, values.after_reset(copy, items, row_of(shown, copy))) for copy, items in queues]
        elif self._stacks is not None:
            self._stacks.after_reset(range(self._size))
        self._games.record(queues)

    def before_step(self, actions: Any) -> None:
        if self._values is not None:
            is_array = type(actions) is np.ndarray
            self._actions = (
                actions.copy() if is_array else deepcopy(batch_values(self._spaces.action, actions, self._size))
            )

    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        queues, rewards = self._queues(), np.asarray(seen.rewards, np.float64).tolist()
        if (values := self._values) is not None:
            shown = batch_values(self._spaces.observation, seen.observations, self._size)
            results = zip(queues, rewards, seen.terminated.tolist(), seen.truncated.tolist(), strict=True)
            queues = []
            for (copy, items), reward, terminated, truncated in results:
                action, observation = row_of(self._actions, copy), row_of(shown, copy)
                outcome = AgentOutcome(action, observation, reward, terminated, truncated, seen.finals.get(copy))
                queues.append((copy, values.after_step(copy, items, outcome)))
        elif self._stacks is not None:
            self._stacks.after_step(queues, seen.observations, seen.finals)
        self._games.record(queues, rewards, self._group.take_extras())

    def failed(self, error: BaseException) -> None:
        queues = self._queues()  # the copies before the one that failed have finished their step
        if (values := self._values) is not None:
            queues = [(copy, values.tied(copy, items)) for copy, items in queues]
        self._games.record(queues)
        self._games.failed(error)

    def _queues(self) -> list[tuple[int, list[Report]]]:
        return [
            (copy, [report for packed in taken for report in unpack_reports(packed)])
            for copy, taken in enumerate(self._copies.take())
        ]
