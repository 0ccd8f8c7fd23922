"""A whole episode as arrays."""

from itertools import chain
from typing import Any

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.simulators.choice import simulator_of
from observerbench.replay.simulators.environment.simulator import VALUES
from observerbench.training.reading import observation_kind, observations_of, outcomes_of
from observerbench.training.stacking import stacked, stacked_outcomes


def episode_arrays(episode: EpisodeLog, observations: str | None) -> dict[str, Any]:
    kind, spaces = observation_kind(episode, observations), simulator_of(episode).spaces()
    stream = observations_of(episode, kind)
    if kind == VALUES:
        seen = stacked(spaces.observation, list(stream))
    else:  # filled in place, as a list of the screens would double the memory
        first = next(stream)
        seen = np.fromiter(chain([first], stream), np.dtype((first.dtype, first.shape)), len(episode) + 1)
    return {"observations": seen, **stacked_outcomes(spaces.action, list(outcomes_of(episode)))}
