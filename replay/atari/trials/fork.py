"""Playing each action of a trial from its root, and going back there."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.sticky import Sticky
from observerbench.replay.loop import Command, RestoreCommand, StepCommand, replay
from observerbench.replay.samples import hashed_seed
from observerbench.replay.simulators.console.simulator import ConsoleSimulator, ConsoleState, StepRow
from observerbench.schemas.atari import FRAME_LIMIT, Draws
from observerbench.schemas.errors import InputError

HORIZON = 240
MAX_HORIZON = FRAME_LIMIT


class Ending(NamedTuple):
    """How the play after one action ended. `outcome` is None if the game stopped before a point or the horizon."""

    outcome: int | None
    raw_frames: int


def fresh_draws(seed: int | None, step: int, sample: int) -> Draws:
    """Return the sticky draws of a sample after the first. They are the same in any two runs of one seed."""
    return Draws(seed=hashed_seed(seed or 0, step, sample))


class Fork:
    """Saves where a console stands, so that it can try actions and come back."""

    def __init__(self, console: Console) -> None:
        self._simulator = ConsoleSimulator(console=console, until_reward=True)
        if (root := self._simulator.save()) is None:
            raise InputError(f"{console.setup.cartridge.game} keeps state that ALE does not save, so it cannot branch.")
        self._root = root
        # ALE's own state counts frames, so it would tell apart games that stand in the same position.
        self.state_digest = hashlib.sha256(console.ram).hexdigest()[:32]

    def sticky_from(self, draws: Draws) -> Sticky:
        """Return other sticky draws, after the same last action."""
        return Sticky(self._root.setup.sticky, draws, self._root.sticky.previous)

    def rewind(self) -> None:
        """Go back to the root, with the episode's own sticky draws."""
        self._simulator.restore(self._root)

    def play(self, action: int, horizon: int, sticky: Sticky | None = None) -> Ending:
        """Hold `action`, and then follow the game's continuation rule up to the first point."""
        root = self._root if sticky is None else self._root._replace(sticky=sticky)
        frames = 0
        for step in replay(self._simulator, self._commands(root, action, horizon)):
            frames += len(step.executed_actions)
            if step.reward:
                return Ending(1 if step.reward > 0 else -1, frames)
        return Ending(0 if frames >= horizon else None, frames)

    def _commands(self, root: ConsoleState, action: int, horizon: int) -> Iterator[Command]:
        yield RestoreCommand(root)
        console = self._simulator.console
        while (frames := console.raw_frames - root.raw_frames) < horizon:
            if console.over or console.tracker is None or console.profile is None:
                return
            if frames:
                action = console.profile.continuation(console.tracker)
            yield StepCommand(StepRow(action, min(console.setup.hold, horizon - frames)))
