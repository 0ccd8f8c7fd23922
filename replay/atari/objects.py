"""Object observations: the stored column, and its objects as numbers."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import console_at
from observerbench.schemas.observation import OBJECTS
from observerbench.schemas.observation_column import observation_column

FEATURES = ("present", "x", "y", "width", "height", "velocity_valid", "vx", "vy")
SHAPE = (len(OBJECTS), len(FEATURES))


def object_columns(episode: EpisodeLog) -> Iterator[pa.Array]:
    """Yield all T+1 observations, some at a time."""
    for rows in episode.steps(columns=["observation"]):
        yield rows["observation"].combine_chunks()
    last = episode.end and episode.end.final_observation
    yield observation_column([last or console_at(episode, len(episode)).tracker])  # a killed writer stored none


def object_features(observations: pa.Array) -> NDArray[np.float64]:
    """Return the objects as numbers. What is null becomes 0, beside a flag that says so."""
    objects = observations.field("objects").flatten()
    features = np.zeros((len(objects), len(FEATURES)))
    for name, flag, width in (("bbox", 0, 4), ("velocity", 5, 2)):
        vectors = objects.field(name)
        known = vectors.is_valid().to_numpy(zero_copy_only=False)
        features[:, flag] = known
        features[known, flag + 1 : flag + 1 + width] = vectors.flatten().to_numpy().reshape(-1, width)
    return features.reshape(-1, *SHAPE)
