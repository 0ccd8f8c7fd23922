"""The seam between a recorded episode and whatever plays it again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Progress
from observerbench.recorder.wrapper.spaces import Spaces
from observerbench.replay.seek import check_step, not_atari
from observerbench.replay.verdict import Verdict
from observerbench.schemas.snapshot import GameState

Frame = NDArray[np.uint8]
"""Height × width × RGB."""
MakeEnv = Callable[[], gymnasium.Env[Any, Any]]
Work = Callable[[], Verdict] | Verdict
"""A check to run, perhaps in another process, or what one has found."""

FPS = 60


class Simulator(ABC):
    """Plays one episode from its start or, where it can restore a state, from near the step that is wanted.

    Nothing that it gives differs from the recording.
    """

    picture_source: str
    """Whether pictures are `replayed`, `stored` or `rendered`."""

    def __init__(self, episode: EpisodeLog, make_env: MakeEnv | None) -> None:
        self.episode = episode
        self.make_env = make_env

    @abstractmethod
    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        """What proves these steps. With `portable`, each can be sent to a worker."""

    @abstractmethod
    def frames(self, steps: range) -> Generator[list[Frame]]:
        """First the one picture before the steps, then each step's: one after each of its raw frames."""

    def frame(self, step: int) -> Frame:
        """The picture before `step`."""
        step = check_step(self.episode, step)
        with closing(self.frames(range(step, step))) as frames:
            return next(frames)[0]

    def save(self, step: int) -> GameState:
        """A self-contained state from before `step`."""
        raise not_atari(self.episode)

    @abstractmethod
    def observation_kind(self, asked: str | None, default: str) -> str:
        """The kind that `observations` takes, for what the user asked."""

    @abstractmethod
    def observations(self, kind: str) -> Iterator[Any]:
        """All T+1."""

    @abstractmethod
    def actions(self) -> Iterator[Any]: ...

    @abstractmethod
    def spaces(self) -> Spaces:
        """Those that decide how its observations and actions stack."""

    def action_meanings(self) -> list[str]:
        """The name of each action id, where they are known."""
        return []

    def version_notes(self) -> Iterator[str]:
        """Sentences on what is installed here in another version than recorded it."""
        return iter(())
