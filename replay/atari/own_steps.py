"""The unwrapped Atari environment's own steps. Under an agent's wrappers, one row of the log may hold several."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import build_space
from observerbench.replay.atari.screens import consoles
from observerbench.replay.atari.seek import NO_DIGEST, RecordedInputs, logged_start, read_inputs, seek
from observerbench.replay.episodes.kind import Form, Kind, kind_of
from observerbench.replay.loop import StepCommand, replay_all
from observerbench.replay.simulators.console.agent import AgentSimulator, screen_as
from observerbench.replay.simulators.console.simulator import ConsoleSimulator, StepRow
from observerbench.replay.simulators.console.stages import Image
from observerbench.schemas.environment import AgentView
from observerbench.schemas.events.episodes import AtariStep

SCREEN_OF_AXES = {1: "ram", 2: "grayscale", 3: "rgb"}


class OwnSteps:
    """The steps of a game in which each row is one. `screen` is what the environment showed: its `obs_type`."""

    def __init__(self, episode: EpisodeLog, screen: Any) -> None:
        self.episode = episode
        self.screen = screen

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        """The row that each step is in."""
        return np.arange(len(self.episode))

    def observations(self) -> Iterator[Image]:
        """Yield the observation before each step, and the one after the last."""
        return (screen_as(console, self.screen) for console in consoles(self._inputs()))

    def played(self) -> Iterator[AtariStep]:
        """Yield each step as a replay finds it."""
        inputs = self._inputs()
        return inputs.play(inputs.console_at(0))

    def simulator_at(self, step: int) -> tuple[AgentSimulator, Image]:
        """Return a simulator with no wrappers just before one of these steps, and what it shows there."""
        row = int(self.rows[step]) if step < len(self.rows) else len(self.episode)
        inputs, console = seek(self.episode, row, min(row + 1, len(self.episode)))
        if within := step - int(np.searchsorted(self.rows, row)):
            hold = console.setup.hold
            actions = inputs.requests.get(row) or [inputs.rows[-1, 0].item()] * (within * hold)
            commands = [StepCommand(StepRow(action, hold)) for action in actions[: within * hold : hold]]
            replay_all(ConsoleSimulator(self.episode.id, console), commands)
        simulator = AgentSimulator(self.episode.id, AgentView(self.screen), console)
        return simulator, simulator.screen()

    def _inputs(self) -> RecordedInputs:
        return read_inputs(self.episode)


class _GroupedSteps(OwnSteps):
    """The steps of a game under wrappers, where a row has as many as fit into its frames."""

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        frames = np.fromiter(self.episode.column("hold_frames"), np.int64, len(self.episode))
        return np.arange(len(frames)).repeat(frames.clip(0) // logged_start(self.episode).setup.hold)

    def _inputs(self) -> RecordedInputs:
        """Return a row for each step. The last step of each recorded row is checked by that row's digests."""
        whole = read_inputs(self.episode)
        hold, steps = whole.start.setup.hold, whole.rows[self.rows]
        steps[:, 1] = hold
        steps[:-1][np.diff(self.rows) == 0, 2:] = NO_DIGEST
        for row, requests in whole.requests.items():
            first, stop = np.searchsorted(self.rows, [row, row + 1])
            if len(requests) != (stop - first) * hold:
                raise self.episode.damage(f"step {row} has no valid action")
            steps[first:stop, 0] = requests[::hold]
        return replace(whole, rows=steps, requests={})


def own_steps(episode: EpisodeLog) -> OwnSteps:
    """Return the own steps of a game. In ALE's vector environment, they are the frames beneath its preprocessing."""
    kind = kind_of(episode)
    steps, screen_of = _OF_ATARI_FORM[kind.form]
    return steps(episode, screen_of(kind))


def _described_screen(kind: Kind) -> str:
    """Return the screen that the description tells of. Older ones have only the arguments, if they have those."""
    if kind.unwrapped is not None:
        return SCREEN_OF_AXES[len(build_space(kind.unwrapped.observation_space).shape or ())]
    return str(kind.arguments.get("obs_type", "rgb"))


def _preprocessed_screen(kind: Kind) -> str:
    return "grayscale" if kind.arguments["grayscale"] else "rgb"


_OF_ATARI_FORM: dict[Form, tuple[type[OwnSteps], Callable[[Kind], str]]] = {
    Form.CONSOLE: (OwnSteps, _described_screen),
    Form.STOCK_ATARI: (OwnSteps, _described_screen),
    Form.AGENT_ATARI: (_GroupedSteps, _described_screen),
    Form.TIED_ATARI: (_GroupedSteps, _described_screen),
    Form.ALE_VECTOR: (_GroupedSteps, _preprocessed_screen),
}
