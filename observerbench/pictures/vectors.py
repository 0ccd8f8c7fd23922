"""The numbers in an observation, an action or an info, each with a name."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.reader import read
from observerbench.replay.episodes.unwrapped import CALL_COLUMNS, step_calls
from observerbench.replay.episodes.values import env_start, stored_observations
from observerbench.schemas.unwrapped import UnwrappedStep
from observerbench.schemas.values import MAX_JSON_ITEMS, decode, small_json

NamedValues = dict[str, Any]

_MEANINGS = {
    "CartPole": ("cart position", "cart velocity", "pole angle", "pole angular velocity"),
    "Pendulum": ("cos θ", "sin θ", "angular velocity"),
    "MountainCar": ("position", "velocity"),
    "MountainCarContinuous": ("position", "velocity"),
    "Acrobot": ("cos θ₁", "sin θ₁", "cos θ₂", "sin θ₂", "angular velocity 1", "angular velocity 2"),
    "LunarLander": ("x", "y", "x velocity", "y velocity", "angle", "angular velocity", "left leg", "right leg"),
}
MOST_VALUES = 2 * MAX_JSON_ITEMS


def observed_values(episode: EpisodeLog, start: int, stop: int) -> Iterator[NamedValues]:
    """Yield the named numbers observed before each step from `start` to `stop`, that one included.

    The episode must store values. It yields nothing if the observations are images.
    """
    if not any(_leaves("", decode(env_start(episode).observation))):
        return
    for observation in stored_observations(episode, start, stop):
        yield _named_observation(episode, observation)


def unwrapped_values(episode: EpisodeLog, steps: range) -> Iterator[tuple[NamedValues, str | None]]:
    """Yield what the unwrapped environment showed before each step, and the first action that it was given, as JSON.

    It yields nothing unless wrappers may have changed these. Of a large observation the log has no numbers.
    """
    if not kind_of(episode).two_views:
        return
    for chunk in read([episode], CALL_COLUMNS, steps):
        digests = chunk.column("env_observation_digest").to_pylist()
        observations = chunk.unwrapped().observations.tolist()
        for observation, digest, calls in zip(observations, digests, step_calls(chunk), strict=True):
            action = next((small_json(decode(call.action)) for call in calls if isinstance(call, UnwrappedStep)), None)
            yield _named_observation(episode, observation) if digest is None else {}, action


def named_numbers(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """Yield the numbers within a value, with their paths from `name`."""
    return ((path, item) for path, item in islice(_leaves(name, value), MOST_VALUES) if not isinstance(item, str))


def _named_observation(episode: EpisodeLog, observation: Any) -> NamedValues:
    meanings = _MEANINGS.get(episode.start.game.partition("-v")[0], ())
    if meanings and isinstance(observation, np.ndarray) and observation.shape == (len(meanings),):
        return dict(zip(meanings, observation.tolist(), strict=True))
    leaves = islice(_leaves("", observation), MOST_VALUES)
    return {name if name[:1] not in ("", "[") else f"observation{name}": value for name, value in leaves}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each number and text within a value, with its path. A grid or an image is left out."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist() if value.ndim <= 1 and value.size <= MOST_VALUES else None
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{name}.{key}" if name else str(key), item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(f"{name}[{index}]", item)
    elif isinstance(value, int | float | str):
        yield name, value
