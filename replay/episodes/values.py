"""The observations, actions and infos of one episode that stores its values, one by one and in their recorded types."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.runs.extras import numeric_array
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.reader import read
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.episodes import EnvStart, EnvStep
from observerbench.schemas.values import decode

_CHUNK_BYTES = 2**20  # a caller often wants only the first few


def env_start(episode: EpisodeLog) -> EnvStart:
    return cast(EnvStart, episode.start.env)


def stored_observations(episode: EpisodeLog, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    """Yield the observations before steps `start` to `stop`, and the one after the last unless that is missing."""
    stop = len(episode) if stop is None else stop
    if start == 0:
        yield decode(env_start(episode).observation)
    for chunk in read([episode], ["next_observation"], range(max(0, start - 1), stop), _CHUNK_BYTES):
        observations = chunk.next_observations.tolist()
        yield from observations[:-1] if chunk.is_last[-1] and chunk.episodes.lacks_last_observation[0] else observations


def stored_actions(episode: EpisodeLog) -> Iterator[Any]:
    for chunk in read([episode], ["action"]):
        yield from chunk.actions.tolist()


def stored_infos(episode: EpisodeLog) -> Iterator[Any]:
    """Yield the reset's info, and then each step's."""
    for stored in chain([env_start(episode).info], episode.column("info")):
        yield {} if stored is None else decode(stored)


def info_arrays(episode: EpisodeLog) -> dict[Any, NDArray[Any]]:
    """Return an array for each key in the infos of an episode's steps, for `Episode.infos`."""
    found: defaultdict[Any, dict[int, Any]] = defaultdict(dict)
    for rows in episode.log.rows(table_of(EnvStep), episode.id, range(len(episode)), ["step", "info"]):
        for step, stored in zip(rows["step"].to_pylist(), rows["info"].to_pylist(), strict=True):
            info = {} if stored is None else decode(stored)
            for key, value in (info if isinstance(info, dict) else {"info": info}).items():
                found[key][step] = value
    return {key: _info_array(values, len(episode)) for key, values in found.items()}


def _info_array(values: dict[int, Any], steps: int) -> NDArray[Any]:
    """Stack numbers of one shape, with NaN where a step has none. Anything else stays objects, with None."""
    arrays = list(map(numeric_array, values.values()))
    if len({None if array is None else array.shape for array in arrays}) > 1 or arrays[0] is None:
        return np.fromiter(map(values.get, range(steps)), object, steps)
    known = np.array(arrays)
    if len(values) == steps:
        return known
    column = np.full((steps, *known.shape[1:]), np.nan, known.dtype if known.dtype.kind == "f" else np.float64)
    column[list(values)] = known
    return column
