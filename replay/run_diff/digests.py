"""A 64-bit digest of each episode's steps, so that equal episodes of two runs are passed over in bulk.

It is a sum over the episode's rows, so it is the same however they lie in files and row groups, and needs no sorting.
Equal values that are stored in different ways get different digests. The digests are never stored.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.tables.steps import layout_text
from observerbench.storage.scan import Integers

Sums = NDArray[np.uint64]

_OBSERVATIONS = ("observation", "encoded_observation")
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # the multipliers of SplitMix64
_PRESENT = np.uint64(0x9E3779B97F4A7C15)
"""What a value of zeros adds, so that it differs from a null."""


def step_digests(episodes: EpisodeIndex, columns: Mapping[str, Sequence[str]]) -> Sums:
    """Return a digest of each episode's steps, in the `columns` of each table. It is 0 if they cannot stand for it."""
    digests, is_partial = np.zeros(len(episodes), np.uint64), np.zeros(len(episodes), bool)
    for table, names in columns.items():
        stored = {name for file in episodes.log.files(table) for name in file.stored_schema.names}
        # Columns that no file has would only be filled with nulls, but the lack of observations must show.
        wanted = [name for name in names if name in stored or name in _OBSERVATIONS]
        for rows, places in episodes.scan(table, ["step", *wanted]):
            steps, firsts = rows["step"].to_numpy(), np.append(0, np.flatnonzero(places[1:] != places[:-1]) + 1)
            lasts = np.append(firsts[1:], len(rows)) - 1
            of_rows = _of_rows(rows, cut=lasts[steps[lasts] < episodes.lengths[places[lasts]] - 1])
            np.add.at(digests, places[firsts], np.add.reduceat(of_rows, firsts))
            is_partial[places[firsts]] |= _lacks_observations(rows)
    digests[is_partial] = 0
    return digests


def start_digests(episodes: EpisodeIndex, fields: Sequence[str]) -> Sums:
    """Return a digest of these fields of each episode's start, such as `atari.ram`."""
    digests = np.zeros(len(episodes), np.uint64)
    for rows, places in episodes.scan("episode_starts", list({field.partition(".")[0] for field in fields})):
        for field, column in zip(fields, rows.flatten().select(fields), strict=True):
            digests[places] += _of_values(column.combine_chunks()) * _salt(field)
    return digests


def _of_rows(rows: pa.Table, cut: Integers) -> Sums:
    """Return each row's digest. A row where its episode is `cut` may repeat the next one's observation."""
    digests = np.full(len(rows), xxh3_64_intdigest(layout_text(rows.schema) or b""), np.uint64)
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.null_count < len(rows):
            of_values = _of_values(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
            if name.endswith("next_observation"):
                of_values[cut] = 0
            of_values *= _salt(name)
            digests += of_values
    return mixed(digests)


def _lacks_observations(rows: pa.Table) -> bool:
    """Return whether rows leave their observations to the row before or to the start, as in format 1."""
    columns = [rows[name] for name in _OBSERVATIONS if name in rows.column_names]
    return bool(columns) and sum(len(column) - column.null_count for column in columns) < len(rows)


def _of_values(values: pa.Array, depth: int = 0) -> Sums:
    """Return a weighted sum of the bits of each value, and 0 for a null. `depth` counts the lists around them."""
    if values.null_count:
        digests = np.zeros(len(values), np.uint64)
        if values.null_count < len(values):
            present = pc.indices_nonzero(values.is_valid())
            digests[present.to_numpy()] = _of_values(values.take(present), depth)
        return digests
    if pa.types.is_struct(values.type):
        digests = np.zeros(len(values), np.uint64)
        for field, column in zip(values.type, values.flatten(), strict=True):
            digests += _of_values(column, depth + 1) * _salt(f"{depth}.{field.name}")
    elif pa.types.is_nested(values.type):
        digests = _of_lists(values, depth)
    elif pa.types.is_primitive(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        digests = numbers.view(f"u{numbers.itemsize}").astype(np.uint64)
        if numbers.itemsize == 8:  # or a weight would shift a difference in the highest bits out
            digests ^= digests >> np.uint64(32)
    else:
        digests = np.fromiter(map(xxh3_64_intdigest, values.cast(pa.large_binary()).to_pylist()), np.uint64)
    digests += _PRESENT
    return digests


def _of_lists(lists: pa.Array, depth: int) -> Sums:
    lengths = pc.list_value_length(lists).to_numpy().astype(np.int64)
    items, longest = _of_values(lists.flatten(), depth + 1), int(lengths.max(initial=0))
    weights = mixed(np.arange(1, longest + 1, dtype=np.uint64) * _salt(str(depth))) | np.uint64(1)
    if len(items) == longest * len(lists):  # the same sums, several times faster
        digests: Sums = np.einsum("ij,j->i", items.reshape(len(lists), longest), weights)
    else:
        stops = lengths.cumsum()
        positions = np.arange(len(items)) - (stops - lengths).repeat(lengths)
        totals = np.append(np.uint64(0), (items * weights[positions]).cumsum())
        digests = np.diff(totals[np.append(0, stops)])
    return digests


def mixed(numbers: Sums) -> Sums:
    """Scramble each number in place, one to one, so that every bit of it bears on every bit of the result."""
    numbers ^= numbers >> np.uint64(30)
    numbers *= _FIRST
    numbers ^= numbers >> np.uint64(27)
    numbers *= _SECOND
    numbers ^= numbers >> np.uint64(31)
    return numbers


@cache
def _salt(name: str) -> np.uint64:
    return np.uint64(xxh3_64_intdigest(name.encode()) | 1)
