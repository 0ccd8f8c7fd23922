"""The transitions of many short episodes at once, straight from their typed columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from observerbench.datasets.columns import arrow_column
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.episodes import EpisodeStarted
from observerbench.schemas.layout import Layout
from observerbench.schemas.tables.steps import TYPED_COLUMNS, decode_layout, layout_text

_COLUMNS = ("step", "reward", "terminated", "truncated", *TYPED_COLUMNS)
_BATCH_STEPS = 4096
_MOST_NUMBERS = 256


class _Read(NamedTuple):
    episode: EpisodeLog
    start: EpisodeStarted
    pieces: list[pa.Table]


def typed_transitions(episodes: Sequence[EpisodeLog]) -> Iterator[pa.Table | EpisodeLog]:
    """Tables of whole episodes, in order. One that is long, or is not all small arrays, is given back as it is."""
    batch: list[_Read] = []
    steps, layout = 0, None
    for episode in episodes:
        found, pieces = _small_pieces(episode)
        if batch and (found != layout or steps >= _BATCH_STEPS):
            yield from _tables(batch)
            batch, steps = [], 0
        if (layout := found) is None:
            yield episode
        else:
            batch.append(_Read(episode, episode.start, pieces))
            steps += len(episode)
    if batch:
        yield from _tables(batch)


def _small_pieces(episode: EpisodeLog) -> tuple[bytes | None, list[pa.Table]]:
    """Its rows and their one layout, or no layout if they do not suit."""
    text, pieces = None, []
    for rows in episode.steps(columns=_COLUMNS) if len(episode) <= _BATCH_STEPS else ():
        found = layout_text(rows.schema)
        layout = decode_layout(found)
        if not (_is_small(layout.observation) and _is_small(layout.action) and text in (None, found)):
            return None, []
        text = found
        pieces.append(rows)
    return text, pieces


def _is_small(layout: Layout | None) -> bool:
    return layout is not None and not layout.items and layout.size <= _MOST_NUMBERS


def _tables(batch: list[_Read]) -> Iterator[pa.Table | EpisodeLog]:
    rows = pa.concat_tables([piece for read in batch for piece in read.pieces]).combine_chunks()
    lengths = [len(read.episode) for read in batch]
    last = np.cumsum(lengths) - 1
    own_next = rows["next_observation"].is_valid().to_numpy()
    if rows["observation"].null_count or rows["action"].null_count or not own_next[last].all():
        yield from (read.episode for read in batch)
        return
    layouts = decode_layout(layout_text(rows.schema)).typed()
    seen, actions, given = (layouts[name].stacked(rows[name].chunk(0).drop_null()) for name in TYPED_COLUMNS)
    following = np.roll(seen, -1, axis=0)
    following[own_next] = given
    terminated, truncated = rows["terminated"].to_numpy(), rows["truncated"].to_numpy().copy()
    truncated[last] |= ~terminated[last]
    owners = np.repeat(np.arange(len(batch)), lengths)

    def repeated(field: str, kind: pa.DataType) -> pa.Array:
        return pa.array([getattr(read.start, field) for read in batch], kind).take(owners)

    yield pa.table(
        {
            "episode_id": repeated("episode_id", pa.string()),
            "step": rows["step"],
            "observation": arrow_column(seen),
            "action": arrow_column(actions),
            "reward": rows["reward"],
            "next_observation": arrow_column(following),
            "terminated": terminated,
            "truncated": truncated,
            "game": repeated("game", pa.string()),
            "seed": repeated("seed", pa.uint64()),
            "split": repeated("split", pa.string()),
        }
    )
