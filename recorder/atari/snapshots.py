"""Snapshots and restored games, as users hold them."""

import os
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.starts import from_state
from observerbench.recorder.games.extracted import LastStep, ObjectTracker
from observerbench.recorder.games.extractor import ConsoleFrame
from observerbench.recorder.games.registry import profile_of
from observerbench.recorder.policy import checked_action, checked_hold
from observerbench.schemas.errors import InputError
from observerbench.schemas.format import MAX_SNAPSHOT_BYTES
from observerbench.schemas.snapshot import GameState, Screen, decode_snapshot, encode_snapshot
from observerbench.storage.disk import user_path, write_whole


class Transition(NamedTuple):
    """What followed one action."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool


class Snapshot:
    """A self-contained moment of an Atari game."""

    def __init__(self, state: GameState) -> None:
        self._state = state

    def __repr__(self) -> str:
        return f"<Snapshot of {self._state.setup.cartridge.game} before step {self.step}>"

    @property
    def episode_id(self) -> str | None:
        """The episode that it was taken from, or None if the game has been played on since."""
        return self._state.episode_id

    @property
    def step(self) -> int:
        """The number of the step that comes next."""
        return self._state.step

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as one file, which `load_snapshot` reads."""
        write_whole(Path(path), encode_snapshot(self._state))

    def restore(self) -> "Game":
        """Return a new game at this moment, independent of every other."""
        return Game(self._state)


class Game:
    """A restored game. It records nothing, and no recording's step limit binds it."""

    def __init__(self, state: GameState) -> None:
        self._root = state
        self._console = from_state(replace(state, setup=replace(state.setup, time_limit=None)))
        self._inputs: list[int] = []
        self._tracker: ObjectTracker | None = None
        if self._console.tracker is None and (profile := profile_of(state.setup)):
            meanings = self._console.emulator.meanings
            self._tracker = ObjectTracker(profile.extractor, profile, state.setup, meanings, state.episode_id or "")
        self._track(None)

    @property
    def observation(self) -> Any:
        """The object dictionary in a task that has objects, and otherwise the RAM."""
        return self._console.observation if self._tracker is None else deepcopy(self._seen)

    @property
    def rgb(self) -> NDArray[np.uint8]:
        """The screen, as an array of height × width × 3."""
        return self._console.rgb

    @property
    def ram(self) -> NDArray[np.uint8]:
        """A copy of the console's 128 bytes."""
        return np.frombuffer(bytearray(self._console.ram), np.uint8)

    @property
    def terminated(self) -> bool:
        """Whether the game has ended by its own rules."""
        return self._console.terminated

    @property
    def truncated(self) -> bool:
        """Whether the emulator's frame limit has cut the game short."""
        return self._console.truncated

    def step(self, action: int, hold: int | None = None) -> Transition:
        """Request `action` for `hold` raw frames, by default the recording's."""
        console = self._console
        if console.over:
            raise InputError("The game is over. Restore an earlier snapshot to play on.")
        hold = console.setup.hold if hold is None else checked_hold(hold)
        step = console.play(checked_action(action, console.action_count), hold)
        self._inputs += step.executed_actions
        self._track(LastStep.of(step))
        return Transition(self.observation, step.reward, step.terminated, step.truncated)

    def snapshot(self) -> Snapshot:
        """Return a snapshot of this moment. Playing on does not change it."""
        root, console = self._root, self._console
        if not self._inputs:
            return Snapshot(root)
        moved = replace(
            root,
            **console_fields(console),
            inputs=root.inputs + np.array(self._inputs, np.int8).tobytes(),
            raw_frames=root.raw_frames + console.raw_frames,
            episode_id=None,
            step=root.step + console.steps,
        )
        return Snapshot(moved)

    def _track(self, last: LastStep | None) -> None:
        if self._tracker is not None:
            console = self._console
            frame = ConsoleFrame(console.ram, lambda kind, step: console.rgb, console.steps)
            self._seen = self._tracker.observe(frame, console.steps, last)


def console_fields(console: Console) -> dict[str, Any]:
    """Return the fields of a `GameState` that a console knows."""
    return {
        "setup": console.setup,
        "ale_version": ale_version(),
        "state": console.emulator.ale.cloneState().serialize(),
        "draws": console.sticky.draws,
        "previous_action": console.sticky.previous,
        "screen": Screen.of(console.rgb),
        "ram": console.ram,
        "tracker": console.tracker,
        "terminated": console.terminated,
        "truncated": console.truncated,
    }


def state_of(snapshot: Snapshot) -> GameState:
    return snapshot._state


def load_snapshot(path: str | os.PathLike[str]) -> Snapshot:
    """Read a snapshot file, checking its version and checksum.

    Args:
        path: A file from `Snapshot.save` or `obench snapshot`.

    Returns:
        The snapshot, which needs no store.

    Raises:
        InputError: The file cannot be read.
        DamagedError: It fails its checksum.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> episodes[0].snapshot(5).save("root.msgpack")
        >>> load_snapshot("root.msgpack").restore().step(0).terminated
        False
    """
    try:
        with open(user_path(path), "rb") as file:
            data = file.read(MAX_SNAPSHOT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the snapshot {path}: {error.strerror}.") from None
    return Snapshot(decode_snapshot(data, path))
