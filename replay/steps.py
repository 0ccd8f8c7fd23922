"""The steps of an episode that a user names, checked against its length."""

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.errors import InputError


def check_step(episode: EpisodeLog, step: object, length: int | None = None) -> int:
    """Return the step as an integer. The episode's `length` is allowed, for the state after its last step."""
    length = len(episode) if length is None else length
    if isinstance(step, bool) or not isinstance(step, int | np.integer) or not 0 <= step <= length:
        raise InputError(f"Episode {episode.id} has no step {step!r}: choose from 0 to {length}.")
    return int(step)


def step_range(episode: EpisodeLog, steps: slice | None) -> range:
    """Return the chosen steps that the episode has."""
    chosen = range(len(episode))[steps or slice(None)]
    if steps is not None and not chosen:
        raise InputError(f"Episode {episode.id} has {len(episode)} steps, and none of them is among the chosen ones.")
    return chosen
