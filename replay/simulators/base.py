"""The seam between a recorded episode and whatever plays it again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Progress
from observerbench.recorder.wrapper.spaces import Spaces
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.replay.seek import check_step, not_atari
from observerbench.replay.verdict import Verdict
from observerbench.schemas.snapshot import GameState
from observerbench.storage.log import Log

Frame = NDArray[np.uint8]
"""Height × width × RGB."""
Work = Callable[[], Verdict] | Verdict
"""A check to run, perhaps in another process, or what one has found."""
GroupCheck = Callable[[Sequence[tuple[EpisodeLog, int]], ReplayOptions, Progress], dict[str, Verdict]]
"""Replays some episodes together, each up to a step."""

FPS = 60


class Group(NamedTuple):
    """Episodes with the same one are checked in one pass.

    If it is `divisible`, a stretch of them may be tried apart. One that `fills` adds what it finds to the log.
    """

    check: GroupCheck
    log: Log
    first_copy: int
    divisible: bool = False
    fills: bool = False


class Simulator(ABC):
    """Plays one episode from its start or, where it can restore a state, from near the step that is wanted.

    Nothing that it gives differs from the recording.
    """

    def __init__(self, episode: EpisodeLog, make_env: MakeEnv | None) -> None:
        self.episode = episode
        self.make_env = make_env

    @property
    @abstractmethod
    def picture_source(self) -> str:
        """Whether pictures are `replayed`, `stored` or `rendered`."""

    @abstractmethod
    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        """What proves these steps, together with the check of its `group`. With `portable`, each can go to a worker."""

    def group(self) -> Group | None:
        """None if it stands alone."""
        return None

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
    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        """A live environment just before `step`."""

    @abstractmethod
    def observation_kind(self, asked: str | None, default: str) -> str:
        """The kind that `observations` takes, for what the user asked."""

    @abstractmethod
    def observations(self, kind: str) -> Iterator[Any]:
        """All T+1."""

    @abstractmethod
    def actions(self) -> Iterator[Any]: ...

    def rewards(self) -> Iterator[float]:
        """The environment's own."""
        return self.episode.column("reward")

    @abstractmethod
    def spaces(self) -> Spaces:
        """Those that decide how its observations and actions stack."""

    def action_meanings(self) -> list[str]:
        """The name of each action id, where they are known."""
        return []

    @abstractmethod
    def version_notes(self, *, matched: bool) -> Iterator[str]:
        """Sentences on what is installed here in another version than recorded it."""


def version_note(library: str, recorded: str, installed: str | None) -> Iterator[str]:
    if installed is not None and recorded != installed:
        yield f"The {library} version differs: {recorded} recorded it, and this is {installed}."
