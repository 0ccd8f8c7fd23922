"""Decoded row groups. The last few are kept, as short episodes share a group and are often read one by one."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache
from numpy.typing import NDArray

from observerbench.schemas.events.base import Event
from observerbench.schemas.tables.arrow import to_events
from observerbench.schemas.tables.episode_ids import episode_numbers

_MOST_BYTES = 16 * 2**20
_FEWEST_GROUPS = 4
_EVENTS_AT_ONCE = 64
_NEAR_ROWS = 8


class Stretches(NamedTuple):
    """A row group's stretches of consecutive rows of one episode: each one's id, first row and number of rows."""

    ids: pa.Array
    firsts: NDArray[np.int64]
    counts: NDArray[np.int64]


class RowGroup:
    """Some columns of one row group, with what finds an episode's rows among them."""

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows
        self.weight = rows.get_total_buffer_size() + 32 * len(rows)  # what is worked out below weighs too
        self._numbers: dict[str, NDArray[Any]] = {}
        self._selections: dict[tuple[str, ...], pa.Table] = {}
        self._events: tuple[int, list[Any]] = 0, []
        self._episode_numbers: tuple[str, NDArray[np.int64]] | None = None

    @cached_property
    def stretches(self) -> Stretches:
        column = self.rows["episode_id"]
        ids = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        are_keys = pa.types.is_dictionary(ids.type)
        runs = pc.run_end_encode(ids.indices if are_keys else ids, run_end_type=pa.int64())
        ends = runs.run_ends.to_numpy()
        firsts = np.concatenate([[0], ends])[:-1]
        return Stretches(ids.dictionary.take(runs.values) if are_keys else runs.values, firsts, ends - firsts)

    @cached_property
    def steps_count_up(self) -> bool:
        """Whether each stretch has consecutive steps, as in any sound table with a row for each."""
        consecutive = np.diff(self.numbers("step")) == 1
        consecutive[self.stretches.firsts[1:] - 1] = True
        return bool(consecutive.all())

    def episode_numbers(self, run_id: str) -> NDArray[np.int64]:
        """Return the number of each stretch's episode in the run, or -1 for a stretch that is not of the run."""
        if (known := self._episode_numbers) is None or known[0] != run_id:
            known = self._episode_numbers = run_id, episode_numbers(run_id, self.stretches.ids)
        return known[1]

    def take(self, places: list[range], columns: Sequence[str] | None) -> pa.Table:
        """Return those rows, in such of the columns as the group has."""
        rows = self.select(columns)
        pieces = [rows.slice(place.start, len(place)) for place in places]
        return pieces[0] if len(pieces) == 1 else pa.concat_tables(pieces).combine_chunks()

    def select(self, columns: Sequence[str] | None) -> pa.Table:
        """Return all rows, in such of the columns as the group has. None stands for all columns."""
        if columns is None:
            return self.rows
        if (key := tuple(columns)) not in self._selections:
            names = self.rows.column_names
            self._selections[key] = self.rows.select([name for name in key if name in names])
        return self._selections[key]

    def first_step(self, place: range) -> int | None:
        """Return the first step in some rows of one episode, or None if their steps are not consecutive."""
        found = self.numbers("step")
        if self.steps_count_up or (np.diff(found[place.start : place.stop]) == 1).all():
            return int(found[place.start])
        return None

    def numbers(self, column: str) -> NDArray[Any]:
        """Return a column of numbers as an array, which is shared and read-only."""
        if column not in self._numbers:
            self._numbers[column] = self.rows[column].to_numpy()
        return self._numbers[column]

    def places(self, episode_id: str | None, steps: range | None) -> list[range]:
        """Return the stretches of rows that are of that episode and those steps. None stands for any."""
        found = [range(len(self.rows))] if episode_id is None else self._stretches_of(episode_id)
        if steps is None:
            return found
        if episode_id is None or not self.steps_count_up:
            return [part for stretch in found for part in self._within(stretch, steps)]
        firsts = ((stretch, int(self.numbers("step")[stretch.start])) for stretch in found)
        parts = (stretch[max(0, steps.start - first) : max(0, steps.stop - first)] for stretch, first in firsts)
        return [part for part in parts if part]

    def events(self, kind: type[Event], places: range) -> Iterator[Any]:
        """Yield those rows as events. While they are asked for in order, the next ones are converted with them."""
        for place in places:
            first, held = self._events
            if not 0 <= place - first < len(held):
                is_in_order = len(places) > 1 or 0 <= place - (first + len(held)) < _NEAR_ROWS
                rows = self.rows.slice(place, _EVENTS_AT_ONCE if is_in_order else 1)
                first, held = self._events = place, to_events(kind, rows)
            yield held[place - first]

    def _stretches_of(self, episode_id: str) -> list[range]:
        ids, firsts, counts = self.stretches
        found = pc.indices_nonzero(pc.equal(ids, pa.scalar(episode_id, pa.string()))).to_pylist()
        return [range(firsts[at], firsts[at] + counts[at]) for at in found]

    def _within(self, stretch: range, steps: range) -> list[range]:
        found = self.numbers("step")[stretch.start : stretch.stop]
        wanted = (found >= steps.start) & (found < steps.stop)
        if wanted.all():
            return [stretch]
        edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)) + stretch.start
        return [range(first, end) for first, end in edges.reshape(-1, 2).tolist()]


class _Weighed(Protocol):
    @property
    def weight(self) -> int: ...


W = TypeVar("W", bound=_Weighed)


class RecentGroups:
    """The row groups and footers that were used last. Keys name a file by its hash, so nothing here is ever stale."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget everything. It renews the lock too, so it is for a process with no other thread."""
        self._held: LRUCache[object, Any] = LRUCache(_MOST_BYTES, getsizeof=_counted_weight)
        self._lock = threading.Lock()

    def get(self, key: object, decode: Callable[[], W]) -> W:
        """Return what is held under the key, or else decode it and hold it."""
        with self._lock:
            found: W | None = self._held.get(key)
        if found is None:
            found = decode()
            with self._lock:
                self._held[key] = found
        return found


def _counted_weight(held: _Weighed) -> int:
    """Return the weight, but little enough that the cache has room for a few groups of any size."""
    return min(held.weight, _MOST_BYTES // _FEWEST_GROUPS)


RECENT_GROUPS = RecentGroups()
os.register_at_fork(after_in_child=RECENT_GROUPS.clear)
