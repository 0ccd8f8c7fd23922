"""An episode of any other environment, played in a fresh copy of it."""

import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.runs.copies import attachment_of, copy_of, earlier_episodes, ordinal_of
from observerbench.recorder.runs.values import env_start, stored_actions, stored_observations
from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.recorder.wrapper.spaces import Spaces, spaces_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.seek import check_step
from observerbench.replay.simulators.base import Frame, Group, Simulator, Work, version_note
from observerbench.replay.simulators.environment.checks import check_copy, required_description
from observerbench.replay.simulators.environment.comparing import Comparer
from observerbench.replay.simulators.environment.consistency import check_repeats
from observerbench.replay.simulators.environment.player import Player
from observerbench.replay.simulators.environment.whole import CopyOfWhole, WholePlayer, check_whole_vector
from observerbench.replay.verdict import check_split, diverged_at
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError
from observerbench.schemas.values import decode

VALUES = "values"
"""The one kind of observation that other environments have: what they returned."""

_SMALLEST_IMAGE = 16  # smaller grids of bytes are boards and codes


class EnvironmentSimulator(Simulator):
    @cached_property
    def picture_source(self) -> str:
        return "rendered" if _image_in(decode(env_start(self.episode).observation)) is None else "stored"

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        yield check_split(self.episode)
        yield check_repeats(self.episode)

    def group(self) -> Group:
        return Group(check_copy, self.episode.log, copy_of(self.episode), divisible=True)

    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        step = check_step(self.episode, step)
        with ExitStack() as stack:
            env: gymnasium.Env[Any, Any] = next(env for env, at in self._positions(stack, step, None) if at == step)
            stack.pop_all()
        return env

    def frames(self, steps: range) -> Generator[list[Frame]]:
        yield from ([image] for image in (self._stored if self.picture_source == "stored" else self._rendered)(steps))

    def observation_kind(self, asked: str | None, default: str) -> str:
        if asked is not None:
            raise InputError(
                f"Episode {self.episode.id} is of {self.episode.start.game}, and holds only the observations that it "
                f"returned. Leave out the choice of {asked}, which is for Atari recordings."
            )
        return VALUES

    def observations(self, kind: str) -> Iterator[Any]:
        return stored_observations(self.episode)

    def actions(self) -> Iterator[Any]:
        return stored_actions(self.episode)

    def spaces(self) -> Spaces:
        return spaces_of(required_description(self.episode))

    def version_notes(self, *, matched: bool) -> Iterator[str]:
        if not matched:
            software = self.episode.run.software
            recorded = {"gymnasium": software.gymnasium_version, "numpy": software.numpy_version}
            for name, version in (required_description(self.episode).libraries | recorded).items():
                yield from version_note(name, version, getattr(sys.modules.get(name), "__version__", None))

    def _stored(self, steps: range) -> Iterator[Frame]:
        described = required_description(self.episode)
        for observation in stored_observations(self.episode, steps.start, steps.stop):
            if (image := _image_in(_unstacked(observation, described))) is None:
                raise InputError(
                    f"Episode {self.episode.id} starts with images, and later has an observation that is not one."
                )
            yield image

    def _rendered(self, steps: range) -> Iterator[Frame]:
        with ExitStack() as stack:
            try:
                for env, step in self._positions(stack, steps.stop, "rgb_array"):
                    if step >= steps.start:
                        yield self._render(env)
            except ObenchError:
                raise
            except Exception as error:
                raise CannotVerifyError(
                    f"Cannot render {self.episode.start.game}: {type(error).__name__}: {error}"
                ) from error

    def _positions(self, stack: ExitStack, stop: int, render_mode: str | None) -> Iterator[tuple[Any, int]]:
        """The environment before each step up to `stop`. `stack` closes it."""
        episode, options = self.episode, ReplayOptions(self.make_env)
        described = required_description(episode)
        earlier = [] if self._stands_alone(described, options) else earlier_episodes(episode)
        player = stack.enter_context(Player(described, options, render_mode))
        in_order = len(earlier) == ordinal_of(episode)
        for other in earlier if in_order else ():
            player.play(other, in_order=True)
        comparer = player.comparer(episode)
        for step in player.positions(episode, comparer, in_order=in_order):
            if comparer.trajectory is not None:
                break
            yield player.release() if step == stop else player.env, step
            if step == stop:
                return
        raise self._failure(comparer)

    def _stands_alone(self, described: Environment, options: ReplayOptions) -> bool:
        """It is played to its end to see: state that was carried over may show only after the step that is wanted."""
        if ordinal_of(self.episode) == 0:
            return False
        with Player(described, options) as player, suppress(CannotVerifyError):
            verdict = player.play(self.episode, in_order=False)
            return verdict.outcome == "match" or verdict.channel == "info"
        return False

    def _failure(self, comparer: Comparer) -> ObenchError:
        """A replay in another environment than the recorded one is no evidence against the recording."""
        group, episode = self.group(), self.episode
        verdict = group.check([(episode, len(episode))], ReplayOptions(self.make_env), no_progress)[episode.id]
        if verdict.outcome == "cannot_verify" or comparer.trajectory is None:
            return CannotVerifyError(verdict.detail)
        start = comparer.trajectory.difference and "reset." in comparer.trajectory.difference.field
        return diverged_at(episode.id, "its start" if start else f"step {comparer.trajectory.step}")

    def _render(self, env: gymnasium.Env[Any, Any]) -> Frame:
        image = _image_in(env.render()) if env.render_mode == "rgb_array" else None
        if image is None:
            raise InputError(
                f"Episode {self.episode.id} has no pictures: {self.episode.start.game} stored no images, "
                'and renders none with render_mode="rgb_array".'
            )
        return image.copy()  # an environment may draw its next picture into the same array


class WholeSimulator(EnvironmentSimulator):
    """An episode of a vector environment that replays only as a whole."""

    def group(self) -> Group:
        attached = attachment_of(self.episode)
        return Group(check_whole_vector, self.episode.log, attached.env_index if attached else 0)

    def _positions(self, stack: ExitStack, stop: int, render_mode: str | None) -> Iterator[tuple[Any, int]]:
        episode = self.episode
        player = WholePlayer(episode, required_description(episode), ReplayOptions(self.make_env), render_mode)
        env = stack.enter_context(CopyOfWhole(player, copy_of(episode) - player.first))
        comparer = Comparer(required_description(episode), ())
        for _, step, comparer in (found for found in player.positions() if found[0].id == episode.id):
            if comparer.trajectory is not None:
                break
            yield env, step
            if step == stop:
                return
        raise self._failure(comparer)


def _unstacked(observation: object, described: Environment) -> object:
    """Return the newest frame if a known wrapper stacked it. By shape alone, three grey frames pass for one in RGB."""
    if not isinstance(observation, np.ndarray) or observation.ndim != 3:
        return observation
    vector = described.vector
    if vector is not None and "VecFrameStack" in vector.wrappers:
        frame_shape = np.shape((vector.copy_space or {}).get("low", ()))
        if len(frame_shape) == 3:
            channels_last = np.moveaxis(observation, 0, -1) if len(observation) < _SMALLEST_IMAGE else observation
            return channels_last[..., -min(frame_shape) :]
    for entry_point, arguments in described.wrappers:
        if entry_point.endswith(":FrameStackObservation") and arguments.get("stack_size") == len(observation):
            return observation[-1]
    return observation


def _image_in(value: object) -> Frame | None:
    """The first image in an observation, as RGB. Of a stack of frames, the newest."""
    if isinstance(value, dict | tuple | list):
        images = map(_image_in, value.values() if isinstance(value, dict) else value)
        return next((image for image in images if image is not None), None)
    if not isinstance(value, np.ndarray) or value.dtype != np.uint8 or not 2 <= value.ndim <= 4 or not value.size:
        return None
    image = value[-1] if value.ndim == 4 else value
    if image.ndim == 3 and image.shape[0] < _SMALLEST_IMAGE:
        image = np.moveaxis(image, 0, -1)
    image = np.atleast_3d(image)
    if min(image.shape[:2]) < _SMALLEST_IMAGE or image.shape[2] >= _SMALLEST_IMAGE:
        return None
    return np.ascontiguousarray(image) if image.shape[2] == 3 else np.repeat(image[..., -1:], 3, axis=2)
