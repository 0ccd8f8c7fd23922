"""Finding in bulk the steps at which pairs of episodes may differ.

It misses nothing that `diff_logs` would find, but may point at a step too early, or at one that proves the same.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.replay.diff import CHANNELS
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.reader import UNWRAPPED_COLUMNS, Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.verdict import first_difference
from observerbench.schemas.tables.steps import ENCODED_TWINS
from observerbench.storage.scan import BUCKET_BYTES, Integers, row_bytes

_OF_EVERY_STEP = {"reward": "reward", "agent_reward": "reward", "terminated": "end", "truncated": "end"}
_OF_VALUES = {**_OF_EVERY_STEP, "agents": "reward"}
_OF_GAMES = {
    **_OF_EVERY_STEP,
    "requested_action": "action",
    "executed_actions": "executed_actions",
    **dict.fromkeys(("ram", "screen_digest", "agent_digest"), "observation"),
}
_BENEATH_WRAPPERS = {"env_calls": "executed_actions", "env_observation_digest": "observation"}
_STORED_COLUMNS = {
    "atari_steps": ["step", *_OF_GAMES],
    "env_steps": ["step", *UNWRAPPED_COLUMNS, *ENCODED_TWINS.values(), *_OF_VALUES, *_BENEATH_WRAPPERS],
}


class Suspects(NamedTuple):
    """Steps that may differ, each with the place of its pair and the position of its channel in `CHANNELS`."""

    places: Integers
    steps: Integers
    channels: Integers

    @classmethod
    def of(cls, places: Integers, steps: Integers | int, channel: str) -> "Suspects":
        return cls(places, np.zeros_like(places) + steps, np.full(len(places), CHANNELS.index(channel)))

    @classmethod
    def join(cls, parts: Sequence["Suspects"]) -> "Suspects":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def first_of_each(self) -> "Suspects":
        """Keep only the first in each pair."""
        order = np.lexsort((self.channels, self.steps, self.places))
        firsts = order[np.diff(self.places[order], prepend=-1) > 0]
        return Suspects(*(field[firsts] for field in self))


def stored_alike(a: EpisodeIndex, b: EpisodeIndex) -> NDArray[np.bool_]:
    """Return whether the steps of each pair `a[place]` and `b[place]` are stored as the very same rows.

    Until two runs part, they usually write the same row groups, and comparing those as they lie costs half as much as
    putting their steps in order. So this goes through both runs as written, and stops at the first groups that differ.
    """
    counts = np.zeros(len(a), np.int64)
    for table, columns in _STORED_COLUMNS.items():
        for ours, theirs in zip(a.scan(table, columns), b.scan(table, columns), strict=False):
            if not np.array_equal(ours.places, theirs.places) or not _same_bytes(ours.rows, theirs.rows):
                break
            if _leaves_out_observations(ours.rows):
                break
            np.add.at(counts, ours.places, 1)
    alike: NDArray[np.bool_] = (counts == a.lengths) & (counts == b.lengths)
    return alike


def screen(a: EpisodeIndex, b: EpisodeIndex, alike: NDArray[np.bool_]) -> Iterator[Suspects]:
    """Yield the suspect steps of the pairs, some at a time. Of those that are stored `alike`, only starts are read."""
    lengths = np.minimum(a.lengths, b.lengths)
    unlike = (a.is_atari != b.is_atari) | (lengths == 0)
    yield Suspects.of(np.flatnonzero(unlike), 0, "observation")
    cut = np.flatnonzero((a.lengths != b.lengths) & ~unlike)
    yield Suspects.of(cut, lengths[cut] - 1, "end")

    games, values = a.is_atari & ~unlike, ~a.is_atari & ~unlike
    two_views = any(kind.two_views for one in (a, b) for kind, _ in one.take(values).kinds())
    checks: list[tuple[NDArray[np.bool_], Callable[[EpisodeIndex, EpisodeIndex], Iterator[Suspects]]]] = [
        (games, partial(_in_starts, ("game", "atari.ram", "atari.rgb_digest"))),
        (games & ~alike, _in_games),
        (values & two_views, partial(_in_starts, ("env.env_observation_digest",))),
        (values & ~alike, partial(_in_steps, two_views=two_views)),
    ]
    for chosen, check in checks:
        if (places := np.flatnonzero(chosen)).size:
            ours, theirs = (EpisodeIndex(one.log, one.run_id, one.numbers[places], lengths[places]) for one in (a, b))
            for suspects in check(ours, theirs):
                yield suspects._replace(places=places[suspects.places])


def _same_bytes(a: pa.Table, b: pa.Table) -> bool:
    """Arrow's own `equals` would take -0.0 for 0.0, and no NaN for itself."""
    if not a.schema.equals(b.schema, check_metadata=True):
        return False
    ours, theirs = ([batch.serialize() for batch in rows.to_batches()] for rows in (a, b))
    return ours == theirs


def _leaves_out_observations(rows: pa.Table) -> bool:
    """Return whether rows have a place for their observations, but leave the first to the start, as format 1 does."""
    columns = rows.select([name for name in ("observation", "encoded_observation") if name in rows.column_names])
    return bool(columns.num_columns and sum(len(column) - column.null_count for column in columns) < len(rows))


def _in_games(a: EpisodeIndex, b: EpisodeIndex) -> Iterator[Suspects]:
    for ours, theirs in _side_by_side(a, b, "atari_steps", list(_OF_GAMES)):
        yield Suspects.join(list(_in_columns(ours, theirs, _OF_GAMES)))


def _in_steps(a: EpisodeIndex, b: EpisodeIndex, *, two_views: bool) -> Iterator[Suspects]:
    columns, names = _OF_VALUES, ["observation", "next_observation", "action"]
    if two_views:
        columns, names = _OF_VALUES | _BENEATH_WRAPPERS, list(UNWRAPPED_COLUMNS)
    for ours, theirs in _side_by_side(a, b, "env_steps", [*names, *columns]):
        found = [*_in_columns(ours, theirs, columns), *_in_values(ours, theirs, "action")]
        if two_views:
            found += _in_values(ours.unwrapped(), theirs.unwrapped(), "executed_actions")
        yield Suspects.join(found)


def _side_by_side(a: EpisodeIndex, b: EpisodeIndex, table: str, columns: list[str]) -> Iterator[tuple[Chunk, Chunk]]:
    """Read episodes of equal lengths in chunks that have the same steps."""
    our_bytes, their_bytes = (row_bytes(one.log, table, one.chosen) for one in (a, b))
    rows = max(1, BUCKET_BYTES // max(our_bytes, their_bytes))
    ours, theirs = read(a, columns, chunk_bytes=rows * our_bytes), read(b, columns, chunk_bytes=rows * their_bytes)
    return zip(ours, theirs, strict=True)


def _in_starts(fields: Sequence[str], a: EpisodeIndex, b: EpisodeIndex) -> Iterator[Suspects]:
    def of_starts(episodes: EpisodeIndex) -> pa.Table:
        starts = episodes.scan("episode_starts", list({field.partition(".")[0] for field in fields}))
        tables, places = zip(*((rows.flatten().select(fields), places) for rows, places in starts), strict=True)
        return pa.concat_tables(tables).take(np.concatenate(places).argsort())

    for ours, theirs in zip(of_starts(a), of_starts(b), strict=True):
        yield Suspects.of(np.flatnonzero(_unequal(ours.combine_chunks(), theirs.combine_chunks())), 0, "observation")


def _in_columns(a: Chunk, b: Chunk, channels: dict[str, str]) -> Iterator[Suspects]:
    """Compare plain columns. An observation among them is the one after its row's step."""
    for name, channel in channels.items():
        rows = np.flatnonzero(_unequal(a.column(name), b.column(name)))
        yield Suspects.of(a.places[rows], a.steps[rows] + (channel == "observation"), channel)


def _in_values(a: Chunk, b: Chunk, channel_of_actions: str) -> Iterator[Suspects]:
    (ours, befores), (theirs, _) = a.observation_sequence(), b.observation_sequence()
    positions = _differing(ours, theirs)
    rows = befores.searchsorted(positions, "right") - 1
    yield Suspects.of(a.places[rows], a.steps[rows] + positions - befores[rows], "observation")
    rows = _differing(a.actions, b.actions)
    yield Suspects.of(a.places[rows], a.steps[rows], channel_of_actions)


def _differing(a: Values, b: Values) -> Integers:
    """Return the positions at which two sequences may differ. Objects have no bytes to go by, so each is looked at."""
    positions = np.flatnonzero(a.may_differ(b))
    if a.layout is None or b.layout is None:
        pairs = zip(a.take(positions).tolist(), b.take(positions).tolist(), strict=True)
        return positions[[first_difference("", *pair) is not None for pair in pairs]]
    return positions


def _unequal(a: pa.Array, b: pa.Array) -> NDArray[np.bool_]:
    if a.equals(b):
        return np.zeros(len(a), bool)
    if pa.types.is_nested(a.type):
        return np.array([ours != theirs for ours, theirs in zip(a.to_pylist(), b.to_pylist(), strict=True)])
    unequal = pc.coalesce(pc.not_equal(a, b), pc.xor(a.is_valid(), b.is_valid()))
    return np.asarray(unequal.to_numpy(zero_copy_only=False), bool)
