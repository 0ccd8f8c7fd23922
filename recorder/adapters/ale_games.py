"""Handing the recorder the resets and steps that Atari copies report. An episode is a whole game."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_watch import GameReset, Report, WatchedStep
from observerbench.recorder.atari.probe import agent_digest
from observerbench.recorder.packing import take_rows
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import AtariRow, ResetBatch, StepBatch
from observerbench.schemas.events.episodes import INTERFERENCES

CopyReports = tuple[int, Sequence[Report]]
"""A copy, and what it did within one call."""


class GameRecorder:
    """Records the resets and rows of some copies.

    A game becomes an episode with the agent's first step in it, so the steps that wrappers take before that are held.
    """

    def __init__(self, recorder: Recorder, size: int) -> None:
        self._recorder, self._size = recorder, size
        self._held: dict[int, list[AtariRow]] = {}  # for each copy in whose game the agent has yet to step
        self._agent_ended = [False] * size

    def record(
        self, queues: Sequence[CopyReports], agent_rewards: Sequence[float] | None = None, extras: Extras | None = None
    ) -> None:
        """Record what some copies did within one call.

        `agent_rewards` are what a vector environment made of the copies' own. They and `extras` have an item for each
        queue, which is for the agent's last step in it.
        """
        agent_step_at = {
            place: at
            for place, (_, items) in enumerate(queues)
            for at, item in enumerate(items)
            if type(item) is WatchedStep and item.row.step.by_agent
        }
        copies, rows = [], []
        for place, at in agent_step_at.items():
            copy, items = queues[place]
            if at:
                self._add_each(copy, items[:at])
            copies.append(copy)
            rows.append(self._agent_row(copy, cast(WatchedStep, items[at]), agent_rewards and agent_rewards[place]))
        if rows:
            if extras and len(rows) < len(queues):
                extras = {name: take_rows(column, np.array(list(agent_step_at))) for name, column in extras.items()}
            self._recorder.step(StepBatch(np.array(copies), atari=rows, extras=extras))
        for place, (copy, items) in enumerate(queues):
            if len(items) > (later := agent_step_at.get(place, -1) + 1):
                self._add_each(copy, items[later:])

    def failed(self, error: BaseException) -> None:
        """End every game. One that fails before the agent's first step is kept, to hold the error."""
        if isinstance(error, Exception):
            for copy in list(self._held):
                self._add_rows(copy, self._held.pop(copy))
            self._recorder.begin(np.arange(self._size))
        self._recorder.close(error)

    def _add_each(self, copy: int, items: Sequence[Report]) -> None:
        """Record resets, and steps that have no extras: mostly those that wrappers took by themselves."""
        rows: list[AtariRow] = []
        for item in items:
            if isinstance(item, GameReset):
                self._add_rows(copy, rows)
                index, rows = np.array([copy]), []
                self._recorder.end("truncated" if self._agent_ended[copy] else "abandoned", index)
                self._recorder.reset(ResetBatch(index, automatic=item.automatic, seed=[item.seed], atari=[item.start]))
                self._held[copy], self._agent_ended[copy] = [], False
            elif isinstance(item, WatchedStep):
                if item.row.step.by_agent:
                    rows.append(self._agent_row(copy, item, None))
                else:
                    self._held.get(copy, rows).append(item.row)
                    self._agent_ended[copy] = False
        self._add_rows(copy, rows)

    def _add_rows(self, copy: int, rows: list[AtariRow]) -> None:
        if rows:
            self._recorder.step(StepBatch(np.full(len(rows), copy), atari=rows))

    def _agent_row(self, copy: int, watched: WatchedStep, reward: Any) -> AtariRow:
        """Return the row with the digest of all that the agent got. Its game is an episode from now on."""
        if copy in self._held:
            self._add_rows(copy, self._held.pop(copy))
        step, checkpoint = watched.row
        terminated, truncated = bool(step.agent_terminated), bool(step.agent_truncated)
        self._agent_ended[copy] = terminated or truncated
        if step.interference is not None:
            message = f"A replay may not give this Atari game back, because {INTERFERENCES[step.interference]}."
            self._recorder.encoder.notice_once(step.interference, message)
        if watched.seen is None:
            return watched.row
        reward = (step.agent_reward or 0.0) if reward is None else reward
        digest = agent_digest(watched.seen, reward, terminated, truncated)
        return AtariRow(replace(step, agent_reward=reward, agent_digest=digest), checkpoint)
