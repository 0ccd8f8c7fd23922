"""The adapter for one Gymnasium environment: the wrapper that users hold, and the recording behind it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, SupportsFloat, cast

import gymnasium
from gymnasium.core import ActType, ObsType
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import Autoreset

from observerbench.recorder.adapters.ale_single import AgentRecording, StockRecording
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.env_recording import EnvRecording
from observerbench.recorder.adapters.env_state import StateReader
from observerbench.recorder.adapters.planning import RecordingPlan, plan_copy
from observerbench.recorder.adapters.reset_state import checked_seed, storable_seed
from observerbench.recorder.adapters.tap import ResetReport, StepReport, Tap
from observerbench.recorder.adapters.tap_reports import ReportReader
from observerbench.recorder.live.routing import for_one
from observerbench.recorder.live.run import LiveGroup, LiveRun, RunHandle, say_ended
from observerbench.recorder.packing import scalar_reward
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import ONLY_COPY, PerCopy, ResetBatch, StepBatch, Stepped
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import warn
from observerbench.schemas.events.episodes import Split


class RecordingWrapper(gymnasium.Wrapper[ObsType, ActType, ObsType, ActType], ABC):
    """Records the environment inside it, from its first reset until it or its run is closed."""

    def __init__(self, env: gymnasium.Env[ObsType, ActType]) -> None:
        gymnasium.Wrapper.__init__(self, env)
        self._recording: EnvRecording | None = None
        self._was_reset = self._copied = False

    @abstractmethod
    def _begin_recording(self) -> "EnvRecording | None":
        """Join a run. Return None to record nothing."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ObsType, dict[str, Any]]:
        """Reset the environment. An episode that was under way ends as `abandoned`."""
        checked = checked_seed(seed)
        if self._recording is None or self._recording.run.inherited:
            self._recording, self._copied = self._begin_recording(), False
        self._was_reset = True
        if self._recording is None or not self._recording.is_live():
            return self.env.reset(seed=checked, options=options)
        return self._recording.reset(checked, options)

    def step(self, action: ActType) -> tuple[ObsType, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take a step, and record it before returning."""
        recording = self._recording
        if self._copied or (recording is not None and recording.run.inherited):
            warn(f"A copy of {type(self).__name__} records nothing until its first reset.")
        elif not self._was_reset:
            raise reset_needed()
        elif recording is not None and recording.is_live():
            return recording.step(action)
        return self.env.step(action)

    def close(self) -> None:
        """End its episode, seal what it wrote, and close the environment."""
        recording, self._recording, self._was_reset = self._recording, None, False
        try:
            if recording is not None and not recording.run.inherited:
                self._end_recording(recording)
        finally:
            super().close()

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a copy, which records from its next reset."""
        return {**self.__dict__, "_recording": None, "_copied": True}

    def _end_recording(self, recording: "EnvRecording") -> None:
        recording.group.close()


class RecordedEnv(RecordingWrapper[ObsType, ActType]):
    """One environment of a run, alone or as a copy inside a vector environment."""

    def __init__(self, env: gymnasium.Env[ObsType, ActType], handle: RunHandle, split: Split | None = None) -> None:
        super().__init__(env)
        self._split = split
        self._is_passive = False
        self._handle = handle

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The spec of the environment inside, so that `spec.make()` gives one which is not recorded."""
        return self.env.spec

    def is_recorded_by(self, handle: RunHandle) -> bool:
        return self._handle == handle and not self._is_passive

    def live_group(self) -> LiveGroup | None:
        """Return its part in its run, while it is recording."""
        recording = self._recording
        return recording.group if recording is not None and recording.group.recording else None

    def stop_recording(self) -> None:
        """Leave the recording to a wrapper further out."""
        self._is_passive, recording, self._recording = True, self._recording, None
        if recording is not None and not recording.run.inherited:
            recording.group.close()

    def _begin_recording(self) -> "EnvRecording | None":
        if self._is_passive:
            return None
        if (run := self._handle.live()) is None:
            say_ended(self._handle.run_id)
            return None
        (described,), advice = plan_copy(self.env)
        if advice is not None:
            run.say_once(advice)
        recording = record_env(self.env, run, described)
        recording.group.set_split(self._split or self._handle.split)
        return recording


def take_over_copy(env: gymnasium.Env[Any, Any]) -> RecordingPlan:
    """Plan the recording of a copy by its vector environment. If it was wrapped itself too, that records no more."""
    for layer in layers_of(env):
        if isinstance(layer, RecordedEnv):
            layer.stop_recording()
    return plan_copy(env)


def record_env(
    env: gymnasium.Env[Any, Any],
    run: LiveRun,
    described: Environment,
    *,
    in_run_start: bool = False,
) -> EnvRecording:
    """Begin recording an environment in the form that its description gives."""
    if described.atari is None:
        return _ValueRecording(env, run, described, in_run_start)
    kind = StockRecording if described.agent is None else AgentRecording
    return kind(env, run, described, in_run_start)


class _ValueRecording(EnvRecording):
    """Stores the values that go in and come out."""

    def _attach(self, described: Environment) -> None:
        self._two_views = self._recorder.is_tied = bool(described.changing_wrappers)
        self._tap = Tap(self._env, StateReader(self._env.unwrapped), two_views=self._two_views)
        self._reports = ReportReader(two_views=self._two_views)
        self._resets_by_step = any(isinstance(layer, Autoreset) for layer in layers_of(self._env))
        self._is_over = False
        self._recorder.steps_together = True

    def release(self) -> None:
        self._tap.unhook()

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        given = None if options is None else [self._recorder.encoder.snapshot(options, "the reset options")]
        if not self._is_over:
            self._recorder.end("abandoned")
        result: tuple[Any, Any] = self._tap.reset(self._env.reset, seed=seed, options=options)
        self._begin(*result, seed=None if seed is None else [storable_seed(seed)], options=given)
        return result

    def _step(self, action: Any, extras: Extras) -> Stepped:
        if self._is_over and self._resets_by_step:
            return self._reset_by_step(action)
        taken = action if type(action) is int else self._recorder.encoder.snapshot(action, "the action")
        observation, given, terminated, truncated, info = result = self._tap.step(self._env.step, action)
        if (reward := scalar_reward(given)) is None:
            reward, extras = math.nan, extras | reward_as_extra(for_one, given, self.run)
        reports = cast("list[StepReport]", self._tap.take())
        terminated, truncated = bool(terminated), bool(truncated)
        self._is_over = terminated or truncated
        batch = StepBatch(
            ONLY_COPY,
            PerCopy((taken,)),
            PerCopy((observation,)),
            reward,
            terminated,
            truncated,
            None if type(info) is dict and not info else PerCopy((info,)),
            extras,
        )
        self._recorder.step(self._reports.with_steps(batch, reports) if reports else batch)
        return result

    def _reset_by_step(self, action: Any) -> Stepped:
        """Take the step that Gymnasium's `Autoreset` spends on a reset."""
        results: list[Stepped] = []

        def reset() -> tuple[Any, Any]:
            results.append(self._env.step(action))
            return results[0][0], results[0][4]

        self._begin(*self._tap.reset(reset), automatic=True)
        return results[0]

    def _failed(self, error: BaseException) -> None:
        if isinstance(error, Exception):  # an episode that fails at its first step is kept, to hold the error
            self._recorder.begin()
        self._recorder.close(error)

    def _begin(self, observation: Any, info: Any, **fields: Any) -> None:
        batch = ResetBatch(ONLY_COPY, PerCopy((observation,)), PerCopy((info,)), **fields)
        self._recorder.reset(self._reports.with_resets(batch, cast(list[ResetReport], self._tap.take())))
        self._is_over = False


def reward_as_extra(as_extras: Callable[..., Extras], reward: Any, run: LiveRun) -> Extras:
    """Return as an extra a reward that is not one number, such as one for several objectives, and tell the user."""
    run.say_once("A reward is not one real number. It is logged as the extra 'reward', and the step's reward is NaN.")
    return as_extras({"reward": reward}, run.say_once)


def reset_needed() -> Exception:
    return gymnasium.error.ResetNeeded(
        "No episode is being recorded: call reset() before step(). Recording begins at a reset, so an environment "
        "needs one after it is wrapped. In SB3, model.set_env(envs) makes learn() do it."
    )
