"""The ways to record one environment: as values, as stock Atari, or as Atari under an agent's wrappers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.wrappers import Autoreset

from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.extras import ExtraValue, extra_events
from observerbench.recorder.runs.value_episode import NO_OPTIONS, ValueWriter
from observerbench.recorder.runs.value_rows import Stepped
from observerbench.recorder.wrapper.atari_watch import AgentWatch, EmulatorWatch
from observerbench.recorder.wrapper.environment import layers_of
from observerbench.recorder.wrapper.games import GameWriter
from observerbench.recorder.wrapper.generators import NO_STATE, state_reader
from observerbench.recorder.wrapper.own_reward import OwnReward
from observerbench.recorder.wrapper.seat import Reset, Seat
from observerbench.schemas.environment import Environment
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import EndReason
from observerbench.schemas.values import encode, storable


class Capture(ABC):
    """Steps the environment, and has each step in the journal before it returns."""

    def __init__(self, env: gymnasium.Env[Any, Any], seat: Seat, described: Environment) -> None:
        self._env, self._seat = env, seat

    @abstractmethod
    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]: ...

    @abstractmethod
    def step(self, action: Any, extras: Mapping[str, ExtraValue]) -> Stepped: ...

    @abstractmethod
    def end(self, reason: EndReason, error: str | None = None) -> None:
        """End the open episode, if there is one."""

    def release(self) -> None:  # noqa: B027
        """Leave the environment as it was found."""


class ValueCapture(Capture):
    def __init__(self, env: gymnasium.Env[Any, Any], seat: Seat, described: Environment) -> None:
        super().__init__(env, seat, described)
        self._values = ValueWriter(seat.run.writer, seat.run.storer)
        self._own = OwnReward(env) if described.own_reward else None
        self._state = state_reader(env)
        self._autoreset = any(isinstance(layer, Autoreset) for layer in layers_of(env))
        self._reset: Reset | None = None
        self._unstepped: list[Callable[[], Event]] = []
        self._open = self._over = False
        self._agent_return = 0.0

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        stored = stored_options(options)
        before = self._state() if seed is None else NO_STATE
        self.end("abandoned")
        result = self._env.reset(seed=seed, options=options)
        self._begin(Reset(seed, self._values.reset(*result, stored, *before)))
        return result

    def step(self, action: Any, extras: Mapping[str, ExtraValue]) -> Stepped:
        if self._over and self._autoreset:
            return self._automatic_reset(action)
        values = self._values
        values.act(action)
        result = self._env.step(action)
        if self._reset is not None:
            self._start()
        self._open = False  # the counters are known to agree with the journal only once the write is done
        facts = extra_events(values.episode.id, values.episode.steps, extras) if extras else ()
        self._agent_return += values.step(result, self._own.take() if self._own else None, facts)
        self._seat.count(1)
        if result[2] or result[3]:  # Gymnasium allows steps past the end, which reopen the episode
            values.end("terminated" if result[2] else "truncated", **self._seat.stamp(self._agent_return))
            self._over = True
        else:
            self._open = True
        return result

    def end(self, reason: EndReason, error: str | None = None) -> None:
        if self._reset is not None and reason == "error":
            self._start()
        elif self._reset is not None:
            self._unstepped.append(self._seat.unstepped(0, self._reset))
        was_open, self._open, self._over, self._reset = self._open, False, False, None
        if was_open:
            self._values.end(reason, error=error, **self._seat.stamp(self._agent_return))

    def release(self) -> None:
        if self._own is not None:
            self._own.undo()

    def _automatic_reset(self, action: Any) -> Stepped:
        before = self._state()
        result = self._env.step(action)
        self._over = False
        self._begin(Reset(None, self._values.reset(result[0], result[4], NO_OPTIONS, *before), automatic=True))
        return result

    def _begin(self, reset: Reset) -> None:
        self._seat.note_seed(0, reset.seed)
        self._reset = reset
        if self._own is not None:
            self._own.take()

    def _start(self) -> None:
        assert self._reset is not None
        ((_, started),) = self._seat.starts({0: self._reset})
        if self._unstepped:
            self._seat.run.writer.append(*(event() for event in self._unstepped))
        self._values.begin(started)
        self._reset, self._unstepped, self._agent_return, self._open = None, [], 0.0, True


class StockCapture(Capture):
    """A row is one step of the game's own environment, and nothing is known of an agent."""

    def __init__(self, env: gymnasium.Env[Any, Any], seat: Seat, described: Environment) -> None:
        super().__init__(env, seat, described)
        assert described.atari is not None
        self._emulator = EmulatorWatch(env, described.atari)
        self._games = GameWriter(seat, 0, seat.run.writer.append)

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        self._emulator.before_reset(seed)
        result = self._env.reset(seed=seed, options=options)
        self._games.add(Reset(seed, atari=self._emulator.after_reset()))
        return result

    def step(self, action: Any, extras: Mapping[str, ExtraValue]) -> Stepped:
        chosen = checked_action(action if type(action) is int else as_numpy(action), len(self._emulator.meanings))
        result = self._env.step(action)
        self._seat.count(1)
        self._games.add(self._emulator.row(chosen, [chosen], float(result[1]), result[2], result[3]), None, extras)
        return result

    def end(self, reason: EndReason, error: str | None = None) -> None:
        self._games.end(reason, error)


class AgentCapture(Capture):
    def __init__(self, env: gymnasium.Env[Any, Any], seat: Seat, described: Environment) -> None:
        super().__init__(env, seat, described)
        assert described.atari is not None
        self._watch = AgentWatch(env, described.atari)
        self._games = GameWriter(seat, 0, seat.run.writer.append)

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        result: tuple[Any, Any] = self._watch.reset(self._env.reset, seed=seed, options=options)
        self._flush({})
        return result

    def step(self, action: Any, extras: Mapping[str, ExtraValue]) -> Stepped:
        result = self._watch.step(self._env.step, action)
        self._seat.count(1)
        self._flush(extras)
        return result

    def end(self, reason: EndReason, error: str | None = None) -> None:
        self._games.end(reason, error)

    def release(self) -> None:
        self._watch.undo()

    def _flush(self, extras: Mapping[str, ExtraValue]) -> None:
        items, self._watch.queue = self._watch.queue, []
        for item in items:
            self._games.add(item, None, extras)


def capture_of(env: gymnasium.Env[Any, Any], seat: Seat, described: Environment) -> Capture:
    kind = ValueCapture if described.atari is None else StockCapture if described.agent is None else AgentCapture
    return kind(env, seat, described)


def stored_options(options: Any) -> bytes:
    """A reset cannot be repeated from a marker, so options that have no stored form are refused."""

    def refuse(place: str, kind: str) -> None:
        raise InputError(
            f"Cannot store {place}: it is a {kind}. Use numbers, text, arrays, and lists or dictionaries of those."
        )

    return NO_OPTIONS if options is None else encode(storable(options, refuse, "the reset options"))
