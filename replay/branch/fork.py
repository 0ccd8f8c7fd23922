"""One root of a game, and the branches that leave it."""

import hashlib
from copy import copy
from typing import NamedTuple

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.sticky import Sticky
from observerbench.schemas.atari import FRAME_LIMIT, Draws

HORIZON = 240
MAX_HORIZON = FRAME_LIMIT


class Ending(NamedTuple):
    """`outcome` is None if the game stopped before a point or the horizon."""

    outcome: int | None
    raw_frames: int


def fresh_draws(seed: int | None, step: int, sample: int) -> Draws:
    """The sticky draws of a sample after the first. Nothing that differs between two runs of one seed goes in."""
    digest = hashlib.sha256(b"observerbench.branch:%d:%d:%d" % (seed or 0, step, sample)).digest()
    return Draws(seed=int.from_bytes(digest[:4], "little"))


class Fork:
    """Remembers where a console stands, so that it can play branches and come back."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._state = console.emulator.ale.cloneState().serialize()
        self._sticky = console.sticky
        self._rest = console.tracker, console.ram, console.steps, console.raw_frames
        # ALE's own state counts frames, so it would tell apart games that stand in the same position.
        self.state_digest = hashlib.sha256(console.ram).hexdigest()[:32]

    def sticky_from(self, draws: Draws) -> Sticky:
        """Other draws, after the same last action."""
        return Sticky(self._console.setup.sticky, draws, self._sticky.previous)

    def rewind(self, sticky: Sticky | None = None) -> None:
        """Go back to the root, with the episode's own sticky draws unless others are given."""
        console = self._console
        console.emulator.restore(self._state)
        # A copy, so that each branch has its own place in the stream.
        console.sticky = copy(sticky or self._sticky)
        console.tracker, console.ram, console.steps, console.raw_frames = self._rest
        console.terminated = console.truncated = False

    def play(self, action: int, horizon: int, sticky: Sticky | None = None) -> Ending:
        """Hold `action`, and then follow the game's continuation rule up to the first point."""
        self.rewind(sticky)
        console, frames = self._console, 0
        while frames < horizon:
            if console.over or console.tracker is None or console.profile is None:
                return Ending(None, frames)
            if frames:
                action = console.profile.continuation(console.tracker)
            step = console.play(action, min(console.setup.hold, horizon - frames), until_reward=True)
            frames += len(step.executed_actions)
            if step.reward:
                return Ending(1 if step.reward > 0 else -1, frames)
        return Ending(0, frames)
