"""The console under an agent's wrappers: their frame skip, and then their preprocessing."""

import itertools
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.probe import agent_digest, observation_digest
from observerbench.replay.gray import luminance
from observerbench.replay.simulators.console.simulator import ConsoleSimulator, StepRow
from observerbench.replay.simulators.console.stages import Image, Stages
from observerbench.schemas.environment import AgentView
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import AtariStart, AtariStep


class AgentImages(NamedTuple):
    """What one row brought the agent. Both are None for a row that its wrappers took by themselves.

    `first` is set if one of the agent's episodes began just before the row, and `after` is from after the row.
    """

    first: Image | None = None
    after: Image | None = None


def screen_as(console: Console, screen: str) -> Image:
    """Return what Gymnasium's Atari environment shows of the console, if its `obs_type` is `screen`."""
    if screen == "ram":
        return np.frombuffer(console.ram, np.uint8)
    if screen == "rgb":
        return console.rgb
    ale = console.emulator.ale
    if console.kept_rgb is not None and not np.array_equal(console.kept_rgb, ale.getScreenRGB()):
        return luminance(console.rgb)
    gray: Image = ale.getScreenGrayscale()
    return gray


class FrameSkipSimulator(ConsoleSimulator):
    """Plays rows as the agent's frame skip did. After a step, `screens` has what the frame skip gave."""

    def __init__(self, episode_id: str, view: AgentView, console: Console | None = None) -> None:
        super().__init__(episode_id, console)
        self.view = view
        self.screens = AgentImages()
        self._pooled: Image | None  # what the frame skip gave last, if that is not the screen itself
        self._fired: Image | None
        self._older: Image
        self._newer: Image
        if console is not None:
            self._forget_screens()

    def reset(self, start: AtariStart) -> Console:
        console = super().reset(start)
        self._forget_screens()
        return console

    def step(self, row: StepRow) -> AtariStep:
        self._check(row)
        first = None if row.reset_digest is None else self.first_screen(row.carried_screen)
        view, steps = self.view, row.hold_frames // self.console.setup.hold
        if view.pooling == "none" or not (row.by_agent or (view.pooling == "sb3" and steps > 1)):
            step, self._pooled = super().step(row), None
        else:
            step = self._play_and_pool(row, steps)
        if row.by_agent:
            self.screens = AgentImages(first, self._current())
        else:
            self.screens = AgentImages()
            if row.requested_action == 2:
                self._fired = self._current()
        return step

    def decide(self, action: int, ends: Callable[[AtariStep], bool]) -> tuple[AtariStep, Image]:
        """Play a new decision of the agent's, and return its row and the screen that the frame skip gives.

        `ends` is shown each of the game's own steps, and says whether the decision stops there.
        """
        console, skip, older, is_cut = self.console, self.view.skip, None, False
        parts: list[AtariStep] = []
        while len(parts) < skip and not is_cut:
            parts.append(console.play(action, console.setup.hold))
            is_cut = ends(parts[-1])
            older = self.screen() if len(parts) == skip - 1 else older
        if self.view.pooling != "none":
            self._pool(len(parts), older, is_cut=is_cut)
        executed = [frame for part in parts for frame in part.executed_actions]
        row = replace(
            parts[-1],
            raw_frame=parts[0].raw_frame,
            hold_frames=len(parts) * console.setup.hold,
            executed_actions=executed,
            sticky_frames=len(executed) - executed.count(action),
            reward=sum(part.reward for part in parts),
            events=tuple(dict.fromkeys(event for part in parts for event in part.events)),
        )
        return row, self._current()

    def save(self) -> None:
        """Return None, because the wrappers hold screens of earlier steps."""

    def screen(self) -> Image:
        """Return the console's screen, in the form that the wrappers took it."""
        return screen_as(self.console, self.view.screen)

    def first_screen(self, carried: bytes | None) -> Image:
        """Return the screen that one of the agent's episodes begins with. `carried` is one from the game before."""
        if carried is not None:
            try:
                pixels = zlib.decompressobj().decompress(carried, self._newer.size)
                return np.frombuffer(pixels, np.uint8).reshape(self._newer.shape)
            except (zlib.error, ValueError):
                raise DamagedError("A stored screen is damaged.") from None
        if self.view.pooling == "gymnasium":
            self._older, self._newer, self._pooled = np.zeros_like(self._newer), self.screen(), None
        return self._fired if self.view.fire and self._fired is not None else self._current()

    def _forget_screens(self) -> None:
        self._pooled = self._fired = None
        self._older = self._newer = np.zeros_like(self.screen())

    def _current(self) -> Image:
        return self.screen() if self._pooled is None else self._pooled

    def _play_and_pool(self, row: StepRow, steps: int) -> AtariStep:
        view, frames, older = self.view, itertools.count(1), None
        before_last = (view.skip - 1) * self.console.setup.hold

        def keep_older(action: int) -> None:
            nonlocal older
            if next(frames) == before_last:
                older = self.screen()

        self.on_frame = keep_older if steps == view.skip else None
        step = super().step(row)
        self.on_frame = None
        cut = ("life" in view.cut_by and row.agent_terminated) or ("limit" in view.cut_by and row.agent_truncated)
        self._pool(steps, older, is_cut=bool(cut or step.terminated or step.truncated))
        return step

    def _pool(self, steps: int, older: Image | None, *, is_cut: bool) -> None:
        """Pool the screens after so many `steps` of the game. `older` is the one before the last of a whole skip."""
        view = self.view
        if steps == view.skip and older is not None:
            self._older = older
        if view.pooling == "sb3":
            if steps == view.skip - 1:
                self._older = self.screen()
            if steps == view.skip:
                self._newer = self.screen()
            self._pooled = np.maximum(self._older, self._newer)
            return
        if steps == view.skip and not is_cut:
            self._newer = self.screen()
        if view.skip > 1 and view.maximum:
            # Gymnasium takes the maximum in place, so a step that is cut short starts from the last one.
            self._newer = np.maximum(self._older, self._newer)
        self._pooled = self._newer


class Preprocessing:
    """Makes an agent's observations from the screens of its frame skip. It must be given every row, in order."""

    def __init__(self, view: AgentView) -> None:
        self._stages, self._vector_stages = Stages(view.stages), Stages(view.vector_stages)

    def apply(self, row: StepRow, step: AtariStep, screens: AgentImages) -> tuple[AtariStep, AgentImages]:
        """Return the step with the agent's columns filled in, and the observations of the agent's own copy."""
        if screens.after is None:
            return replace(step, by_agent=row.by_agent, frame_requests=row.frame_requests), screens
        first = None if screens.first is None else self.first(screens.first)
        after = self._stages(screens.after, first=False)
        outcome = row.agent_reward or 0.0, bool(row.agent_terminated), bool(row.agent_truncated)
        step = replace(
            step,
            frame_requests=row.frame_requests,
            by_agent=row.by_agent,
            agent_reward=row.agent_reward,
            agent_terminated=row.agent_terminated,
            agent_truncated=row.agent_truncated,
            agent_digest=agent_digest(observation_digest(after), *outcome),
            reset_digest=None if first is None else agent_digest(observation_digest(first)),
            carried_screen=row.carried_screen,
        )
        return step, AgentImages(first, after)

    def first(self, screen: Image) -> Image:
        """Return the observation that one of the agent's episodes begins with."""
        return self._stages(screen, first=True)

    def later(self, screen: Image) -> Image:
        """Return the observation after a step, as it comes out of any vector wrappers."""
        return self._vector_stages(self._stages(screen, first=False), first=False)

    def past_vector_wrappers(self, observations: AgentImages) -> AgentImages:
        """Return what the vector wrappers made of a copy's observations."""
        first, after = observations
        return AgentImages(
            None if first is None else self._vector_stages(first, first=True),
            None if after is None else self._vector_stages(after, first=False),
        )


class TiedSimulator(ConsoleSimulator):
    """Plays the game's side of rows whose agent's side no replay can make. That side is passed on as it is."""

    def step(self, row: StepRow) -> AtariStep:
        return replace(super().step(row), **row._asdict())


class AgentSimulator(FrameSkipSimulator):
    """Plays rows as the agent's wrappers did. After a step, `observations` has those of the agent's own copy."""

    def __init__(self, episode_id: str, view: AgentView, console: Console | None = None) -> None:
        super().__init__(episode_id, view, console)
        self.preprocessing = Preprocessing(view)
        self.observations = AgentImages()

    def step(self, row: StepRow) -> AtariStep:
        step = super().step(row)
        step, self.observations = self.preprocessing.apply(row, step, self.screens)
        return step
