"""Episodes that store their values, which are played in a fresh copy of their environment."""

import sys
from abc import abstractmethod
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Protocol, TypeVar

import gymnasium

from observerbench.recorder.adapters.description import without_changing_wrappers
from observerbench.recorder.adapters.follower import with_current_observation
from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.unwrapped import own_step_count
from observerbench.replay.episodes.values import env_start, stored_observations
from observerbench.replay.options import RebuildError, ReplayOptions
from observerbench.replay.replayers.base import GroupCheck, Replayer, Work, no_agent_view, version_note
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.steps import check_step
from observerbench.replay.values.consistency import check_repeats
from observerbench.replay.values.copies import check_copy
from observerbench.replay.values.images import image_in, unstacked
from observerbench.replay.values.seeking import copy_positions
from observerbench.replay.values.vector import check_whole_vector, vector_positions
from observerbench.replay.verdict import DivergedAtError, check_split
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError
from observerbench.schemas.values import decode


class RenderError(CannotVerifyError):
    """The environment raised an error while it was played for its pictures."""

    uses_opengl = False


class Position(Protocol):
    """A simulator, or one copy in it, that stands before a step and last showed `observation`."""

    @property
    def observation(self) -> Any: ...

    def render(self) -> Any: ...

    def release(self) -> gymnasium.Env[Any, Any]:
        """Return a live environment that goes on from here."""


P = TypeVar("P", bound=Position)


class ValuesReplayer(Replayer):
    """The part that all episodes of values share. A subclass has a `group_check`, and `_positions`."""

    group_check: ClassVar[GroupCheck]

    @abstractmethod
    def _positions(self, render_mode: str | None, stack: ExitStack) -> Iterator[Position]:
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
                for position in self._checked(self._positions("rgb_array", stack), steps):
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

    def _checked(self, positions: Iterator[P], steps: range) -> Iterator[P]:
        """Yield the positions before each of these steps and after the last, or raise why they cannot be reached."""
        left, difference = len(steps) + 1, None
        try:
            for position in islice(positions, steps.start, steps.stop + 1):
                left -= 1
                yield position
        except DivergedAtError as error:
            difference = error
        if left:
            raise self._failure(difference)

    def _shows_what_the_agent_saw(self) -> bool:
        """Return whether a copy's observations reached the agent. In format 2, a digest marks those that did not."""
        kind = kind_of(self.episode)
        if kind.unwrapped is not None:
            return not kind.unwrapped.vector_wrappers
        return env_start(self.episode).env_digest is None and not any(self.episode.column("env_digest"))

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

    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        step, kind = check_step(self.episode, step), kind_of(self.episode)
        if not self._shows_what_the_agent_saw():
            raise no_agent_view(self.episode, f"it went through {' and '.join(kind.vector_wrappers)}")
        with ExitStack() as stack:
            positions = copy_positions(self.episode, ReplayOptions(self.make_env), None, stack, wrapped=kind.two_views)
            if kind.two_views:
                simulator = self._through_wrappers(positions, step)
            else:
                (simulator,) = self._checked(positions, range(step, step))
            stack.pop_all()
        return with_current_observation(simulator.release(), simulator.observation)

    def unwrapped_at(self, step: int) -> gymnasium.Env[Any, Any]:
        kind = kind_of(self.episode)
        step = check_step(self.episode, step, own_step_count(self.episode) if kind.two_views else None)
        with ExitStack() as stack:
            options, follows = ReplayOptions(self.make_env), kind.unwrapped is None
            positions = copy_positions(self.episode, options, None, stack, wrapped=follows, by_own_steps=True)
            (simulator,) = self._checked(positions, range(step, step))
            stack.pop_all()
        observation, env = simulator.unwrapped_observation, simulator.release()
        return with_current_observation(without_changing_wrappers(env), observation)

    def _positions(self, render_mode: str | None, stack: ExitStack) -> Iterator[Position]:
        return copy_positions(self.episode, ReplayOptions(self.make_env), render_mode, stack)

    def _through_wrappers(self, positions: Iterator[EnvironmentSimulator], step: int) -> EnvironmentSimulator:
        """Return the simulator before `step`. If the wrappers do not get there, say whether the episode is sound."""
        names = " and ".join(kind_of(self.episode).environment.changing_wrappers)
        try:
            return next(islice(positions, step, None))
        except RebuildError as error:
            reason = f"{names} would have to be made again. {str(error).rstrip('.')}"
        except (DivergedAtError, CannotVerifyError):
            reason = f"new {names} do not give what the recorded ones did"
        with ExitStack() as stack:
            list(self._checked(self._positions(None, stack), range(step, step)))
        raise no_agent_view(self.episode, reason)


class WholeVectorReplayer(ValuesReplayer):
    """An episode of a vector environment that replays only as a whole."""

    group_check = GroupCheck(check_whole_vector)

    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        if not self._shows_what_the_agent_saw():
            raise no_agent_view(self.episode, f"it went through {' and '.join(kind_of(self.episode).vector_wrappers)}")
        return self.unwrapped_at(step)

    def unwrapped_at(self, step: int) -> gymnasium.Env[Any, Any]:
        step = check_step(self.episode, step)
        with ExitStack() as stack:
            (position,) = self._checked(self._positions(None, stack), range(step, step))
            stack.pop_all()
        return with_current_observation(position.release(), position.observation)

    def _positions(self, render_mode: str | None, stack: ExitStack) -> Iterator[Position]:
        return vector_positions(self.episode, ReplayOptions(self.make_env), render_mode, stack)
