"""Episodes that store their values, which are played in a fresh copy of their environment."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar

import gymnasium
import numpy as np

from observerbench.recorder.adapters.description import time_limits_of, without_changing_wrappers
from observerbench.recorder.adapters.replay_tap import with_current_observation
from observerbench.recorder.adapters.standing import stay_at_next_reset
from observerbench.recorder.adapters.time_limits import with_time_limit
from observerbench.recorder.jobs.execution import Progress, no_progress
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.unwrapped import own_step_rows
from observerbench.replay.episodes.values import env_start, stored_observations
from observerbench.replay.options import RebuildError, RootView
from observerbench.replay.replayers.base import GroupCheck, Replayer, Work, no_agent_view, version_note
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.simulators.rebuild import fresh_environment, fresh_vector
from observerbench.replay.simulators.vector import CopyOfVector
from observerbench.replay.splits import check_split
from observerbench.replay.steps import check_step
from observerbench.replay.values.cache import SeekCache, maker_key
from observerbench.replay.values.consistency import check_repeats
from observerbench.replay.values.copy_check import check_copy
from observerbench.replay.values.images import image_in, unstacked
from observerbench.replay.values.pictures import copy_pictures
from observerbench.replay.values.seeking import copy_positions
from observerbench.replay.values.vector import check_whole_vector, vector_positions
from observerbench.replay.verdict import DivergedAtError, Verdict, verdict_of
from observerbench.schemas.errors import CannotVerifyError, DivergedError, InputError, ObenchError
from observerbench.schemas.values import decode
from observerbench.storage.scan import Integers


class RenderError(CannotVerifyError):
    """The environment raised an error while it was played for its pictures."""

    uses_opengl = False


P = TypeVar("P")

_USUAL_FPS = 30
_NEEDS_FUNCTION: SeekCache[Hashable, bool] = SeekCache(4096)


class ValuesReplayer(Replayer):
    """The part that all episodes of values share.

    The user's function may be for another run of the store. So pictures use it only where the registry will not do, and
    a live environment comes from the registry where the function does not make the recorded one.
    """

    group_check: ClassVar[GroupCheck]

    @abstractmethod
    def _pictures(self, first: int, stack: ExitStack) -> Iterator[Frame | None]:
        """Yield what is drawn before each step from `first` on, and after the last. `stack` closes the simulator."""

    @abstractmethod
    def _fresh(self) -> Any:
        """Make what the episode is played in. The caller closes it."""

    @abstractmethod
    def _env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        """Do as `env_at` does, with just this replayer's way to make the environment."""

    @abstractmethod
    def _unwrapped_at(self, step: int) -> gymnasium.Env[Any, Any]:
        """Do as `unwrapped_at` does, with just this replayer's way to make the environment."""

    @abstractmethod
    def _root_at(self, step: int, view: RootView) -> Any:
        """Do as `root_at` does, with just this replayer's way to make the environment."""

    @cached_property
    def picture_source(self) -> str:
        return "rendered" if image_in(decode(env_start(self.episode).observation)) is None else "stored"

    @property
    def fps(self) -> float:
        return kind_of(self.episode).environment.render_fps or _USUAL_FPS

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
        images = self._stored(steps) if self.picture_source == "stored" else self._rendered_either_way(steps)
        yield from ([image] for image in images)

    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        return self._with_function_first(lambda replayer: replayer._env_at(step))

    def unwrapped_at(self, step: int) -> gymnasium.Env[Any, Any]:
        return self._with_function_first(lambda replayer: replayer._unwrapped_at(step))

    def root_at(self, step: int, view: RootView) -> Any:
        return self._with_function_first(lambda replayer: replayer._root_at(step, view))

    def own_rows(self) -> Integers:
        return np.arange(len(self.episode))

    def _without_make_env(self) -> Self:
        return type(self)(self.episode, replace(self.options, make_env=None))

    def _with_function_first(self, restore: Callable[[Self], P]) -> P:
        try:
            return restore(self)
        except (CannotVerifyError, DivergedError):
            if self.make_env is not None:
                with suppress(CannotVerifyError, DivergedError):
                    return restore(self._without_make_env())
            raise

    def _rendered_either_way(self, steps: range) -> Iterator[Frame]:
        if self.make_env is None:
            return self._rendered(steps)
        return self._rendered_by_function(steps) if self._needs_function() else self._rendered_by_registry_first(steps)

    def _rendered_by_function(self, steps: range) -> Iterator[Frame]:
        try:
            yield from self._rendered(steps)
        except DivergedError:
            with closing(self._fresh()) as env:
                made = self._name_of(env)
            if made == (recorded := kind_of(self.episode).environment.name):
                raise
            raise RebuildError(f"Cannot rebuild {recorded}: the function that was named makes {made}.") from None

    def _name_of(self, env: Any) -> str:
        """Return the name that a recording of this environment would have."""
        return str(type(env.unwrapped).__name__ if env.unwrapped.spec is None else env.unwrapped.spec.id)

    def _rendered_by_registry_first(self, steps: range) -> Iterator[Frame]:
        drawn = 0
        try:
            for image in self._without_make_env()._rendered(steps):
                yield image
                drawn += 1
        except (CannotVerifyError, DivergedError, InputError) as error:  # the registry's may replay, and yet not draw
            try:
                yield from self._rendered(range(steps.start + drawn, steps.stop))
            except (CannotVerifyError, DivergedError, InputError):
                raise error from error.__cause__

    def _needs_function(self) -> bool:
        """Return whether only the user's function makes the environment. The first episode to tell speaks for all."""
        kind = kind_of(self.episode)
        key = kind.run_id, kind.copies, kind.stored_description, maker_key(self.make_env)
        if (needs := _NEEDS_FUNCTION.get(key)) is None:
            by_registry = self._without_make_env()._verdict()
            needs = not by_registry.has_same_trajectory
            if needs and not by_registry.needs_make_env and not self._matches():
                return False
            _NEEDS_FUNCTION.put(key, needs)
        return needs

    def _matches(self) -> bool:
        with suppress(InputError):  # the function makes something else altogether
            return self._verdict().outcome == "match"
        return False

    def _verdict(self) -> Verdict:
        only = EpisodeIndex.of([self.episode])
        try:
            return self.group_check.check(only, only.lengths, self.options, no_progress)[0]
        except CannotVerifyError as error:
            return verdict_of(error)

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
                for image in self._checked(self._pictures(steps.start, stack), len(steps) + 1):
                    if image is None:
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

    def _position(self, positions: Iterator[P], step: int) -> P:
        (position,) = self._checked(islice(positions, step, None), 1)
        return position

    def _checked(self, positions: Iterator[P], count: int) -> Iterator[P]:
        """Yield so many of a replay's positions or pictures, or raise why they cannot be reached."""
        left, difference = count, None
        try:
            for position in islice(positions, count):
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
        verdict = self._verdict()
        if verdict.outcome != "cannot_verify" and difference is not None:
            return difference
        return RebuildError(verdict.detail) if verdict.needs_make_env else CannotVerifyError(verdict.detail)


class CopyReplayer(ValuesReplayer):
    """An episode of one environment, which may have been a copy in a vector environment."""

    group_check = GroupCheck(check_copy, divisible=True)

    def own_rows(self) -> Integers:
        return own_step_rows(self.episode) if kind_of(self.episode).two_views else super().own_rows()

    def _env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        simulator = self._with_wrappers_at(step)
        return with_current_observation(simulator.release(), simulator.observation)

    def _unwrapped_at(self, step: int) -> gymnasium.Env[Any, Any]:
        step = check_step(self.episode, step, len(self.own_rows()))
        simulator = self._beneath_at(step, by_own_steps=True)
        observation, env = simulator.unwrapped_observation, without_changing_wrappers(simulator.release())
        if limit := self._lost_limit(env):
            env = with_time_limit(env, limit, elapsed=step)
        return with_current_observation(env, observation)

    def _root_at(self, step: int, view: RootView) -> Any:
        if view.with_wrappers and not view.own_steps:
            return self._with_wrappers_at(step, view.render_mode).release_as_root(with_wrappers=True)
        simulator = self._beneath_at(step, view.render_mode, by_own_steps=view.own_steps)
        env = simulator.release_as_root(with_wrappers=False)
        if view.own_steps and (limit := self._lost_limit(env)):
            return with_time_limit(env, max(1, limit - step))
        return env

    def _lost_limit(self, env: gymnasium.Env[Any, Any]) -> int | None:
        """Return the time limit, in the environment's own steps, if that was taken off with the other wrappers.

        One that stood over wrappers which repeat actions is multiplied by as many repeats as this episode mostly has.
        """
        recorded = kind_of(self.episode).environment.time_limits
        if len(time_limits_of(env)) >= len(recorded):
            return None
        rows = self.own_rows()
        repeats = int(np.bincount(np.bincount(rows, minlength=1)).argmax()) or 1
        return max(len(rows), min(steps if counts_own else steps * repeats for steps, counts_own in recorded))

    def _with_wrappers_at(self, step: int, render_mode: str | None = None) -> EnvironmentSimulator:
        """Return a simulator of the agent's environment just before `step`. The caller closes it."""
        step, kind = check_step(self.episode, step), kind_of(self.episode)
        if not self._shows_what_the_agent_saw():
            raise no_agent_view(self.episode, f"it went through {' and '.join(kind.vector_wrappers)}")
        with ExitStack() as stack:
            follows = kind.two_views or kind.unwrapped is None
            positions = copy_positions(
                self.episode, self.options, stack, with_wrappers=follows, render_mode=render_mode
            )
            simulator = self._through_wrappers(positions, step) if kind.two_views else self._position(positions, step)
            stack.pop_all()
        return simulator

    def _beneath_at(self, step: int, render_mode: str | None = None, *, by_own_steps: bool) -> EnvironmentSimulator:
        """Return a simulator that knows the unwrapped observation. It has wrappers if the log has only their view."""
        with ExitStack() as stack:
            positions = copy_positions(
                self.episode,
                self.options,
                stack,
                with_wrappers=kind_of(self.episode).unwrapped is None,
                by_own_steps=by_own_steps,
                render_mode=render_mode,
            )
            simulator = self._position(positions, step)
            stack.pop_all()
        return simulator

    def _pictures(self, first: int, stack: ExitStack) -> Iterator[Frame | None]:
        return copy_pictures(self.episode, self.options, first, stack)

    def _fresh(self) -> Any:
        return fresh_environment(kind_of(self.episode).environment, self.make_env)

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
            self._position(copy_positions(self.episode, self.options, stack), step)
        raise no_agent_view(self.episode, reason)


class WholeVectorReplayer(ValuesReplayer):
    """An episode of a vector environment that replays only as a whole."""

    group_check = GroupCheck(check_whole_vector)

    def _env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        self._check_agents_view()
        return self._unwrapped_at(step)

    def _unwrapped_at(self, step: int) -> gymnasium.Env[Any, Any]:
        copy = self._copy_at(step, None)
        return with_current_observation(copy, copy.observation)

    def _root_at(self, step: int, view: RootView) -> Any:
        if not view.own_steps:
            self._check_agents_view()
        copy = self._copy_at(step, view.render_mode)
        return stay_at_next_reset(copy, copy.observation, copy.observation)

    def _check_agents_view(self) -> None:
        if not self._shows_what_the_agent_saw():
            raise no_agent_view(self.episode, f"it went through {' and '.join(kind_of(self.episode).vector_wrappers)}")

    def _copy_at(self, step: int, render_mode: str | None) -> CopyOfVector:
        step = check_step(self.episode, step)
        with ExitStack() as stack:
            copy = self._position(vector_positions(self.episode, self.options, render_mode, stack), step)
            stack.pop_all()
        return copy

    def _pictures(self, first: int, stack: ExitStack) -> Iterator[Frame | None]:
        positions = vector_positions(self.episode, self.options, "rgb_array", stack)
        return (image_in(copy.render()) for copy in islice(positions, first, None))

    def _fresh(self) -> Any:
        kind = kind_of(self.episode)
        return fresh_vector(kind.environment, len(kind.copies), self.make_env)
