"""Observations, actions, rewards and ends, in pieces of bounded size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces as gym_spaces

from observerbench.datasets.batches import Batch, Outline, outlines_of
from observerbench.datasets.columns import arrow_table, image_column, side_by_side, with_images
from observerbench.datasets.features import plain_columns
from observerbench.datasets.flat.piece import PIECE_BYTES, Piece
from observerbench.datasets.flat.typed import typed_piece
from observerbench.datasets.frames import encoded_screens, png
from observerbench.recorder.workers.pool import Workers
from observerbench.recorder.wrapper.spaces import ARRAY_SPACES, Space, Spaces
from observerbench.replay.arrays.parts import Part, parts_of
from observerbench.replay.arrays.reading import AGENT
from observerbench.replay.arrays.stacking import in_lists, stacked, stacked_outcomes
from observerbench.replay.atari.objects import object_columns
from observerbench.replay.atari.screens import PIXELS

_MOST_STEPS = 512


def transition_pieces(
    batches: Sequence[Batch], kind: str, spaces: Spaces, workers: Workers, *, images: bool
) -> Iterator[Piece]:
    screens = encoded_screens([outline.episode for outline in outlines_of(batches)], kind, png, workers)
    arrays = all(isinstance(space, ARRAY_SPACES) for space in spaces)
    size = min(max(2, PIECE_BYTES // max(1, sum(map(_bytes_of, spaces)))), _MOST_STEPS)
    for batch in batches:
        if arrays and (piece := typed_piece(batch, as_agent_got=kind == AGENT)) is not None:
            yield piece
            continue
        for outline in batch.outlines:
            for part in parts_of(outline.episode, kind):
                seen = _observations(part, spaces.observation, screens, size, images=images)
                yield from _pieces(outline, part, spaces.action, seen)


def _bytes_of(space: Space) -> int:
    if isinstance(space, gym_spaces.Dict | gym_spaces.Tuple):
        return sum(map(_bytes_of, space.values() if isinstance(space, gym_spaces.Dict) else space))
    if isinstance(space, gym_spaces.Text):
        return space.max_length
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize


def _observations(part: Part, space: Space, screens: Iterator[bytes], size: int, *, images: bool) -> Iterator[pa.Table]:
    columns: Iterable[Any]
    if part.kind in PIXELS:
        files = in_lists(islice(screens, len(part) + 1), size)
        columns = (image_column(some) if images else pa.array(some, pa.binary()) for some in files)
    elif part.kind == "objects":
        columns = object_columns(part.episode)
    else:
        values = (stacked(space, some) for some in in_lists(part.observations(), size))
        columns = map(with_images, values) if images else values
    return (arrow_table({"observation": column}) for column in columns)


def _pieces(outline: Outline, part: Part, action_space: Space, observations: Iterable[pa.Table]) -> Iterator[Piece]:
    outcomes, batch, first = part.outcomes(closed=True), Batch(outline.episode.log, [outline]), 0
    for seen in _overlapping(observations):
        count = len(seen) - 1
        done = stacked_outcomes(action_space, list(islice(outcomes, count)))
        transitions = side_by_side(
            seen.slice(0, count),
            arrow_table({"action": done["actions"], "reward": done["rewards"]}),
            seen.slice(1).rename_columns(["next_observation"]),
            arrow_table({"terminated": done["terminations"], "truncated": done["truncations"]}),
        )
        yield Piece(batch, np.zeros(count, np.int64), part.steps[first : first + count], transitions, part.number)
        first += count


def _overlapping(columns: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each piece begins with the last observation of the one before, and has at least two."""
    last: list[pa.Table] = []
    for column in columns:
        if last and not last[0].schema.equals(column.schema, check_metadata=True):
            last, column = [plain_columns(last[0])], plain_columns(column)
        joined = pa.concat_tables([*last, column], promote_options="permissive")
        last = [joined.slice(len(joined) - 1)]
        if len(joined) > 1:
            yield joined
