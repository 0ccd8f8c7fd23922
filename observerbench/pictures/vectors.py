"""The numbers in an observation, each with a name."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.values import env_start, stored_observations
from observerbench.schemas.values import MAX_JSON_ITEMS, decode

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

    It yields nothing if the observations are images or Atari's.
    """
    if kind_of(episode).is_atari or not any(_leaves("", decode(env_start(episode).observation))):
        return
    meanings = _MEANINGS.get(episode.start.game.partition("-v")[0], ())
    for observation in stored_observations(episode, start, stop):
        if meanings and isinstance(observation, np.ndarray) and observation.shape == (len(meanings),):
            yield dict(zip(meanings, observation.tolist(), strict=True))
        else:
            leaves = islice(_leaves("", observation), MOST_VALUES)
            yield {name if name[:1] not in ("", "[") else f"observation{name}": value for name, value in leaves}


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
