"""Watching a user's Atari environment. It only reads the emulator, and draws the sticky actions alongside it."""

import zlib
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from msgspec.structs import replace

from observerbench.recorder.atari.emulator import ale_version, read_draws
from observerbench.recorder.atari.preprocessing import known_name
from observerbench.recorder.atari.probe import Probe, agent_digest, checkpoint_follows, observation_digest, rgb_digest
from observerbench.recorder.atari.sticky import Sticky, ale_seed
from observerbench.recorder.atari.stock import atari_core
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.value_rows import Stepped, scalar_reward
from observerbench.recorder.wrapper.environment import layers_of
from observerbench.recorder.wrapper.generators import save_emulator, save_generator
from observerbench.recorder.wrapper.intercept import intercept
from observerbench.recorder.wrapper.seat import Reset
from observerbench.schemas.atari import LIFE_LOST, Draws, Origin, Setup
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint


class WatchedStep(NamedTuple):
    """A step that has no episode yet. `seen` is the digest of the agent's observation after it."""

    step: AtariStep
    checkpoint: Checkpoint | None
    seen: int | None = None


class EmulatorWatch:
    """Turns the steps of the unwrapped environment into rows."""

    def __init__(self, env: gymnasium.Env[Any, Any], setup: Setup) -> None:
        self._env = env
        self._setup = setup
        self._ale = atari_core(env).ale
        self._probe = Probe(self._ale, setup.cartridge.game)
        self.meanings = atari_core(env).get_action_meanings()

    def before_reset(self, seed: int | None) -> None:
        self._seed = seed
        if seed is None:
            self._before = self._ale.cloneState().serialize(), save_emulator(self._env.unwrapped)
            self._draws_before = read_draws(self._ale, None) if self._setup.sticky else None

    def after_reset(self) -> AtariStart:
        """The generator is most of a state's bytes, so it is stored once, and only where it matters."""
        seed, setup = self._seed, self._setup
        origin = Origin(ale_version(), seed, gymnasium_generator=save_generator(self._env))
        if seed is not None:
            draws = read_draws(self._ale, ale_seed(seed))
        else:
            draws = read_draws(self._ale, None) if setup.sticky else Draws(seed=0)
            undrawn = not setup.sticky or draws == self._draws_before
            origin = replace(origin, before_reset=self._before[not undrawn], own_draws=undrawn or None)
        self._sticky = Sticky(setup.sticky, draws, self.meanings.index("NOOP") if "NOOP" in self.meanings else -1)
        self._first_frame, self._frames, self._lives = self._ale.getEpisodeFrameNumber(), 0, self._ale.lives()
        return AtariStart(setup, origin, 0, draws, self._ale.getRAM().tobytes(), rgb_digest(self._ale.getScreenRGB()))

    def row(self, action: int, requests: list[int], reward: float, terminated: bool, truncated: bool) -> WatchedStep:
        """Of the steps just taken, one for each of `requests`, for a decision to take `action`."""
        before, hold = self._frames, self._setup.hold
        self._frames = self._ale.getEpisodeFrameNumber() - self._first_frame
        frames, each = self._frames - before, None  # no frame runs past game over
        if requests.count(action) == len(requests):
            executed = self._sticky.take(action, frames)
        else:
            each = [request for request in requests for _ in range(hold)]
            executed = self._sticky.take_each(each[:frames])
        ram, ram_digest, screen_digest = self._probe.capture()
        lives, self._lives = self._lives, self._ale.lives()
        events = (LIFE_LOST,) if self._lives < lives else ()
        # By position, as this runs at every step.
        played = action, hold * len(requests), executed, frames - executed.count(action), None, reward, events
        step = AtariStep(
            "", 0, 0, before, None, *played, terminated, truncated, ram, ram_digest, screen_digest, frame_requests=each
        )
        return WatchedStep(step, self._probe.checkpoint_after(step, None) if checkpoint_follows(step) else None)


class AgentWatch:
    """Sees beneath an agent's wrappers, and queues each reset of the game and each row.

    Their own steps are rows too.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], setup: Setup) -> None:
        self.queue: list[Reset | WatchedStep] = []
        self._emulator = EmulatorWatch(env, setup)
        self._open: list[tuple[int, Stepped]] | None = None
        self._first: dict[str, Any] = {}
        layers = {known_name(layer): layer for layer in layers_of(env)}
        self._undo = [intercept(env.unwrapped, reset=self._core_reset, step=self._core_step)]
        if "MaxAndSkipEnv" in layers:
            self._undo.append(intercept(layers["MaxAndSkipEnv"], step=self._skip_step))
        if "FireResetEnv" in layers:
            self._undo.append(intercept(layers["FireResetEnv"], reset=self._fire_reset))

    def undo(self) -> None:
        for undo in reversed(self._undo):
            undo()

    def reset(self, reset: Callable[..., Any], **arguments: Any) -> Any:
        self._first = {}
        observation, info = reset(**arguments)
        self._first["reset_digest"] = agent_digest(observation_digest(observation))
        return observation, info

    def step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        chosen = checked_action(as_numpy(action), len(self._emulator.meanings))
        self._open = []
        try:
            result = step(action)
        finally:
            taken, self._open = self._open, None
        row = self._row(chosen, taken)
        got = {
            "agent_reward": scalar_reward(result[1]),
            "agent_terminated": bool(result[2]),
            "agent_truncated": bool(result[3]),
        }
        self.queue.append(
            WatchedStep(
                replace(row.step, by_agent=True, **got, **self._first), row.checkpoint, observation_digest(result[0])
            )
        )
        self._first = {}
        return result

    def _row(self, action: int, taken: list[tuple[int, Stepped]]) -> WatchedStep:
        reward, last = float(sum(result[1] for _, result in taken)), taken[-1][1]
        return self._emulator.row(action, [request for request, _ in taken], reward, bool(last[2]), bool(last[3]))

    def _queue_own(self, action: int, taken: list[tuple[int, Stepped]]) -> None:
        row = self._row(action, taken)
        self.queue.append(row._replace(step=replace(row.step, by_agent=False)))

    def _core_reset(self, reset: Callable[..., Any], *, seed: int | None = None, options: Any = None) -> Any:
        self._emulator.before_reset(seed)
        result = reset(seed=seed, options=options)
        self.queue.append(Reset(seed, atari=self._emulator.after_reset()))
        return result

    def _core_step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        result = step(action)
        if self._open is None:
            self._queue_own(int(action), [(int(action), result)])
        else:
            self._open.append((int(action), result))
        return result

    def _skip_step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        if self._open is not None:
            return step(action)
        self._open = []
        try:
            result = step(action)
        finally:
            taken, self._open = self._open, None
        self._queue_own(int(action), taken)
        return result

    def _fire_reset(self, reset: Callable[..., Any], **arguments: Any) -> Any:
        """If its second step ends the game, SB3 starts another and still returns the screen of the old one."""
        observation, info = reset(**arguments)
        game = takewhile(lambda item: isinstance(item, WatchedStep), reversed(self.queue))
        if not any(isinstance(item, WatchedStep) and item.step.requested_action == 2 for item in game):
            self._first["carried_screen"] = zlib.compress(np.ascontiguousarray(observation).data)
        return observation, info
