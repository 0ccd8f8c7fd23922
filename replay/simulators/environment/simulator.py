"""An episode of any other environment, played in a fresh copy of it."""

from collections.abc import Generator, Iterator
from itertools import chain
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Progress
from observerbench.recorder.wrapper.environment import Environment
from observerbench.recorder.wrapper.spaces import Spaces, build_space
from observerbench.recorder.wrapper.value_capture import scalar_reward
from observerbench.replay.seek import diverged_at
from observerbench.replay.simulators.base import Frame, MakeEnv, Simulator, Work
from observerbench.replay.simulators.environment.checks import check_environment
from observerbench.replay.simulators.environment.rebuild import fresh_environment, reset_as_recorded
from observerbench.replay.verdict import check_split
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError
from observerbench.schemas.values import decode, encode

VALUES = "values"
"""The one kind of observation that other environments have: what they returned."""

_SMALLEST_IMAGE = 16  # smaller grids of bytes are boards and codes


class EnvironmentSimulator(Simulator):
    def __init__(self, episode: EpisodeLog, make_env: MakeEnv | None) -> None:
        super().__init__(episode, make_env)
        assert episode.start.env is not None
        self._start = episode.start.env
        self.picture_source = "rendered" if _image_in(decode(self._start.observation)) is None else "stored"

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        yield check_split(self.episode.start)
        yield check_environment(self.episode, self._start, steps.stop, self.make_env)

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
        return map(decode, chain([self._start.observation], self.episode.column("next_observation")))

    def actions(self) -> Iterator[Any]:
        return map(decode, self.episode.column("action"))

    def spaces(self) -> Spaces:
        described = Environment.decode(self.episode.run.environment)
        return Spaces(build_space(described.observation_space), build_space(described.action_space))

    def _stored(self, steps: range) -> Iterator[Frame]:
        later = self.episode.column("next_observation", max(0, steps.start - 1), steps.stop)
        for observation in chain([self._start.observation] * (steps.start == 0), later):
            if (image := _image_in(decode(observation))) is None:
                raise InputError(
                    f"Episode {self.episode.id} starts with images, and later has an observation that is not one."
                )
            yield image

    def _rendered(self, steps: range) -> Iterator[Frame]:
        with fresh_environment(self.episode, self.make_env, "rgb_array") as env:
            try:
                for step in self._positions(env, steps.stop):
                    if step >= steps.start:
                        yield self._render(env)
            except ObenchError:
                raise
            except Exception as error:
                raise CannotVerifyError(
                    f"Cannot render {self.episode.start.game}: {type(error).__name__}: {error}"
                ) from error

    def _positions(self, env: gymnasium.Env[Any, Any], stop: int) -> Iterator[int]:
        """Takes `env` through the episode, yielding the step that it stands before."""
        if encode(reset_as_recorded(env, self.episode, self._start)[0]) != self._start.observation:
            raise diverged_at(self.episode.id, "its start")
        yield 0
        columns = (self.episode.column(name, 0, stop) for name in ("action", "next_observation", "reward"))
        for step, (action, stored, stored_reward) in enumerate(zip(*columns, strict=True)):
            observation, reward, *_ = env.step(decode(action))
            if encode(observation) != stored or repr(scalar_reward(reward)) != repr(stored_reward):
                raise diverged_at(self.episode.id, f"step {step}")
            yield step + 1

    def _render(self, env: gymnasium.Env[Any, Any]) -> Frame:
        image = _image_in(env.render()) if env.render_mode == "rgb_array" else None
        if image is None:
            raise InputError(
                f"Episode {self.episode.id} has no pictures: {self.episode.start.game} stored no images, "
                'and renders none with render_mode="rgb_array".'
            )
        return image.copy()  # an environment may draw its next picture into the same array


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
