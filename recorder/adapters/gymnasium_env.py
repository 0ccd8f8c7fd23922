"""The adapter for one Gymnasium environment: the wrapper that users hold, and the recording behind it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, SupportsFloat, cast

import gymnasium
import numpy as np
from gymnasium.core import ActType, ObsType
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import Autoreset

from observerbench.recorder.adapters.ale_watch import AgentWatch, EmulatorWatch, GameReset, Games
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.planning import RecordingPlan, plan_copy
from observerbench.recorder.adapters.reset_state import NO_STATE, ResetState, checked_seed, state_reader, storable_seed
from observerbench.recorder.live.run import LiveGroup, LiveRun, RunHandle, say_ended
from observerbench.recorder.live.shared import CopyPlace
from observerbench.recorder.packing import pack_generator, scalar_reward
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.extras import Extras, extra_or_marker
from observerbench.recorder.steps import ONLY_COPY, PerCopy, ResetBatch, StepBatch, Stepped
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import Environment
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import StorageError, warn

PLACE = "observerbench_place"
"""The attribute of a `RecordedEnv` by which a wrapped vector environment around it says what it is to do."""
PASSIVE = "passive"
"""The value of that attribute when the vector environment does the recording."""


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

    def __init__(self, env: gymnasium.Env[ObsType, ActType], handle: RunHandle) -> None:
        super().__init__(env)
        self.observerbench_place: tuple[CopyPlace, Environment] | str | None = None
        self._handle = handle

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The spec of the environment inside, so that `spec.make()` gives one which is not recorded."""
        return self.env.spec

    @property
    def observerbench_plan(self) -> RecordingPlan:
        """How it would be recorded. A wrapped vector environment around it asks, and then sets its place."""
        return plan_copy(self.env)

    def is_recorded_by(self, handle: RunHandle) -> bool:
        return self._handle == handle and self.observerbench_place != PASSIVE

    def stop_recording(self) -> None:
        """Leave the recording to a wrapper further out."""
        self.observerbench_place, recording, self._recording = PASSIVE, self._recording, None
        if recording is not None and not recording.run.inherited:
            recording.group.close()

    def _begin_recording(self) -> "EnvRecording | None":
        if isinstance(placed := self.observerbench_place, str):
            return None
        if (run := self._handle.live()) is None:
            say_ended(self._handle.run_id)
            return None
        if placed is not None:
            return record_env(self.env, run, placed[1], placed[0])
        (described,), advice = plan_copy(self.env)
        if advice is not None:
            run.say_once(advice)
        return record_env(self.env, run, described)


class EnvRecording(ABC):
    """Steps one environment, and hands the recorder each reset and step as a batch of one."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        run: LiveRun,
        described: Environment,
        place: CopyPlace | None,
        in_run_start: bool,
    ) -> None:
        self.run = run
        self.group = LiveGroup(run, self.release, None)
        self._env = env
        self._recorder = self.group.record_single(described, place, in_run_start=in_run_start)
        self._attach(described)

    def is_live(self) -> bool:
        """Return whether it still records. The first call after another process has ended the run lets go of that."""
        if not (live := self.group.recording):
            self.group.close()
            say_ended(self.run.id)
        return live

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        self.group.take_extras(is_step=False)
        return self._reset(seed, options)

    def step(self, action: Any) -> Stepped:
        try:
            return self._step(action, self.group.take_extras())
        except BaseException as error:
            with suppress(StorageError):
                self._failed(error)
            raise

    def release(self) -> None:  # noqa: B027
        """Leave the environment as it was found."""

    @abstractmethod
    def _attach(self, described: Environment) -> None: ...

    @abstractmethod
    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]: ...

    @abstractmethod
    def _step(self, action: Any, extras: Extras) -> Stepped: ...

    @abstractmethod
    def _failed(self, error: BaseException) -> None: ...


def record_env(
    env: gymnasium.Env[Any, Any],
    run: LiveRun,
    described: Environment,
    place: CopyPlace | None = None,
    *,
    in_run_start: bool = False,
) -> EnvRecording:
    """Begin recording an environment in the form that its description gives."""
    kind = (
        _ValueRecording if described.atari is None else _StockRecording if described.agent is None else _AgentRecording
    )
    return kind(env, run, described, place, in_run_start)


class _ValueRecording(EnvRecording):
    """Stores the values that go in and come out."""

    def _attach(self, described: Environment) -> None:
        self._own = OwnReward(self._env) if described.own_reward else None
        self._read_state = state_reader(self._env)
        self._resets_by_step = any(isinstance(layer, Autoreset) for layer in layers_of(self._env))
        self._is_over = False
        self._recorder.steps_together = True

    def release(self) -> None:
        if self._own is not None:
            self._own.unhook()

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        given = None if options is None else [self._recorder.encoder.snapshot(options, "the reset options")]
        if seed is None:
            state = self._read_state()
        else:  # a seed too long to store is kept as the state that it gives the generator
            state = NO_STATE if seed == storable_seed(seed) else (pack_generator(np.random.default_rng(seed)), None)
        if not self._is_over:
            self._recorder.end("abandoned")
        result = self._env.reset(seed=seed, options=options)
        self._begin(*result, state, seed=None if seed is None else [storable_seed(seed)], options=given)
        return result

    def _step(self, action: Any, extras: Extras) -> Stepped:
        if self._is_over and self._resets_by_step:
            state, result = self._read_state(), self._env.step(action)
            self._begin(result[0], result[4], state, automatic=True)
            return result
        taken = action if type(action) is int else self._recorder.encoder.snapshot(action, "the action")
        observation, given, terminated, truncated, info = result = self._env.step(action)
        if (reward := scalar_reward(given)) is None:
            reward, extras = math.nan, extras | reward_as_extra(_one_extra, given, self.run)
        own = None if self._own is None else self._own.take()
        terminated, truncated = bool(terminated), bool(truncated)
        self._is_over = terminated or truncated
        self.run.add_steps(1)
        self._recorder.step(
            StepBatch(
                ONLY_COPY,
                PerCopy((taken,)),
                PerCopy((observation,)),
                reward if own is None else own,
                terminated,
                truncated,
                None if type(info) is dict and not info else PerCopy((info,)),
                extras,
                None if own is None else reward,
            )
        )
        return result

    def _failed(self, error: BaseException) -> None:
        if isinstance(error, Exception):  # an episode that fails at its first step is kept, to hold the error
            self._recorder.begin()
        self._recorder.close(error)

    def _begin(self, observation: Any, info: Any, state: ResetState, **fields: Any) -> None:
        generator, emulator_state = (None if part is None else [part] for part in state)
        self._recorder.reset(
            ResetBatch(
                ONLY_COPY,
                PerCopy((observation,)),
                PerCopy((info,)),
                generator=cast(Any, generator),
                emulator_state=cast(Any, emulator_state),
                **fields,
            )
        )
        self._is_over = False
        if self._own is not None:
            self._own.take()


class _StockRecording(EnvRecording):
    """Keeps the compact log of a stock Atari game. A row is one of its steps, and nothing is known of an agent."""

    def _attach(self, described: Environment) -> None:
        self._emulator = EmulatorWatch(self._env, cast(Setup, described.atari))
        self._games = Games(self._recorder, self.run, 1)

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        self._emulator.before_reset(seed)
        result = self._env.reset(seed=seed, options=options)
        self._games.record([(0, [GameReset(seed, self._emulator.after_reset())])])
        return result

    def _step(self, action: Any, extras: Extras) -> Stepped:
        chosen = checked_action(action if type(action) is int else as_numpy(action), len(self._emulator.meanings))
        result = self._env.step(action)
        row = self._emulator.row(chosen, [chosen], float(result[1]), result[2], result[3])
        self.run.add_steps(1)
        self._recorder.step(StepBatch(ONLY_COPY, atari=[row], extras=extras))
        return result

    def _failed(self, error: BaseException) -> None:
        self._games.failed(error)


class _AgentRecording(EnvRecording):
    """Keeps the compact log of an Atari game under an agent's wrappers."""

    def _attach(self, described: Environment) -> None:
        self._watch = AgentWatch(self._env, cast(Setup, described.atari))
        self._games = Games(self._recorder, self.run, 1)

    def release(self) -> None:
        self._watch.unhook()

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        result: tuple[Any, Any] = self._watch.reset(self._env.reset, seed=seed, options=options)
        self._games.record([(0, self._watch.take_queue())])
        return result

    def _step(self, action: Any, extras: Extras) -> Stepped:
        result = self._watch.step(self._env.step, action)
        self._games.record([(0, self._watch.take_queue())], extras=extras)
        return result

    def _failed(self, error: BaseException) -> None:
        self._games.failed(error)


class OwnReward:
    """Adds up the rewards of the unwrapped environment, beneath whatever changes them."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._total: float | None = 0.0
        self.unhook = hook(env.unwrapped, step=self._step)

    def take(self) -> float | None:
        """Return the sum since the last call. It is None if a reward was no number, as with several objectives."""
        total, self._total = self._total, 0.0
        return total

    def _step(self, step: Callable[..., Stepped], /, *arguments: Any, **keywords: Any) -> Stepped:
        result = step(*arguments, **keywords)
        if self._total is not None:
            reward = scalar_reward(result[1])
            self._total = None if reward is None else self._total + reward
        return result


def reward_as_extra(column_of: Callable[..., Any], reward: Any, run: LiveRun) -> Extras:
    """Keep a reward that is not one number, as that of several objectives is not."""
    run.say_once("A reward is not one real number. It is logged as the extra 'reward', and the step's reward is NaN.")
    return {"reward": column_of("reward", reward, run.say_once)}


def _one_extra(name: str, value: Any, say: Callable[[str], None]) -> list[Any]:
    return [extra_or_marker(name, value, say)]


def reset_needed() -> Exception:
    return gymnasium.error.ResetNeeded(
        "No episode is being recorded: call reset() before step(). Recording begins at a reset, so an environment "
        "needs one after it is wrapped. In SB3, model.set_env(envs) makes learn() do it."
    )
