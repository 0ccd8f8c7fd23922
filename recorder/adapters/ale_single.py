"""Recording one Atari environment as a compact log."""

from typing import Any, cast

from observerbench.recorder.adapters.ale_watch import AgentWatch, EmulatorWatch, GameReset, Games
from observerbench.recorder.adapters.env_recording import EnvRecording
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import ONLY_COPY, StepBatch, Stepped
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import Environment
from observerbench.schemas.equivalents import as_numpy


class StockRecording(EnvRecording):
    """Keeps the compact log of a stock Atari game. A row is one of its steps, and nothing is known of an agent."""

    def _attach(self, described: Environment) -> None:
        self._emulator = EmulatorWatch(self._env, cast(Setup, described.atari))
        self._games = Games(self._recorder, 1)

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        self._emulator.before_reset(seed)
        result = self._env.reset(seed=seed, options=options)
        self._games.record([(0, [GameReset(seed, self._emulator.after_reset())])])
        return result

    def _step(self, action: Any, extras: Extras) -> Stepped:
        chosen = checked_action(action if type(action) is int else as_numpy(action), len(self._emulator.meanings))
        result = self._env.step(action)
        row = self._emulator.row(chosen, [chosen], float(result[1]), result[2], result[3])
        self._recorder.step(StepBatch(ONLY_COPY, atari=[row], extras=extras))
        return result

    def _failed(self, error: BaseException) -> None:
        self._games.failed(error)


class AgentRecording(EnvRecording):
    """Keeps the compact log of an Atari game under an agent's wrappers."""

    def _attach(self, described: Environment) -> None:
        self._watch = AgentWatch(self._env, cast(Setup, described.atari))
        self._games = Games(self._recorder, 1)

    def release(self) -> None:
        self._watch.unhook()

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        result: tuple[Any, Any] = self._watch.reset(self._env.reset, seed=seed, options=options)
        self._games.record([(0, self._watch.take())])
        return result

    def _step(self, action: Any, extras: Extras) -> Stepped:
        result = self._watch.step(self._env.step, action)
        self._games.record([(0, self._watch.take())], extras=extras)
        return result

    def _failed(self, error: BaseException) -> None:
        self._games.failed(error)
