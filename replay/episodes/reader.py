"""The one reader of steps: many episodes as chunks of arrays, with no Python work for each row.

`read` gives the steps by episode, and `read_by_tick` in the order in which a vector environment took them. Either
decodes each row group once, however the episodes are interleaved in the files, and holds a bounded number of rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex, index_episodes
from observerbench.replay.episodes.stored import Values, column_values
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events import KINDS
from observerbench.schemas.tables.arrow import schema_of
from observerbench.schemas.tables.steps import ENCODED_TWINS
from observerbench.schemas.values import decode
from observerbench.storage.scan import (
    BUCKET_BYTES,
    Integers,
    OwnedRows,
    RowOrder,
    bucket_edges,
    consecutive_numbers,
    read_buckets,
    row_bytes,
    total_bytes,
)

_OBSERVATIONS = ("observation", "next_observation")
_ENV_OBSERVATIONS = ("env_observation", "env_next_observation")

UNWRAPPED_COLUMNS = (*_OBSERVATIONS, "action", *_ENV_OBSERVATIONS, "env_action_value")
"""The columns that `Chunk.unwrapped` needs."""


class _StepRanges(NamedTuple):
    """What to read: the steps from `firsts[place]` up to `stops[place]` of each episode, in some order."""

    episodes: EpisodeIndex
    table: str
    columns: Sequence[str]
    firsts: Integers
    stops: Integers
    order: RowOrder


class Chunk:
    """Some steps of one run: a stretch of one long episode, or many short ones.

    `places` has the place of each row's episode in `episodes`, and `steps` has each row's step. The columns that were
    asked for come from `column` and `array`, but for three of `env_steps`, which come whole as `observations`,
    `actions` and `next_observations`, wherever and however they are stored.
    """

    def __init__(self, plan: _StepRanges, bucket: int, pieces: list[OwnedRows]) -> None:
        self.episodes = plan.episodes
        self._plan = plan
        self._tables = _joined_alike([piece.rows for piece in pieces])
        # These cover the stored rows, which are unsorted and may include a neighbour on each side of the chunk's own.
        self._stored_places = np.concatenate([np.empty(0, np.int64), *(piece.places for piece in pieces)])
        self._stored_steps = np.concatenate([np.empty(0, np.int64), *(t["step"].to_numpy() for t in self._tables)])
        self._stored_keys = self._keys()
        self._rows = self._own_rows(bucket)
        self._unwrapped: Chunk | None = None
        self.places: Integers = self._stored_places[self._rows]
        self.steps: Integers = self._stored_steps[self._rows]

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def is_last(self) -> NDArray[np.bool_]:
        """Whether each row is the last step of its episode."""
        last: NDArray[np.bool_] = self.steps == self.episodes.lengths[self.places] - 1
        return last

    def stretches(self) -> Iterator[tuple[int, slice]]:
        """Yield the place of each episode in a chunk of `read`, with the rows that it has."""
        edges = [0, *(np.flatnonzero(self.places[1:] != self.places[:-1]) + 1).tolist(), len(self)]
        return ((int(self.places[first]), slice(first, stop)) for first, stop in pairwise(edges))

    def column(self, name: str) -> pa.Array:
        """Return a column as it is stored, with its nulls."""
        parts = [part for table in self._tables for part in table[name].chunks]
        stored = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
        return stored if self._is_as_stored else stored.take(self._rows)

    def lists(self, names: Iterable[str]) -> list[list[Any]]:
        """Return each of these columns as a list, with None for a null."""
        columns = map(self.column, names)
        return [[None] * len(self) if column.null_count == len(self) else column.to_pylist() for column in columns]

    def array(self, name: str) -> NDArray[Any]:
        """Return a column of numbers or flags as a new array. A null among numbers becomes NaN."""
        parts = [table[name].to_numpy() for table in self._tables]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts))[self._rows]

    @cached_property
    def actions(self) -> Values:
        values, positions = column_values(self._tables, "action")
        return self._picked(values, positions[self._rows])

    @cached_property
    def observations(self) -> Values:
        """The observation before each step."""
        return self._picked(*self._befores())

    @cached_property
    def next_observations(self) -> Values:
        """The observation after each step, which is None if it is an episode's last and is missing."""
        return self._picked(*self._afters(lambda values: Values.of([None])))

    @cached_property
    def next_observations_or_zeros(self) -> Values:
        """The observation after each step, with zeros for a missing one, so that they stay arrays."""
        return self._picked(*self._afters(Values.zero))

    def unwrapped(self) -> "Chunk":
        """Return the chunk with the unwrapped environment's observations and actions in place of the agent's.

        They stand for it only in rows without `env_calls`, and its observations only without `env_observation_digest`.
        """
        if self._unwrapped is None:
            self._unwrapped = own = copy(self)
            for name in ("observations", "next_observations", "next_observations_or_zeros"):
                vars(own).pop(name, None)
            (before, befores), (after, afters) = (column_values(self._tables, name) for name in _ENV_OBSERVATIONS)
            seen, *seen_at = self._stored_observations
            own_at = np.stack([befores, np.where(afters < 0, -1, afters + len(before))])
            values, (befores, afters) = _overlaid(Values.join([before, after]), own_at, seen, np.stack(seen_at))
            own._stored_observations = values, befores, afters
            values, positions = _overlaid(
                *column_values(self._tables, "env_action_value"), *column_values(self._tables, "action")
            )
            own.actions = self._picked(values, positions[self._rows])
        return self._unwrapped

    def observation_sequence(self) -> tuple[Values, Integers]:
        """Return each observation of a chunk of `read` once, in order, and the position of the one before each step.

        The observation after a step is at the next position. Zeros hold the place of one that is missing.
        """
        values, befores = self._befores()
        values, afters = self._afters(Values.zero, values)
        self._check_present(np.minimum(befores, afters))
        before = np.arange(len(self))
        before[1:] += (self.places[1:] != self.places[:-1]).cumsum()
        positions = np.empty(before[-1] + 2, np.int64)
        positions[before] = befores
        positions[before + 1] = afters
        return values.take(positions), before

    def _befores(self) -> tuple[Values, Integers]:
        """Locate the observation before each step. In format 1 the row before has it, or else the episode's start."""
        values, befores, afters = self._stored_observations
        positions = befores[self._rows]
        if (lacking := np.flatnonzero(positions < 0)).size:
            positions[lacking] = self._of_neighbours(afters, lacking, -1)
            firsts = lacking[self.steps[lacking] == 0]
            positions[firsts] = len(values) + np.arange(len(firsts))
            starts = (self.episodes[place].start.env for place in self.places[firsts].tolist())
            values = Values.join([values, Values.of([decode(start.observation) for start in starts if start])])
        return values, positions

    def _afters(self, blank: Callable[[Values], Values], among: Values | None = None) -> tuple[Values, Integers]:
        """Locate the observation after each step. A row that lacks its own has left it to the next row.

        `blank` makes what stands for a missing one. `among` may be the stored observations with others after them.
        """
        stored, befores, afters = self._stored_observations
        values, positions = stored if among is None else among, afters[self._rows]
        lacking = np.flatnonzero(positions < 0)
        positions[lacking] = self._of_neighbours(befores, lacking, 1)
        if len(values) and (absent := positions < 0).any():
            positions[absent & self.is_last & self.episodes.lacks_last_observation[self.places]] = len(values)
            values = Values.join([values, blank(values)])
        return values, positions

    @cached_property
    def _stored_observations(self) -> tuple[Values, Integers, Integers]:
        """All observations in the stored rows, and the position among them of each row's two, or -1."""
        (before, befores), (after, afters) = (column_values(self._tables, name) for name in _OBSERVATIONS)
        return Values.join([before, after]), befores, np.where(afters < 0, -1, afters + len(before))

    @cached_property
    def _by_key(self) -> Integers:
        return self._stored_keys.argsort(kind="stable")

    @cached_property
    def _is_as_stored(self) -> bool:
        return len(self._rows) == len(self._stored_keys) and bool((self._rows[1:] > self._rows[:-1]).all())

    def _keys(self) -> Integers:
        """Return each stored row's key. A row far outside its episode's steps gets a key that is next to no other."""
        plan, places, steps = self._plan, self._stored_places, self._stored_steps
        near = (steps >= plan.firsts[places] - 1) & (steps <= plan.stops[places])
        return np.where(near, plan.order.first_keys[places] + plan.order.stride * steps, np.iinfo(np.int64).max)

    def _own_rows(self, bucket: int) -> Integers:
        """Return the positions of the chunk's own rows among the stored ones. Raises unless each step is there once."""
        plan, places, steps, keys = self._plan, self._stored_places, self._stored_steps, self._stored_keys
        low, high = plan.order.edges[bucket : bucket + 2]
        own = (keys >= low) & (keys < high) & (steps >= plan.firsts[places]) & (steps < plan.stops[places])
        rows: Integers = self._by_key[own[self._by_key]]
        # Each episode's first step with a key of at least `low`, and of at least `high`: a division that rounds up.
        begins, ends = (
            np.minimum(np.maximum(-((plan.order.first_keys - edge) // plan.order.stride), plan.firsts), plan.stops)
            for edge in (low, high)
        )
        sorted_keys = keys[rows]
        if len(rows) != (ends - begins).sum() or (sorted_keys[1:] == sorted_keys[:-1]).any():
            raise self._missing_step(rows, begins, ends)
        return rows

    def _missing_step(self, rows: Integers, begins: Integers, ends: Integers) -> DamagedError:
        for place in np.flatnonzero(begins < ends).tolist():
            found = self._stored_steps[rows[self._stored_places[rows] == place]].tolist()
            for expected, step in enumerate([*found, ends[place]], begins[place]):
                if step != expected:
                    return self.episodes[place].damage(f"step {min(step, expected)} is missing or out of order")
        return DamagedError(f"Run {self.episodes.run_id} is damaged: two episodes of one copy overlap.")

    def _of_neighbours(self, positions: Integers, rows: Integers, offset: int) -> Integers:
        """Return `positions` at the step before (-1) or after (1) each of these rows, or -1 where there is none."""
        wanted = self._stored_keys[self._rows[rows]] + offset * self._plan.order.stride
        nearest = self._stored_keys[self._by_key].searchsorted(wanted)
        found = self._by_key[np.minimum(nearest, len(self._by_key) - 1)]
        there = (self._stored_keys[found] == wanted) & (self._stored_places[found] == self.places[rows])
        return np.where(there, positions[found], -1)

    def _picked(self, values: Values, positions: Integers) -> Values:
        self._check_present(positions)
        return values.take(positions)

    def _check_present(self, positions: Integers) -> None:
        if positions.min() < 0:
            raise self.episodes[self.places[positions.argmin()]].damage("a step lacks its observation or its action")


def _overlaid(own: Values, own_at: Integers, seen: Values, seen_at: Integers) -> tuple[Values, Integers]:
    """Return some values and their positions: each from `own` if that has one, and otherwise from `seen`."""
    if not len(own):
        return seen, seen_at
    if not (lacking := (own_at < 0) & (seen_at >= 0)).any():
        return own, own_at
    positions = own_at.copy()
    positions[lacking] = len(own) + np.arange(lacking.sum())
    return Values.join([own, seen.take(seen_at[lacking])]), positions


class StepJoin:
    """Finds the rows that another table, such as `extras`, has for steps that are asked for in an index's order."""

    def __init__(self, episodes: EpisodeIndex, table: str, columns: Sequence[str]) -> None:
        self._lengths = episodes.lengths
        self._offsets = self._lengths.cumsum() - self._lengths
        steps = int(self._lengths.sum())
        count = total_bytes(episodes.log, table, episodes.chosen) // BUCKET_BYTES + 1  # of buckets
        edges = np.unique(np.linspace(0, steps, count + 1).astype(np.int64))
        names, order = ["step", *columns], RowOrder(self._offsets, stride=1, edges=edges)
        self._buckets = zip(edges[1:], read_buckets(episodes.log, table, episodes.chosen, names, order), strict=True)
        self._reached = 0
        self._rows = schema_of(KINDS[table]).empty_table().select(names)
        self._keys = np.empty(0, np.int64)

    def rows_of(self, places: Integers, steps: Integers) -> tuple[pa.Table, Integers]:
        """Return the rows of these steps, by step and then as written, and the position of each row's step."""
        wanted = self._offsets[places] + steps
        while self._reached <= wanted[-1]:
            self._reached, pieces = next(self._buckets)
            self._add(pieces)
        count = int(self._keys.searchsorted(wanted[-1], "right"))
        rows, keys = self._rows.slice(0, count), self._keys[:count]
        self._rows, self._keys = self._rows.slice(count), self._keys[count:]
        positions = wanted.searchsorted(keys)
        asked = wanted[positions] == keys
        return (rows, positions) if asked.all() else (rows.filter(asked), positions[asked])

    def _add(self, pieces: list[OwnedRows]) -> None:
        if not pieces:
            return
        rows = pa.concat_tables([piece.rows.replace_schema_metadata() for piece in pieces])
        places, steps = np.concatenate([piece.places for piece in pieces]), rows["step"].to_numpy()
        keys = self._offsets[places] + steps
        taken = np.flatnonzero((steps >= 0) & (steps < self._lengths[places]))
        by_key = taken[keys[taken].argsort(kind="stable")]
        self._rows = pa.concat_tables([self._rows, rows.take(by_key)])
        self._keys = np.concatenate([self._keys, keys[by_key]])


def read(
    episodes: EpisodeIndex | Iterable[EpisodeLog],
    columns: Sequence[str],
    steps: range | None = None,
    chunk_bytes: int = BUCKET_BYTES,
) -> Iterator[Chunk]:
    """Yield the steps of distinct episodes: one episode after another in the order given, and each in its own order.

    `columns` are those of the episodes' table of steps, and one that it lacks is left out. `steps` limits each episode
    to those of its steps. No chunk is empty, and an episode that fits in `chunk_bytes` is never cut in two. A step
    that is missing or repeated raises `DamagedError`, so a job that must go on past one leaves out
    `EpisodeIndex.faults` first.

    The rows are as stored. For the frame counts of ALE's vector environment, which older logs overstate, use
    `EpisodeLog.steps`.
    """
    for index in [episodes] if isinstance(episodes, EpisodeIndex) else index_episodes(episodes):
        for table, some in index.by_table():
            stops = some.lengths if steps is None else np.minimum(some.lengths, steps.stop)
            firsts = np.minimum(0 if steps is None else steps.start, stops)
            chunk_rows = max(1, chunk_bytes // row_bytes(some.log, table, some.chosen))
            order = _episode_order(firsts, stops, chunk_rows, _margin(columns))
            yield from _chunks(_StepRanges(some, table, columns, firsts, stops, order))


def read_by_tick(episodes: EpisodeIndex, columns: Sequence[str], ticks: range) -> Iterator[Chunk]:
    """Yield the steps that a vector's episodes have in `ticks`, by tick and then by copy. A chunk holds whole ticks.

    A tick is one step of the whole vector, and a row's is `episodes.ticks[chunk.places] + chunk.steps`. The episodes
    must all have ticks, and one table.
    """
    ((table, _),) = episodes.by_table()
    copies = episodes.copies - episodes.copies.min()
    width = int(copies.max()) + 1
    at_once = max(1, BUCKET_BYTES // row_bytes(episodes.log, table, episodes.chosen) // len(np.unique(copies)))
    edges = np.append(np.arange(ticks.start, ticks.stop, at_once), ticks.stop)
    order = RowOrder(
        episodes.ticks * width + copies, stride=width, edges=edges * width, margin=width * _margin(columns)
    )
    firsts, stops = (np.clip(tick - episodes.ticks, 0, episodes.lengths) for tick in (ticks.start, ticks.stop))
    return _chunks(_StepRanges(episodes, table, columns, firsts, stops, order))


def _margin(columns: Sequence[str]) -> int:
    """Return how many neighbouring steps a chunk needs on each side, to make its observations whole."""
    return 1 if any(name in columns for name in _OBSERVATIONS) else 0


def _episode_order(firsts: Integers, stops: Integers, chunk_rows: int, margin: int) -> RowOrder:
    """Number the steps one episode after another, and cut them into chunks: between episodes, and within long ones."""
    sizes = stops - firsts + 2  # with a key for the step on each side, which is no other episode's
    offsets = np.append(0, sizes.cumsum())
    between = offsets[bucket_edges(sizes, chunk_rows)]
    cuts = -(-np.diff(between) // chunk_rows)
    within = between[:-1].repeat(cuts) + chunk_rows * consecutive_numbers(np.zeros_like(cuts), cuts)
    return RowOrder(offsets[:-1] + 1 - firsts, stride=1, edges=np.append(within, offsets[-1]), margin=margin)


def _chunks(plan: _StepRanges) -> Iterator[Chunk]:
    log, chosen = plan.episodes.log, plan.episodes.chosen
    for bucket, pieces in enumerate(read_buckets(log, plan.table, chosen, _stored_columns(plan.columns), plan.order)):
        if len(chunk := Chunk(plan, bucket, pieces)):
            yield chunk


def _stored_columns(columns: Sequence[str]) -> list[str]:
    names = ["step", *columns, *(_OBSERVATIONS if _margin(columns) else ())]
    return list(dict.fromkeys([*names, *(ENCODED_TWINS[name] for name in names if name in ENCODED_TWINS)]))


def _joined_alike(tables: list[pa.Table]) -> list[pa.Table]:
    """Join each stretch of tables that have one schema, as converting a table costs as much as thousands of rows."""
    stretches: list[list[pa.Table]] = []
    for table in tables:
        if stretches and table.schema.equals(stretches[-1][0].schema, check_metadata=True):
            stretches[-1].append(table)
        else:
            stretches.append([table])
    return [alike[0] if len(alike) == 1 else pa.concat_tables(alike) for alike in stretches]
