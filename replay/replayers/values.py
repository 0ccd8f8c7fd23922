"""Episodes that store their values, which are played in a fresh copy of their environment."""

import sys
from abc import abstractmethod
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Protocol

import gymnasium

from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.values import env_start, stored_observations
from observerbench.replay.options import RebuildError, ReplayOptions
from observerbench.replay.replayers.base import GroupCheck, Replayer, Work, version_note
from observerbench.replay.simulators.base import Frame
from observerbench.replay.steps import check_step
from observerbench.replay.values.consistency import check_repeats
from observerbench.replay.values.copies import check_copy, copy_positions
from observerbench.replay.values.images import image_in, unstacked
from observerbench.replay.values.vector import check_whole_vector, vector_positions
from observerbench.replay.verdict import DivergedAtError, check_split
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError
from observerbench.schemas.values import decode


class RenderError(CannotVerifyError):
    """The environment raised an error while it was played for its pictures."""

    uses_opengl = False


class _Position(Protocol):
    """A simulator, or one copy in it, that stands before a step."""

    def render(self) -> Any: ...

    def release(self) -> gymnasium.Env[Any, Any]:
        """Return a live environment that goes on from here."""


class ValuesReplayer(Replayer):
    """The part that all episodes of values share. A subclass has a `group_check`, and `_positions`."""

    group_check: ClassVar[GroupCheck]

    @abstractmethod
    def _positions(self, render_mode: str | None, stack: ExitStack) -> Iterator[_Position]:
        """Yield the simulator before each step and after the last. `stack` closes it."""

    @cached_property
    def picture_source(self) -> str:
        return "rendered" if image_in(decode(env_start(self.episode).observation)) is None else "stored"

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        yield check_split(self.episode)
        yield check_repeats(self.episode)

    def end_flags(self, reason: str) -> tuple[str, ...]:
        return (reason,)

    def version_notes(self, *, matched: bool) -> Iterator[str]:
        if not matched:
            software = self.episode.run.software
            recorded = {"gymnasium": software.gymnasium_version, "numpy": software.numpy_version}
            for name, version in (kind_of(self.episode).environment.libraries | recorded).items():
                yield from version_note(name, version, getattr(sys.modules.get(name), "__version__", None))

    def frames(self, steps: range) -> Generator[list[Frame]]:
        images = self._stored(steps) if self.picture_source == "stored" else self._rendered(steps)
        yield from ([image] for image in images)

    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        step = check_step(self.episode, step)
        with ExitStack() as stack:
            (position,) = self._checked_positions(range(step, step), None, stack)
            stack.pop_all()
        return position.release()

    def _stored(self, steps: range) -> Iterator[Frame]:
        kind = kind_of(self.episode)
        for observation in stored_observations(self.episode, steps.start, steps.stop):
            if (image := image_in(unstacked(observation, kind))) is None:
                raise InputError(
                    f"Episode {self.episode.id} starts with images, and later has an observation that is not one."
                )
            yield image

    def _rendered(self, steps: range) -> Iterator[Frame]:
        game = self.episode.start.game
        with ExitStack() as stack:
            try:
                for position in self._checked_positions(steps, "rgb_array", stack):
                    if (image := image_in(position.render())) is None:
                        raise InputError(
                            f"Episode {self.episode.id} has no pictures: {game} stored no images, "
                            'and renders none with render_mode="rgb_array".'
                        )
                    yield image.copy()  # an environment may draw its next picture into the same array
            except ObenchError:
                raise
            except Exception as error:
                failure = RenderError(f"Cannot render {game}: {type(error).__name__}: {error}")
                failure.uses_opengl = "mujoco" in kind_of(self.episode).environment.libraries
                raise failure from error

    def _checked_positions(self, steps: range, render_mode: str | None, stack: ExitStack) -> Iterator[_Position]:
        """Yield the simulator before each of these steps and after the last, or raise why it cannot get there."""
        left, difference = len(steps) + 1, None
        try:
            for position in islice(self._positions(render_mode, stack), steps.start, steps.stop + 1):
                left -= 1
                yield position
        except DivergedAtError as error:
            difference = error
        if left:
            raise self._failure(difference)

    def _failure(self, difference: DivergedAtError | None) -> ObenchError:
        """Return the error to raise. A replay in another environment is no evidence against the recording."""
        only, options = EpisodeIndex.of([self.episode]), ReplayOptions(self.make_env)
        (verdict,) = self.group_check.check(only, only.lengths, options, no_progress)
        if verdict.outcome != "cannot_verify" and difference is not None:
            return difference
        return RebuildError(verdict.detail) if verdict.needs_make_env else CannotVerifyError(verdict.detail)


class CopyReplayer(ValuesReplayer):
    """An episode of one environment, which may have been a copy in a vector environment."""

    group_check = GroupCheck(check_copy, divisible=True)

    def _positions(self, render_mode: str | None, stack: ExitStack) -> Iterator[_Position]:
        return copy_positions(self.episode, ReplayOptions(self.make_env), render_mode, stack)


class WholeVectorReplayer(ValuesReplayer):
    """An episode of a vector environment that replays only as a whole."""

    group_check = GroupCheck(check_whole_vector)

    def _positions(self, render_mode: str | None, stack: ExitStack) -> Iterator[_Position]:
        return vector_positions(self.episode, ReplayOptions(self.make_env), render_mode, stack)
