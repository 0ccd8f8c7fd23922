"""Watching a user's Atari environment. It only reads the emulator, and draws the sticky actions alongside it."""

import math
import zlib
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_env import atari_core
from observerbench.recorder.adapters.atari_wrappers import known_name
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.reset_state import save_emulator, storable_seed
from observerbench.recorder.atari.emulator import ale_version, read_draws
from observerbench.recorder.atari.probe import Probe, agent_digest, checkpoint_follows, observation_digest, rgb_digest
from observerbench.recorder.atari.sticky import Sticky, ale_seed
from observerbench.recorder.packing import pack_generator, scalar_reward, take_rows
from observerbench.recorder.policy import checked_action
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import AtariRow, ResetBatch, StepBatch, Stepped
from observerbench.schemas.atari import LIFE_LOST, Draws, Origin, Setup
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import AtariStart, AtariStep


class GameReset(NamedTuple):
    """The reset of a game itself. It is `automatic` if a step made it."""

    seed: int | None
    start: AtariStart
    automatic: bool = False


class WatchedStep(NamedTuple):
    """A row under an agent's wrappers. If the step was the agent's own, `seen` is the digest of what it then saw."""

    row: AtariRow
    seen: int | None = None


class Games:
    """Hands the recorder the resets and rows of Atari copies. An episode is a whole game.

    A game becomes an episode with the agent's first step in it, so the steps that wrappers take before that are held.
    """

    def __init__(self, recorder: Recorder, size: int) -> None:
        self._recorder, self._size = recorder, size
        self._held: dict[int, list[AtariRow]] = {}  # for each copy in whose game the agent has yet to step
        self._agent_ended = [False] * size

    def record(
        self,
        queues: Sequence[tuple[int, Sequence[GameReset | WatchedStep]]],
        agent_rewards: Sequence[float] | None = None,
        extras: Extras | None = None,
    ) -> None:
        """Record what some copies did within one call, in which the agent took at most one step in each.

        `agent_rewards` are what a vector environment made of the copies' own. They and `extras` have an item for each
        queue.
        """
        steps = [
            (place, at)
            for place, (_, items) in enumerate(queues)
            for at, item in enumerate(items)
            if type(item) is WatchedStep and item.seen is not None
        ]
        copies, rows = [], []
        for place, at in steps:
            copy, items = queues[place]
            self._add_others(copy, items[:at])
            self._release_held(copy)
            copies.append(copy)
            rows.append(self._agent_row(copy, cast(WatchedStep, items[at]), agent_rewards and agent_rewards[place]))
        if rows:
            if extras and len(rows) < len(queues):
                places = np.array([place for place, _ in steps])
                extras = {name: take_rows(column, places) for name, column in extras.items()}
            self._recorder.step(StepBatch(np.array(copies), atari=rows, extras=extras))
        agent_step_at = dict(steps)
        for place, (copy, items) in enumerate(queues):
            if len(items) > (later := agent_step_at.get(place, -1) + 1):
                self._add_others(copy, items[later:])

    def failed(self, error: BaseException) -> None:
        """End every game. One that fails before the agent's first step is kept, to hold the error."""
        if isinstance(error, Exception):
            for copy in list(self._held):
                self._release_held(copy)
            self._recorder.begin(np.arange(self._size))
        self._recorder.close(error)

    def _add_others(self, copy: int, items: Sequence[GameReset | WatchedStep]) -> None:
        """Record resets, and the steps that wrappers took by themselves."""
        for item in items:
            index = np.array([copy])
            if isinstance(item, GameReset):
                self._recorder.end("truncated" if self._agent_ended[copy] else "abandoned", index)
                self._recorder.reset(ResetBatch(index, automatic=item.automatic, seed=[item.seed], atari=[item.start]))
                self._held[copy], self._agent_ended[copy] = [], False
            elif copy in self._held:
                self._held[copy].append(item.row)
            else:
                self._recorder.step(StepBatch(index, atari=[item.row]))

    def _release_held(self, copy: int) -> None:
        if held := self._held.pop(copy, None):
            self._recorder.step(StepBatch(np.full(len(held), copy), atari=held))

    def _agent_row(self, copy: int, watched: WatchedStep, reward: Any) -> AtariRow:
        """Return the row with the digest of all that the agent got."""
        step, checkpoint = watched.row
        reward = (step.agent_reward or 0.0) if reward is None else reward
        terminated, truncated = bool(step.agent_terminated), bool(step.agent_truncated)
        self._agent_ended[copy] = terminated or truncated
        digest = agent_digest(cast(int, watched.seen), reward, terminated, truncated)
        return AtariRow(replace(step, agent_reward=reward, agent_digest=digest), checkpoint)


class EmulatorWatch:
    """Turns the steps of the unwrapped environment into rows."""

    def __init__(self, env: gymnasium.Env[Any, Any], setup: Setup) -> None:
        self._env = env
        self._setup = setup
        self._ale = atari_core(env).ale
        self._probe = Probe(self._ale, setup.cartridge.game)
        self.meanings = atari_core(env).get_action_meanings()

    def before_reset(self, seed: int | None) -> None:
        if seed != storable_seed(seed):
            raise InputError(f"Cannot store the seed {seed} of an Atari game: it must be less than 2**64.")
        self._seed = seed
        if seed is None:
            self._before = self._ale.cloneState().serialize(), save_emulator(self._env.unwrapped)
            self._draws_before = read_draws(self._ale, None) if self._setup.sticky else None

    def after_reset(self) -> AtariStart:
        """Return the episode's start. The generator is most of its bytes, so that is stored only where it matters."""
        seed, setup = self._seed, self._setup
        origin = Origin(ale_version(), seed, gymnasium_generator=pack_generator(self._env.unwrapped.np_random))
        if seed is not None:
            draws = read_draws(self._ale, ale_seed(seed))
        else:
            draws = read_draws(self._ale, None) if setup.sticky else Draws(seed=0)
            undrawn = not setup.sticky or draws == self._draws_before
            origin = replace(origin, before_reset=self._before[not undrawn], own_draws=undrawn or None)
        self._sticky = Sticky(setup.sticky, draws, self.meanings.index("NOOP") if "NOOP" in self.meanings else -1)
        self._first_frame, self._frames, self._lives = self._ale.getEpisodeFrameNumber(), 0, self._ale.lives()
        return AtariStart(setup, origin, 0, draws, self._ale.getRAM().tobytes(), rgb_digest(self._ale.getScreenRGB()))

    def row(self, action: int, requests: list[int], reward: float, terminated: bool, truncated: bool) -> AtariRow:
        """Return the row of a decision to take `action`, for which the game was just stepped with these `requests`."""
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
        step = AtariStep(
            episode_id="",
            position=0,
            step=0,
            raw_frame=before,
            observation=None,
            requested_action=action,
            hold_frames=hold * len(requests),
            executed_actions=executed,
            sticky_frames=frames - executed.count(action),
            rewards=None,
            reward=reward,
            events=(LIFE_LOST,) if self._lives < lives else (),
            terminated=terminated,
            truncated=truncated,
            ram=ram,
            ram_digest=ram_digest,
            screen_digest=screen_digest,
            frame_requests=each,
        )
        return AtariRow(step, self._probe.checkpoint_after(step, None) if checkpoint_follows(step) else None)


class AgentWatch:
    """Sees beneath an agent's wrappers, and queues each reset of the game and each row.

    Their own steps are rows too.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], setup: Setup) -> None:
        self._queue: list[GameReset | WatchedStep] = []
        self._emulator = EmulatorWatch(env, setup)
        self._open: list[tuple[int, Stepped]] | None = None
        self._first: dict[str, Any] = {}
        layers = {known_name(layer): layer for layer in layers_of(env)}
        self._unhook = [hook(env.unwrapped, reset=self._core_reset, step=self._core_step)]
        if "MaxAndSkipEnv" in layers:
            self._unhook.append(hook(layers["MaxAndSkipEnv"], step=self._skip_step))
        if "FireResetEnv" in layers:
            self._unhook.append(hook(layers["FireResetEnv"], reset=self._fire_reset))

    def unhook(self) -> None:
        for unhook in reversed(self._unhook):
            unhook()

    def take(self) -> list[GameReset | WatchedStep]:
        """Return what has happened since the last call."""
        queue, self._queue = self._queue, []
        return queue

    def reset(self, reset: Callable[..., Any], /, **arguments: Any) -> Any:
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
        reward = scalar_reward(result[1])
        step_taken = replace(
            row.step,
            by_agent=True,
            agent_reward=math.nan if reward is None else reward,
            agent_terminated=bool(result[2]),
            agent_truncated=bool(result[3]),
            **self._first,
        )
        self._queue.append(WatchedStep(AtariRow(step_taken, row.checkpoint), observation_digest(result[0])))
        self._first = {}
        return result

    def _row(self, action: int, taken: list[tuple[int, Stepped]]) -> AtariRow:
        reward, last = float(sum(result[1] for _, result in taken)), taken[-1][1]
        return self._emulator.row(action, [request for request, _ in taken], reward, bool(last[2]), bool(last[3]))

    def _queue_own(self, action: int, taken: list[tuple[int, Stepped]]) -> None:
        row = self._row(action, taken)
        self._queue.append(WatchedStep(row._replace(step=replace(row.step, by_agent=False))))

    def _core_reset(self, reset: Callable[..., Any], *, seed: int | None = None, options: Any = None) -> Any:
        self._emulator.before_reset(seed)
        result = reset(seed=seed, options=options)
        self._queue.append(GameReset(seed, self._emulator.after_reset()))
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
        """Hear SB3's FIRE reset. If that ends the game, SB3 starts another but returns the old one's screen."""
        observation, info = reset(**arguments)
        game = takewhile(lambda item: isinstance(item, WatchedStep), reversed(self._queue))
        if not any(isinstance(item, WatchedStep) and item.row.step.requested_action == 2 for item in game):
            self._first["carried_screen"] = zlib.compress(np.ascontiguousarray(observation).data)
        return observation, info
