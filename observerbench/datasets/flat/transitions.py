"""The columns of a transition: its observations, action, reward and ends."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from observerbench.datasets.columns import arrow_table, image_column, joined_columns, with_images
from observerbench.datasets.frames import encoded_screens
from observerbench.inspection.png import png
from observerbench.recorder.jobs.pool import Workers
from observerbench.recorder.spaces import Spaces
from observerbench.replay.arrays.assembly import assemble
from observerbench.replay.arrays.atari import GamePart
from observerbench.replay.arrays.spaces import as_arrays
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.atari.objects import object_columns
from observerbench.replay.atari.screens import PIXELS
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.stored import Values
from observerbench.replay.options import MakeEnv
from observerbench.schemas.format import MIB
from observerbench.schemas.observation_column import OBSERVATION_TYPE
from observerbench.schemas.trees import Tree

CHUNK_BYTES = 4 * MIB


class TransitionColumns:
    """Makes the transitions of some episodes into tables. With `images`, pictures become PNG files of that type."""

    def __init__(
        self,
        indexes: Sequence[EpisodeIndex],
        kind: str,
        spaces: Spaces,
        workers: Workers,
        *,
        images: bool,
        make_env: MakeEnv | None,
    ) -> None:
        self._kind = kind
        self._spaces = spaces
        self._images = images
        self._make_env = make_env
        self._screens = encoded_screens((episode for index in indexes for episode in index), kind, png, workers)

    def tables(self, episodes: EpisodeIndex) -> Iterator[tuple[Transitions, pa.Table]]:
        """Yield each chunk of the next index, with its columns."""
        for whole in assemble(episodes, self._kind, self._observe, CHUNK_BYTES, self._make_env):
            regular = whole.frames.layout is not None and whole.actions.layout is not None
            for chunk in [whole] if regular else whole.by_part():  # shapes may differ between episodes
                yield chunk, self._table(chunk.closed())

    def _observe(self, part: GamePart) -> Iterator[Any]:
        if self._kind in PIXELS:
            return islice(self._screens, len(part) + 1)
        if self._kind == "objects":
            return (observation for column in object_columns(part.episode) for observation in column)
        return part.observations()

    def _table(self, chunk: Transitions) -> pa.Table:
        frames = arrow_table({"observation": self._frame_columns(chunk.frames)})
        return joined_columns(
            frames.take(chunk.before),
            arrow_table({"action": as_arrays(self._spaces.action, chunk.actions), "reward": chunk.rewards}),
            frames.take(chunk.before + 1).rename_columns(["next_observation"]),
            arrow_table({"terminated": chunk.terminations, "truncated": chunk.truncations}),
        )

    def _frame_columns(self, frames: Values) -> Tree:
        if self._kind in PIXELS:
            return image_column(frames.tolist()) if self._images else pa.array(frames.tolist(), pa.binary())
        if self._kind == "objects":
            return pa.array(frames.tolist(), OBSERVATION_TYPE)
        arrays = as_arrays(self._spaces.observation, frames)
        return with_images(arrays) if self._images else arrays
