"""What each kind of recording must provide to be verified, drawn and stepped on from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, ClassVar, NamedTuple

import gymnasium

from observerbench.recorder.jobs.execution import Progress
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import not_atari
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import RebuildError, ReplayOptions, RootView
from observerbench.replay.simulators.base import FPS, Frame
from observerbench.replay.steps import check_step
from observerbench.replay.verdict import Verdict
from observerbench.schemas.snapshot import GameState
from observerbench.storage.scan import Integers

Work = Callable[[], Verdict] | Verdict
"""A check to run, perhaps in another process, or what one has found."""


class GroupCheck(NamedTuple):
    """How episodes are checked together: those of one copy, or of a vector environment that replays as a whole.

    `check` takes them in their order, with the step to stop comparing each at, and returns a verdict for each. If the
    group is `divisible`, a stretch of it may be tried apart. With `writes_to_log`, the check stores what it finds.
    """

    check: Callable[[EpisodeIndex, Integers, ReplayOptions, Progress], list[Verdict]]
    divisible: bool = False
    writes_to_log: bool = False


class Replayer(ABC):
    """Gives one episode's recorded inputs, a simulator and a comparer to the replay loop, for each use of a replay.

    Nothing that it returns differs from the recording.
    """

    group_check: ClassVar[GroupCheck | None] = None
    """The check of episodes that replay together, or None if `checks` alone prove an episode."""

    def __init__(self, episode: EpisodeLog, options: ReplayOptions) -> None:
        self.episode = episode
        self.options = options
        self.make_env = options.make_env

    @property
    @abstractmethod
    def picture_source(self) -> str:
        """Whether pictures are `replayed`, `stored` or `rendered`."""

    @property
    def fps(self) -> float:
        """How many of the pictures of `frames` make a second. Unless a replayer knows better, that is Atari's rate."""
        return FPS

    @abstractmethod
    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        """Yield what proves these steps, together with the `group_check`. With `portable`, each can go to a worker."""

    @abstractmethod
    def end_flags(self, reason: str) -> tuple[str, ...]:
        """Name the columns of which one is set in the last step, if the episode was `terminated` or `truncated`."""

    @abstractmethod
    def version_notes(self, *, matched: bool) -> Iterator[str]:
        """Yield a sentence for each library that is installed here in another version than recorded the episode."""

    @abstractmethod
    def frames(self, steps: range) -> Generator[list[Frame]]:
        """Yield the one picture before the steps, and then for each step a picture after each of its raw frames."""

    def frame(self, step: int) -> Frame:
        """Return the picture before `step`."""
        step = check_step(self.episode, step)
        with closing(self.frames(range(step, step))) as frames:
            return next(frames)[0]

    @abstractmethod
    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        """Return a live environment just before `step`, as its agent had it and with its `current_observation`."""

    @abstractmethod
    def unwrapped_at(self, step: int) -> gymnasium.Env[Any, Any]:
        """Return the live unwrapped environment just before `step`, which counts that environment's own steps."""

    @abstractmethod
    def root_at(self, step: int, view: RootView) -> Any:
        """Return a live environment just before `step` for a branch to begin in: its next reset leaves it there.

        If that reset has a seed, the environment draws afresh from then on.
        """

    @abstractmethod
    def own_rows(self) -> Integers:
        """Return the episode's step that each of the unwrapped environment's own is a part of."""

    def snapshot(self, step: int) -> GameState:
        """Return a self-contained state from before `step`."""
        raise not_atari(self.episode)


def no_agent_view(episode: EpisodeLog, reason: str) -> RebuildError:
    return RebuildError(
        f"Episode {episode.id} cannot be restored as its agent saw it, because {reason}. "
        'For the environment beneath its wrappers, give observations="env", or --observations env to a command.'
    )


def version_note(library: str, recorded: str, installed: str | None) -> Iterator[str]:
    if installed is not None and recorded != installed:
        yield f"The {library} version differs: {recorded} recorded it, and this is {installed}."
