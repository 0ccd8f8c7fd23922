"""Hearing an Atari game beneath its wrappers, in whichever process it runs, and reporting its resets and rows."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple, cast

import gymnasium
import msgspec
import numpy as np
from gymnasium.wrappers import Autoreset
from msgspec import Struct
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_emulator import BLANK_STEP, EmulatorMark, EmulatorWatch
from observerbench.recorder.adapters.ale_env import core_setup
from observerbench.recorder.adapters.atari_wrappers import known_name
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.atari.probe import agent_digest, observation_digest
from observerbench.recorder.packing import ValueEncoder, scalar_reward
from observerbench.recorder.policy import checked_action
from observerbench.recorder.steps import AtariRow, Stepped
from observerbench.schemas.atari import MAX_FRAMESKIP, Setup
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.events.episodes import AtariStart, AtariStep
from observerbench.schemas.snapshot import GameState


class GameReset(Struct, frozen=True, array_like=True, gc=False, tag=0):
    """The reset of a game itself. It is `automatic` if a step made it."""

    seed: int | None
    start: AtariStart
    automatic: bool = False


class WatchedStep(Struct, frozen=True, array_like=True, gc=False, tag=1):
    """A row under an agent's wrappers. `seen` is the digest of what the agent saw, if the row has yet to get that."""

    row: AtariRow
    seen: int | None = None


class CopyStep(WatchedStep, frozen=True, tag=2):
    """The row of a step of the whole copy, where only the outermost layer can tell what the agent got."""


class CopyReset(Struct, frozen=True, array_like=True, gc=False, tag=3):
    """A reset of the whole copy. It has the stored `observation` if it was made behind its vector's back."""

    observation: bytes | None = None


Report = GameReset | WatchedStep | CopyStep | CopyReset

_BY_AGENT, _BY_WRAPPERS = replace(BLANK_STEP, by_agent=True), replace(BLANK_STEP, by_agent=False)

_pack = msgspec.msgpack.Encoder().encode
unpack_reports = msgspec.msgpack.Decoder(list[Report]).decode


class _Lookahead(NamedTuple):
    """Steps taken between the copy's own calls, as by a planner. They began after so many `reports`, at `mark`."""

    reports: int
    mark: EmulatorMark


class GameWatch(ABC):
    """Queues each reset of the game and each row. The steps that wrappers take by themselves are rows too.

    So are those between the copy's own calls, unless the emulator is then restored, as a planner does.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._setup = cast(Setup, core_setup(env))
        self._emulator = EmulatorWatch(env, self._setup)
        self._action_count = len(self._emulator.meanings)
        self._queue: list[Report] = []
        # The steps of the row being gathered: request, reward, both flags, and the emulator's frame number after it.
        self._open: list[tuple[int, float, bool, bool, int]] | None = None
        self._lookahead: _Lookahead | None = None
        self._is_in_call = self._has_game = False
        self._unhook = [hook(env.unwrapped, reset=self._core_reset, step=self._core_step)]

    def unhook(self) -> None:
        for unhook in reversed(self._unhook):
            unhook()

    def go_on_from(self, state: GameState) -> None:
        """Take the game's next reset for one that leaves it where it is, which is in this state."""
        self._emulator.standing_at = state

    def reports(self) -> list[Report]:
        """Return what has happened since the last call."""
        if self._lookahead is not None:
            self._end_lookahead()
        queue, self._queue = self._queue, []
        return queue

    def take(self) -> list[Any]:
        """Return the reports as one item of bytes, which crosses a pipe several times faster than objects would."""
        return [_pack(reports)] if (reports := self.reports()) else []

    def reset(self, reset: Callable[..., Any], /, **arguments: Any) -> Any:
        return self._call(self._reset, reset, arguments) if not self._is_in_call else reset(**arguments)

    def step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        result: Stepped = self._call(self._step, step, action) if not self._is_in_call else step(action)
        return result

    @abstractmethod
    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any: ...

    @abstractmethod
    def _step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped: ...

    def _before_core_step(self, request: int) -> None:  # noqa: B027
        """Hear of a step that is about to join the row being gathered."""

    def _call(self, watched: Callable[[Any, Any], Any], call: Callable[..., Any], argument: Any) -> Any:
        if self._lookahead is not None:
            self._end_lookahead()
        self._is_in_call = True
        try:
            return watched(call, argument)
        finally:
            self._is_in_call, self._open = False, None

    def _core_reset(self, reset: Callable[..., Any], *, seed: int | None = None, options: Any = None) -> Any:
        if self._lookahead is not None:
            self._end_lookahead()
        self._emulator.before_reset(seed)
        result = reset(seed=seed, options=options)
        self._queue.append(GameReset(seed, self._emulator.after_reset()))
        self._has_game = True
        return result

    def _core_step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        if self._open is None:
            if not self._has_game:
                return step(action)
            return self._own_row(lambda action: self._core_step(step, action), action)
        request = int(action) % self._action_count
        if self._open:
            self._before_core_step(request)
        _, reward, terminated, truncated, info = result = step(action)
        frame = info["episode_frame_number"]
        if self._open and frame <= (last := self._open[-1][4]) and (frame < last or not (terminated or truncated)):
            self._drop_undone(frame - self._setup.hold)
        self._open.append((request, reward, terminated, truncated, frame))
        return result

    def _own_row(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        """Make one row of a step that is not the agent's."""
        if not self._is_in_call and self._lookahead is None:
            self._lookahead = _Lookahead(len(self._queue), self._emulator.mark())
        self._open = []
        try:
            result = step(action)
            self._queue.append(WatchedStep(self._close_row(int(action) % self._action_count)))
        finally:
            self._open = None
        return result

    def _close_row(self, action: int | None, agent: AtariStep = _BY_WRAPPERS) -> AtariRow:
        """Return the row of the steps gathered, with the `agent`'s side. `action` is by default the last request."""
        if self._open and self._open[-1][4] > (frame := self._emulator.frame_number()):
            self._drop_undone(frame)
        taken, self._open = self._open, []
        if not taken:
            return self._emulator.idle_row(agent)
        requests, rewards, terminated, truncated, _ = zip(*taken, strict=True)
        action = requests[-1] if action is None else action
        return self._emulator.row(action, requests, sum(rewards, 0.0), terminated[-1], truncated[-1], agent)

    def _drop_undone(self, frame: int) -> None:
        """Forget the gathered steps that a wrapper has undone, by restoring the emulator to that frame."""
        self._open = [taken for taken in self._open or () if taken[4] <= frame]
        self._emulator.note_restore()

    def _end_lookahead(self) -> None:
        lookahead, self._lookahead = cast(_Lookahead, self._lookahead), None
        if self._emulator.returned_to(lookahead.mark):
            del self._queue[lookahead.reports :]


class AgentWatch(GameWatch):
    """Watches a game under wrappers whose work a replay can do again. Its rows have all that the agent got."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._agent = _BY_AGENT  # after a reset, it has what the agent's first row tells of that
        layers = {known_name(layer): layer for layer in layers_of(env)}
        if "MaxAndSkipEnv" in layers:
            self._unhook.append(hook(layers["MaxAndSkipEnv"], step=self._skip_step))
        if "FireResetEnv" in layers:
            self._unhook.append(hook(layers["FireResetEnv"], reset=self._fire_reset))

    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        self._agent = _BY_AGENT
        observation, info = reset(**arguments)
        self._agent = replace(self._agent, reset_digest=agent_digest(observation_digest(observation)))
        return observation, info

    def _step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        chosen = checked_action(action if type(action) is np.int64 else as_numpy(action), self._action_count)
        self._open = []
        observation, reward, terminated, truncated, _ = result = step(action)
        number = reward if type(reward) is float else scalar_reward(reward)
        agent = replace(
            self._agent,
            agent_reward=math.nan if number is None else number,
            agent_terminated=bool(terminated),
            agent_truncated=bool(truncated),
        )
        self._queue.append(WatchedStep(self._close_row(chosen, agent), observation_digest(observation)))
        self._agent = _BY_AGENT
        return result

    def _core_reset(self, reset: Callable[..., Any], *, seed: int | None = None, options: Any = None) -> Any:
        result = super()._core_reset(reset, seed=seed, options=options)
        if not self._is_in_call:
            self._agent = replace(_BY_AGENT, reset_digest=agent_digest(observation_digest(result[0])))
            self._emulator.interference = "beneath"
        return result

    def _own_row(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        result = super()._own_row(step, action)
        if self._agent is not _BY_AGENT and not self._is_in_call:  # a replay's first screen would be from after this
            self._emulator.interference = "beneath"
        return result

    def _skip_step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        return self._own_row(step, action) if self._open is None and self._has_game else step(action)

    def _fire_reset(self, reset: Callable[..., Any], **arguments: Any) -> Any:
        """Hear SB3's FIRE reset. If that ends the game, SB3 starts another but returns the old one's screen."""
        observation, info = reset(**arguments)
        game = takewhile(lambda item: isinstance(item, WatchedStep), reversed(self._queue))
        if not any(isinstance(item, WatchedStep) and item.row.step.requested_action == 2 for item in game):
            self._agent = replace(self._agent, carried_screen=zlib.compress(np.ascontiguousarray(observation).data))
        return observation, info


class TiedWatch(GameWatch):
    """Watches a game under any wrappers. Its rows have only the game's side, and the recorder adds the agent's.

    The row of a copy's step has the game's steps up to any reset within it. Other steps share a row while they repeat
    one action.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._has_autoreset = any(isinstance(layer, Autoreset) for layer in layers_of(env))
        self._is_row_due = self._is_over = self._was_reset = False
        self._first: Any = None

    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        self._open, self._is_row_due, self._is_over = [], False, False
        result = reset(**arguments)
        self._close_own_row()
        self._queue.append(CopyReset())
        self._first = result[0]
        return result

    def _step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        if self._queue and type(self._queue[-1]) is CopyReset:  # nobody took it, so the user called this copy's reset
            self._queue[-1] = CopyReset(ValueEncoder().stored(self._first, "the observation"))
        self._open, self._is_row_due, self._was_reset = [], True, False
        result = step(action)
        if self._is_row_due:
            self._queue.append(CopyStep(self._close_row(None)))
        self._close_own_row()
        if self._was_reset:
            self._queue.append(CopyReset())
        self._is_row_due, self._is_over = False, bool(result[2] or result[3])
        return result

    def _core_reset(self, reset: Callable[..., Any], *, seed: int | None = None, options: Any = None) -> Any:
        if self._is_row_due and self._is_in_call:
            self._is_row_due, self._was_reset = False, self._has_autoreset and self._is_over and not self._open
            if not self._was_reset:  # or else Gymnasium's `Autoreset` spends this step on a reset
                self._queue.append(CopyStep(self._close_row(None)))
        self._close_own_row()
        return super()._core_reset(reset, seed=seed, options=options)

    def _before_core_step(self, request: int) -> None:
        if self._open:
            is_full = (len(self._open) + 1) * self._setup.hold > MAX_FRAMESKIP
            if is_full or (not self._is_row_due and request != self._open[-1][0]):
                self._close_own_row()

    def _close_own_row(self) -> None:
        if self._open:
            self._queue.append(WatchedStep(self._close_row(None)))
