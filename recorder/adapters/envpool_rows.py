"""Turning the answers of an EnvPool into the recorder's batches.

A row whose `elapsed_step` is 0 is a reset, whether that was asked for or took the place of a step.
"""

from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from observerbench.recorder.adapters.envpool_tasks import copy_seeds, is_used, pool_infos
from observerbench.recorder.adapters.vector_api import VectorStep
from observerbench.recorder.adapters.whole_vector import UnwrappedKeeper
from observerbench.recorder.live.run import LiveGroup
from observerbench.recorder.packing import take_info, take_rows
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import EnvIndex, Info, Replaced, ResetBatch, StepBatch, Values
from observerbench.schemas.environment import Environment
from observerbench.schemas.events.batches import NO_COPY

_OWN_FRAMES = "The wrappers around a pool of Atari games change its observations. The log has those of the pool."


class PoolAnswer(NamedTuple):
    """What one `recv` returned, with what its copies were sent. `asked` marks the resets that were asked for."""

    copies: EnvIndex
    step: VectorStep
    infos: dict[str, Any]
    asked: NDArray[np.bool_]
    actions: Values
    extras: Extras


class WrappedValues(NamedTuple):
    """What passed the wrappers for an answer's rows. A row that they reset has its last observation in `finals`."""

    observations: Values
    finals: dict[int, Any]
    actions: Values = None
    rewards: Any = None


class PoolValues:
    """Records a pool's values, and the agent's beside them if wrappers may change anything."""

    def __init__(self, pool: Any, group: LiveGroup, recorder: Recorder, described: Environment) -> None:
        self._group, self._recorder = group, recorder
        recorder.is_tied = bool(described.changing_wrappers)
        self._unwrapped = UnwrappedKeeper(recorder.encoder)
        self._seeds = {} if is_used(pool) else dict(enumerate(copy_seeds(pool)))  # of the copies yet to be reset
        self._is_open = np.zeros(len(pool), bool)  # whether each copy has an episode that is being recorded

    def record(self, answer: PoolAnswer, seen: WrappedValues | None = None) -> None:
        """Record an answer's steps, and then its resets. Without `seen`, the agent got what the pool gave."""
        copies, step = answer.copies, answer.step
        seen = seen or WrappedValues(step.observations, {})
        begins, info = answer.infos["elapsed_step"] == 0, pool_infos(answer.infos, len(copies))
        if count := len(copies) - int(np.count_nonzero(answer.asked)):
            self._group.count_step(count)
        if (steps := self._is_open[copies] & ~begins).any():
            outcome = step.observations, step.rewards, step.terminated, step.truncated
            own = StepBatch(np.where(steps, copies, NO_COPY), answer.actions, *outcome, info, answer.extras)
            self._recorder.step(batch := self._steps(own, answer, seen))
            self._is_open[copies[batch.terminated | batch.truncated]] = False
        if begins.any():
            for is_asked in (False, True):
                if len(rows := np.flatnonzero(begins & (answer.asked == is_asked))):
                    self._begin(answer, seen, rows, take_info(info, rows), automatic=not is_asked)

    def lose_track(self, error: BaseException) -> None:
        """End every episode, and leave a gap in each copy, as they may have taken a step that the log lacks."""
        self._is_open[:], self._seeds = False, {}
        self._recorder.skip_ordinals(range(len(self._is_open)))
        self._recorder.close(error)

    def _begin(self, answer: PoolAnswer, seen: WrappedValues, rows: EnvIndex, info: Info, *, automatic: bool) -> None:
        copies = answer.copies[rows]
        if len(unfinished := copies[self._is_open[copies]]):
            self._recorder.end("abandoned", unfinished)
        seeds = [self._seeds.pop(copy, None) for copy in copies.tolist()] if self._seeds else None
        own = ResetBatch(copies, take_rows(answer.step.observations, rows), info, automatic, seed=seeds)
        self._recorder.reset(self._resets(own, take_rows(seen.observations, rows)))
        self._is_open[copies] = True

    def _steps(self, own: StepBatch, answer: PoolAnswer, seen: WrappedValues) -> StepBatch:
        """Return the pool's `own` steps as the log is to have them."""
        if not self._recorder.is_tied:
            return own
        return replace(
            own,
            action=own.action if seen.actions is None else seen.actions,
            next_observation=Replaced(seen.observations, seen.finals) if seen.finals else seen.observations,
            agent_reward=seen.rewards,
            unwrapped=self._unwrapped.of(own.next_observation, len(own.env_index), own.action),
        )

    def _resets(self, own: ResetBatch, seen: Values) -> ResetBatch:
        """Return the pool's `own` resets as the log is to have them."""
        if not self._recorder.is_tied:
            return own
        return replace(own, observation=seen, unwrapped=self._unwrapped.of(own.observation, len(own.env_index)))


class PoolGames(PoolValues):
    """Records whole Atari games, with their raw scores and the newest frame of each stack.

    Where lives are the agent's episodes, the pool spends a step after each lost one. That step is a row of the game.
    """

    def __init__(self, pool: Any, group: LiveGroup, recorder: Recorder, described: Environment) -> None:
        super().__init__(pool, group, recorder, described)
        self._newest = np.s_[:, -(pool.observation_space.shape[0] // pool.config["stack_num"]) :]
        self._was_done = np.zeros(len(pool), bool)

    def record(self, answer: PoolAnswer, seen: WrappedValues | None = None) -> None:
        super().record(answer, seen)
        self._was_done[answer.copies] = answer.step.terminated | answer.step.truncated

    def _steps(self, own: StepBatch, answer: PoolAnswer, seen: WrappedValues) -> StepBatch:
        return replace(
            own,
            next_observation=own.next_observation[self._newest],
            reward=answer.infos["reward"],
            agent_reward=own.reward if seen.rewards is None else seen.rewards,
            terminated=(own.terminated | own.truncated) & (answer.infos["terminated"] != 0),
            by_agent=~self._was_done[answer.copies],
            agent_terminated=own.terminated,
        )

    def _resets(self, own: ResetBatch, seen: Values) -> ResetBatch:
        if not np.array_equal(seen, own.observation):
            self._group.run.say_once(_OWN_FRAMES)
        return replace(own, observation=own.observation[self._newest])
