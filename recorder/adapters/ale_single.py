"""Recording one Atari environment as a compact log."""

from collections.abc import Callable
from typing import Any, cast

from observerbench.recorder.adapters.ale_emulator import EmulatorWatch
from observerbench.recorder.adapters.ale_games import GameRecorder
from observerbench.recorder.adapters.ale_stored import AgentOutcome, AgentValues
from observerbench.recorder.adapters.ale_watch import AgentWatch, GameReset, TiedWatch
from observerbench.recorder.adapters.env_recording import EnvRecording
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import ONLY_COPY, StepBatch, Stepped
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import AgentView, Environment
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.snapshot import GameState


class StockRecording(EnvRecording):
    """Keeps the compact log of a stock Atari game. A row is one of its steps, and nothing is known of an agent."""

    def _attach(self, described: Environment) -> None:
        self._emulator = EmulatorWatch(self._env, cast(Setup, described.atari))
        self._games = GameRecorder(self._recorder, 1)
        self._was_stepped = False
        self._unhook = hook(self._env.unwrapped, step=self._core_step)

    def release(self) -> None:
        self._unhook()

    def _core_step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        """Hear a planner's steps. If it does not undo them, the next row finds that the emulator has moved."""
        if self._was_stepped:
            self._emulator.note_restore()
        self._was_stepped = True
        return step(action)

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        self._emulator.before_reset(seed)
        result = self._env.reset(seed=seed, options=options)
        self._was_stepped = False
        self._games.record([(0, [GameReset(seed, self._emulator.after_reset())])])
        return result

    def _step(self, action: Any, extras: Extras) -> Stepped:
        chosen = checked_action(action if type(action) is int else as_numpy(action), len(self._emulator.meanings))
        result = self._env.step(action)
        self._was_stepped = False
        row = self._emulator.row(chosen, [chosen], float(result[1]), result[2], result[3])
        self._recorder.step(StepBatch(ONLY_COPY, atari=[row], extras=extras))
        return result

    def _failed(self, error: BaseException) -> None:
        self._games.failed(error)


class AgentRecording(EnvRecording):
    """Keeps the compact log of an Atari game under an agent's wrappers."""

    def _attach(self, described: Environment) -> None:
        is_stored = cast(AgentView, described.agent).stored
        self._watch = TiedWatch(self._env) if is_stored else AgentWatch(self._env)
        self._values = AgentValues(self._recorder.encoder, sees_copies=True) if is_stored else None
        self._games = GameRecorder(self._recorder, 1)

    def release(self) -> None:
        self._watch.unhook()

    def go_on_from(self, state: GameState) -> None:
        """Take the next reset for one that leaves the game where it is, which is in this state."""
        self._watch.go_on_from(state)

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        result: tuple[Any, Any] = self._watch.reset(self._env.reset, seed=seed, options=options)
        reports = self._watch.reports()
        if self._values is not None:
            reports = self._values.after_reset(0, reports, result[0])
        self._games.record([(0, reports)])
        return result

    def _step(self, action: Any, extras: Extras) -> Stepped:
        taken = None if self._values is None else self._recorder.encoder.snapshot(action, "the action")
        result = self._watch.step(self._env.step, action)
        reports = self._watch.reports()
        if self._values is not None:
            reports = self._values.after_step(0, reports, AgentOutcome(taken, *result[:4]))
        self._games.record([(0, reports)], extras=extras)
        return result

    def _failed(self, error: BaseException) -> None:
        self._games.failed(error)
