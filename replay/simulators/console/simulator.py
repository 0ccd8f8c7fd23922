"""The console as a simulator."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import HIDDEN_STATE
from observerbench.recorder.atari.starts import check_stored_action, from_start
from observerbench.recorder.atari.sticky import Sticky
from observerbench.replay.simulators.base import Frame
from observerbench.schemas.atari import Setup
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint
from observerbench.schemas.observation import ObjectObservation


class StepRow(NamedTuple):
    """The columns of a stored step that say what to play, and what an agent under wrappers got from it."""

    requested_action: int
    hold_frames: int
    frame_requests: list[int] | None = None
    by_agent: bool = True
    agent_reward: float = 0.0
    agent_terminated: bool = False
    agent_truncated: bool = False
    agent_digest: int | None = None
    reset_digest: int | None = None
    carried_screen: bytes | None = None


def step_rows(rows: pa.Table) -> Iterator[StepRow]:
    columns = rows.select(StepRow._fields).columns
    return map(StepRow, *([None] * len(rows) if one.null_count == len(rows) else one.to_pylist() for one in columns))


class ConsoleState(NamedTuple):
    """Where a console stands. A checkpoint has no `ram` or `rgb`, which are then right only after the next step."""

    setup: Setup
    emulator: bytes
    sticky: Sticky
    tracker: ObjectObservation | None
    steps: int
    raw_frames: int
    ram: bytes = b""
    rgb: Frame | None = None
    terminated: bool = False
    truncated: bool = False


def checkpoint_state(start: AtariStart, checkpoint: Checkpoint) -> ConsoleState:
    """Return the state that a checkpoint holds, in the episode that has this start."""
    tracker = None
    if checkpoint.tracker is not None:
        try:
            tracker = msgspec.msgpack.decode(checkpoint.tracker, type=ObjectObservation)
            tracker.check()
        except (msgspec.DecodeError, ValueError) as error:
            raise DamagedError(f"The checkpoint before step {checkpoint.step} is damaged: {error}.") from None
    draws = replace(start.draws, frames=start.draws.frames + checkpoint.raw_frame)
    return ConsoleState(
        setup=start.setup,
        emulator=checkpoint.state or b"",
        sticky=Sticky(start.setup.sticky, draws, checkpoint.previous_action),
        tracker=tracker,
        steps=checkpoint.step,
        raw_frames=checkpoint.raw_frame,
    )


class InvalidActionError(DamagedError):
    """A row has an action or a hold that the console could not have played."""


class ConsoleSimulator:
    """Plays rows on a console: the one that it is given, or else one that `reset` or `restore` makes.

    `on_frame` gets each raw frame's executed action while the console shows that frame. With `until_reward`, a step
    stops at the first frame that has a reward.
    """

    def __init__(
        self,
        episode_id: str = "",
        console: Console | None = None,
        *,
        on_frame: Callable[[int], None] | None = None,
        until_reward: bool = False,
    ) -> None:
        self.episode_id = episode_id
        self.on_frame = on_frame
        self._console = console
        self._until_reward = until_reward

    @property
    def console(self) -> Console:
        assert self._console is not None, "reset or restore comes first"
        return self._console

    def reset(self, start: AtariStart) -> Console:
        self._console = from_start(start)
        return self._console

    def step(self, row: StepRow) -> AtariStep:
        # Flat on purpose: the emulator leaves the caches cold, and every call here costs a microsecond.
        console, (action, hold, requests) = self._console or self.console, row[:3]
        if requests or not console.accepts(action, hold):
            self._check(row)
        return console.play(
            action, hold, self.episode_id, until_reward=self._until_reward, on_frame=self.on_frame, requests=requests
        )

    def render(self) -> Frame:
        return self.console.rgb

    def save(self) -> ConsoleState | None:
        console = self.console
        if console.setup.cartridge.game in HIDDEN_STATE:
            return None
        return ConsoleState(
            setup=console.setup,
            emulator=console.emulator.ale.cloneState().serialize(),
            sticky=copy(console.sticky),
            tracker=console.tracker,
            steps=console.steps,
            raw_frames=console.raw_frames,
            ram=console.ram,
            rgb=console.rgb,
            terminated=console.terminated,
            truncated=console.truncated,
        )

    def restore(self, state: ConsoleState) -> None:
        console = self._console = self._console or Console(state.setup)
        console.emulator.restore(state.emulator)
        check_stored_action(console, state.sticky.previous)
        console.sticky = copy(state.sticky)  # so that each restore has its own place in the stream of draws
        console.tracker, console.ram, console.kept_rgb = state.tracker, state.ram, state.rgb
        console.steps, console.raw_frames = state.steps, state.raw_frames
        console.terminated, console.truncated = state.terminated, state.truncated

    def _check(self, row: StepRow) -> None:
        accepts, hold, requests = self.console.accepts, row.hold_frames, row.frame_requests
        if not accepts(row.requested_action, hold):
            raise InvalidActionError(self._no_valid_action())
        if requests and (len(requests) != hold or not all(accepts(action, hold) for action in requests)):
            raise DamagedError(self._no_valid_action())

    def _no_valid_action(self) -> str:
        return f"Episode {self.episode_id} is damaged: step {self.console.steps} has no valid action."
