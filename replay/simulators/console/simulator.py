"""An Atari episode, played on the console from its inputs."""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.games.registry import PROFILE_TASKS
from observerbench.recorder.workers.execution import Progress
from observerbench.recorder.wrapper.spaces import Spaces
from observerbench.replay.branch.stored import branch_checks
from observerbench.replay.screens.regenerate import screens
from observerbench.replay.seek import atari_start, read_script, seek, state_at
from observerbench.replay.simulators.base import Frame, Simulator, Work, version_note
from observerbench.replay.simulators.console.checks import check_origin, check_stretch, stretches
from observerbench.replay.simulators.console.live import console_env
from observerbench.replay.simulators.console.objects import object_columns, object_features
from observerbench.schemas.errors import CannotVerifyError, InputError, warn
from observerbench.schemas.snapshot import GameState

PIXELS = ("rgb", "gray84")
ATARI_KINDS = (*PIXELS, "ram", "objects")

# For stacking, every Atari observation is some array and every action some integer.
_SPACES = Spaces(gymnasium.spaces.Box(0, 255, (), np.uint8), gymnasium.spaces.Discrete(18))


class ConsoleSimulator(Simulator):
    picture_source = "replayed"

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        yield check_origin(self.episode)
        for stretch in stretches(self.episode, steps, progress, portable=portable):
            yield partial(check_stretch, stretch)
        yield from branch_checks(self.episode, steps)

    def frames(self, steps: range) -> Generator[list[Frame]]:
        script, console = seek(self.episode, steps.start, steps.stop)
        yield [console.rgb]
        frames: list[Frame] = []
        for _ in script.play(console, on_frame=lambda action: frames.append(console.rgb)):
            yield frames.copy()
            frames.clear()

    def save(self, step: int) -> GameState:
        return state_at(self.episode, step)

    def observation_kind(self, asked: str | None, default: str) -> str:
        if (asked or default) == "objects" and atari_start(self.episode).setup.objects is None:
            raise InputError(
                f"Episode {self.episode.id} has no object observations, which the task {PROFILE_TASKS} records. "
                "Choose rgb, gray84 or ram."
            )
        return asked or default

    def observations(self, kind: str) -> Iterator[Any]:
        if kind in PIXELS:
            yield from screens(read_script(self.episode), kind)
        elif kind == "objects":
            for column in object_columns(self.episode):
                yield from object_features(column)
        else:
            for ram in chain([atari_start(self.episode).ram], self.episode.column("ram")):
                yield np.frombuffer(ram, np.uint8)

    def actions(self) -> Iterator[Any]:
        return self.episode.column("requested_action")

    def spaces(self) -> Spaces:
        return _SPACES

    def action_meanings(self) -> list[str]:
        try:
            return list(Console(atari_start(self.episode).setup).emulator.meanings)
        except CannotVerifyError:  # without the ROM
            return []

    def version_notes(self, *, matched: bool) -> Iterator[str]:
        return version_note("ale-py", self.episode.run.software.ale_py_version, ale_version())

    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        if self.make_env is not None:
            warn("An Atari recording replays on the console, so make_env is not used.")
        return console_env(self.episode, step)
