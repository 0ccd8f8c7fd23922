"""An episode's pictures: replayed for Atari, and stored or rendered for any other environment."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.atari.emulator import borrow_emulator
from observerbench.recorder.log.episode import EpisodeLog
from observerbench.recorder.wrapper.values_follower import scalar_reward
from observerbench.replay.environments import MakeEnv, fresh_environment, reset_as_recorded
from observerbench.replay.seek import check_step, console_at, diverged_at, seek
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.values import decode, encode

Frame = NDArray[np.uint8]
"""Height × width × RGB."""

FPS = 60
_SMALLEST_IMAGE = 16  # smaller grids of bytes are boards and codes


def frame_at(episode: EpisodeLog, step: int, make_env: MakeEnv | None = None) -> Frame:
    """The picture before `step`."""
    if episode.atari is not None:
        return console_at(episode, step).rgb
    step = check_step(episode, step)
    with closing(frames_by_step(episode, range(step, step), make_env)) as frames:
        return next(frames)[0]


def frames_by_step(episode: EpisodeLog, steps: range, make_env: MakeEnv | None = None) -> Generator[list[Frame]]:
    """First the one picture before the steps, then each step's: one after each of its raw frames.

    A step of any other environment has one picture. Nothing is yielded that differs from the recording.
    """
    if (start := episode.start.env) is None:
        yield from _replayed(episode, steps)
    elif has_stored_images(episode):
        yield from ([image] for image in _stored(episode, start, steps))
    else:
        yield from ([image] for image in _rendered(episode, start, steps, make_env))


def has_stored_images(episode: EpisodeLog) -> bool:
    return episode.start.env is not None and _image_in(decode(episode.start.env.observation)) is not None


def action_meanings(episode: EpisodeLog) -> list[str]:
    """ALE's name for each action id. Empty for other environments, and without the ROM."""
    if episode.atari is not None:
        with suppress(CannotVerifyError):
            emulator = borrow_emulator(episode.atari.setup.cartridge)
            emulator.release()
            return list(emulator.meanings)
    return []


def _replayed(episode: EpisodeLog, steps: range) -> Iterator[list[Frame]]:
    script, console = seek(episode, steps.start, steps.stop)
    yield [console.rgb]
    frames: list[Frame] = []
    for _ in script.play(console, on_frame=lambda action: frames.append(console.rgb)):
        yield frames.copy()
        frames.clear()


def _stored(episode: EpisodeLog, start: EnvStart, steps: range) -> Iterator[Frame]:
    if steps.start == 0:
        yield _stored_image(episode, start.observation)
    for rows in episode.steps(max(0, steps.start - 1), steps.stop, ["next_observation"]):
        for stored in rows["next_observation"]:
            yield _stored_image(episode, stored.as_py())


def _stored_image(episode: EpisodeLog, observation: bytes) -> Frame:
    if (image := _image_in(decode(observation))) is None:
        raise InputError(f"Episode {episode.id} starts with images, and later has an observation that is not one.")
    return image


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


def _rendered(episode: EpisodeLog, start: EnvStart, steps: range, make_env: MakeEnv | None) -> Iterator[Frame]:
    with fresh_environment(episode, make_env, "rgb_array") as env:
        try:
            for step in _positions(env, episode, start, steps.stop):
                if step >= steps.start:
                    yield _render(env, episode)
        except ObenchError:
            raise
        except Exception as error:
            raise CannotVerifyError(f"Cannot render {episode.start.game}: {type(error).__name__}: {error}") from error


def _positions(env: gymnasium.Env[Any, Any], episode: EpisodeLog, start: EnvStart, stop: int) -> Iterator[int]:
    """Takes `env` through the episode, yielding the step that it stands before."""
    if encode(reset_as_recorded(env, episode, start)[0]) != start.observation:
        raise diverged_at(episode.id, "its start")
    yield 0
    for rows in episode.steps(0, stop, ["step", "action", "next_observation", "reward"]):
        for batch in rows.to_batches(256):
            for row in batch.to_pylist():
                observation, reward, *_ = env.step(decode(row["action"]))
                if encode(observation) != row["next_observation"] or repr(scalar_reward(reward)) != repr(row["reward"]):
                    raise diverged_at(episode.id, f"step {row['step']}")
                yield row["step"] + 1


def _render(env: gymnasium.Env[Any, Any], episode: EpisodeLog) -> Frame:
    image = _image_in(env.render()) if env.render_mode == "rgb_array" else None
    if image is None:
        raise InputError(
            f"Episode {episode.id} has no pictures: {episode.start.game} stored no images, "
            'and renders none with render_mode="rgb_array".'
        )
    return image.copy()  # an environment may draw its next picture into the same array
