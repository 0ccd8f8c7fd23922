"""Playing an agent's rows on a console, and making the observations that it got."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.probe import agent_digest, observation_digest
from observerbench.recorder.runs.copies import description_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.agent.stages import Image, Stages
from observerbench.replay.gray import luminance
from observerbench.schemas.environment import AgentView
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import AtariStep
from observerbench.schemas.events.runs import TRAINING_TASK


class AgentRow(NamedTuple):
    """The columns of a stored row that say what to play, and what the agent got."""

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


class AgentStep(NamedTuple):
    """`first` is the observation that one of the agent's episodes began with, and `observation` the one after the step.

    `step` has the digests of those.
    """

    step: AtariStep
    first: Image | None
    observation: Image | None


class Seen(NamedTuple):
    """The observations of an `AgentStep`, with their digests."""

    first: Image | None
    observation: Image
    agent_digest: int
    reset_digest: int | None


def agent_rows(rows: pa.Table) -> Iterator[AgentRow]:
    return map(AgentRow, *rows.select(AgentRow._fields).to_pydict().values())


def agent_view_of(episode: EpisodeLog) -> AgentView | None:
    """None unless the log knows what wrappers made of the game."""
    described = description_of(episode) if episode.run.task == TRAINING_TASK else None
    return None if described is None else described.agent


class AgentScreen:
    """The console must be at its episode's start."""

    def __init__(self, view: AgentView, console: Console) -> None:
        self.console = console
        self._view = view
        self._stages, self._vector_stages = Stages(view.stages), Stages(view.vector_stages)
        self._last: Image | None = None  # what the frame skip gave last, if that is not the screen itself
        self._fired: Image | None = None
        self._older = self._newer = np.zeros_like(self.screen())

    def play(self, row: AgentRow, episode_id: str = "", position: int = 0) -> AgentStep:
        step, *screens = self.emulate(row, episode_id, position)
        if not row.by_agent:
            return AgentStep(replace(step, by_agent=row.by_agent, frame_requests=row.frame_requests), None, None)
        first, observation, digest, reset_digest = self.preprocess(row, *screens)
        found = row._replace(agent_digest=digest, reset_digest=reset_digest)
        return AgentStep(replace(step, **dict(zip(row._fields[2:], found[2:], strict=True))), first, observation)

    def emulate(self, row: AgentRow, episode_id: str = "", position: int = 0) -> AgentStep:
        """The first half of `play`, which gives screens in place of observations. It may run ahead of the second."""
        first = None if row.reset_digest is None else self._first(row.carried_screen)
        view, steps = self._view, row.hold_frames // self.console.setup.hold
        if view.pooling == "none" or not (row.by_agent or (view.pooling == "sb3" and steps > 1)):
            step, self._last = self._play(row, episode_id, position), None
        else:
            step = self._skip(row, steps, episode_id, position)
        if row.by_agent:
            return AgentStep(step, first, self._current())
        self._fired = self._current() if row.requested_action == 2 else self._fired
        return AgentStep(step, None, None)

    def preprocess(self, row: AgentRow, first: Image | None, screen: Image | None) -> Seen:
        """The second half, for each of the agent's own rows in order."""
        assert screen is not None
        first = None if first is None else self._stages(first, first=True)
        observation = self._stages(screen, first=False)
        got = row.agent_reward or 0.0, bool(row.agent_terminated), bool(row.agent_truncated)
        reset_digest = None if first is None else agent_digest(observation_digest(first))
        return Seen(first, observation, agent_digest(observation_digest(observation), *got), reset_digest)

    def begin(self, carried: bytes | None) -> Image:
        """The observation that one of the agent's episodes begins with."""
        return self._stages(self._first(carried), first=True)

    def past_vector(self, observation: Image | None, *, first: bool) -> Image | None:
        """What vector wrappers made of it. Give it every observation, in order."""
        return None if observation is None else self._vector_stages(observation, first=first)

    def _play(
        self, row: AgentRow, episode_id: str, position: int, on_frame: Callable[[int], None] | None = None
    ) -> AtariStep:
        action, hold, requests = row[:3]
        accepts = self.console.accepts
        if not accepts(action, hold) or (
            requests and (len(requests) != hold or not all(accepts(one, hold) for one in requests))
        ):
            raise DamagedError(f"Episode {episode_id} is damaged: step {self.console.steps} has no valid action.")
        return self.console.play(action, hold, episode_id, position, on_frame=on_frame, requests=requests)

    def _skip(self, row: AgentRow, steps: int, episode_id: str, position: int) -> AtariStep:
        view, frames = self._view, itertools.count(1)
        before_last = (view.skip - 1) * self.console.setup.hold

        def keep(action: int) -> None:
            if next(frames) == before_last:
                self._older = self.screen()

        step = self._play(row, episode_id, position, keep if steps == view.skip else None)
        if view.pooling == "sb3":
            self._older = self.screen() if steps == view.skip - 1 else self._older
            self._newer = self.screen() if steps == view.skip else self._newer
            self._last = np.maximum(self._older, self._newer)
            return step
        cut = ("life" in view.cut_by and row.agent_terminated) or ("limit" in view.cut_by and row.agent_truncated)
        if steps == view.skip and not (cut or step.terminated or step.truncated):
            self._newer = self.screen()
        # Gymnasium takes the maximum in place, so a step that is cut short starts from the last one.
        self._last = self._newer = (
            np.maximum(self._older, self._newer) if view.skip > 1 and view.maximum else self._newer
        )
        return step

    def _first(self, carried: bytes | None) -> Image:
        if carried is not None:
            try:
                return np.frombuffer(zlib.decompressobj().decompress(carried, self._newer.size), np.uint8).reshape(
                    self._newer.shape
                )
            except (zlib.error, ValueError):
                raise DamagedError("A stored screen is damaged.") from None
        if self._view.pooling == "gymnasium":
            self._older, self._newer, self._last = np.zeros_like(self._newer), self.screen(), None
        return self._fired if self._view.fire and self._fired is not None else self._current()

    def _current(self) -> Image:
        return self.screen() if self._last is None else self._last

    def screen(self) -> Image:
        console = self.console
        if self._view.screen == "grayscale":
            stale = console.kept_rgb is not None and not np.array_equal(
                console.kept_rgb, console.emulator.ale.getScreenRGB()
            )
            gray: Image = luminance(console.rgb) if stale else console.emulator.ale.getScreenGrayscale()
            return gray
        return console.rgb if self._view.screen == "rgb" else np.frombuffer(console.ram, np.uint8)
