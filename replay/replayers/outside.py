"""Episodes that were recorded from the outside. They read as any others do, and nothing can play them again."""

from contextlib import ExitStack
from typing import NoReturn

from observerbench.recorder.jobs.execution import Progress
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import ReplayOptions, RootView
from observerbench.replay.replayers.base import GroupCheck
from observerbench.replay.replayers.values import ValuesReplayer
from observerbench.schemas.errors import CannotVerifyError
from observerbench.storage.scan import Integers


def _refuse(episode: EpisodeLog) -> NoReturn:
    described = kind_of(episode).environment
    raise CannotVerifyError(f"{described.name} cannot be played again, because {described.obstacle}.")


def _check(episodes: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress) -> NoReturn:
    _refuse(episodes[0])


class OutsideReplayer(ValuesReplayer):
    """Checks that the log agrees with itself, and gives the pictures that it stores. All else is refused."""

    group_check = GroupCheck(_check)

    def _pictures(self, first: int, stack: ExitStack) -> NoReturn:
        _refuse(self.episode)

    def _fresh(self) -> NoReturn:
        _refuse(self.episode)

    def _env_at(self, step: int) -> NoReturn:
        _refuse(self.episode)

    def _unwrapped_at(self, step: int) -> NoReturn:
        _refuse(self.episode)

    def _root_at(self, step: int, view: RootView) -> NoReturn:
        _refuse(self.episode)
