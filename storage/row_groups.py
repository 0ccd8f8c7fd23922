"""The row groups that were decoded last. Short episodes share a group, so a bulk job decodes each only once."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.schemas.events.base import Event
from observerbench.schemas.tables.arrow import to_events
from observerbench.schemas.tables.tallies import episode_stretches

_MOST_BYTES = 16 * 2**20
_FEWEST_GROUPS = 4
_EVENTS_AT_ONCE = 64


class RowGroup:
    """Some columns of one group, with what finds an episode's rows among them."""

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows
        self.weight = rows.get_total_buffer_size() + 200 * len(rows)  # the stretches weigh too
        self._numbers: dict[str, NDArray[Any]] = {}
        self._selections: dict[tuple[str, ...], pa.Table] = {}
        self._events: tuple[int, list[Any]] = -1, []

    @cached_property
    def _stretches(self) -> dict[str | None, list[range]]:
        found: dict[str | None, list[range]] = {}
        ids, firsts = episode_stretches(self.rows["episode_id"])
        bounds = pairwise([*firsts.tolist(), len(self.rows)])
        for episode_id, (first, end) in zip(ids, bounds, strict=False):  # an empty group has bounds, and no id
            found.setdefault(episode_id, []).append(range(first, end))
        return found

    @cached_property
    def _steps_count_up(self) -> bool:
        """Whether each stretch has consecutive steps, as in any sound table with a row for each."""
        firsts = [stretch.start - 1 for found in self._stretches.values() for stretch in found if stretch.start]
        return bool((np.delete(np.diff(self.numbers("step")), firsts) == 1).all())

    def take(self, places: list[range], columns: Sequence[str] | None) -> pa.Table:
        """Those rows, in such of the columns as it has."""
        rows = self.rows
        if columns is not None and (rows := self._selections.get(key := tuple(columns))) is None:
            names = self.rows.column_names
            rows = self._selections[key] = self.rows.select([name for name in key if name in names])
        pieces = [rows.slice(place.start, len(place)) for place in places]
        return pieces[0] if len(pieces) == 1 else pa.concat_tables(pieces).combine_chunks()

    def first_step(self, place: range) -> int | None:
        """Of a stretch of one episode. None if the steps are not consecutive."""
        found = self.numbers("step")
        if self._steps_count_up or (np.diff(found[place.start : place.stop]) == 1).all():
            return int(found[place.start])
        return None

    def numbers(self, column: str) -> NDArray[Any]:
        if column not in self._numbers:
            self._numbers[column] = self.rows[column].to_numpy()
        return self._numbers[column]

    def places(self, episode_id: str | None, steps: range | None) -> list[range]:
        """The stretches of rows that are of that episode and those steps. None stands for any."""
        found = [range(len(self.rows))] if episode_id is None else self._stretches.get(episode_id, [])
        if steps is None:
            return found
        if episode_id is None or not self._steps_count_up:
            return [part for stretch in found for part in self._within(stretch, steps)]
        firsts = ((stretch, int(self.numbers("step")[stretch.start])) for stretch in found)
        parts = (stretch[max(0, steps.start - first) : max(0, steps.stop - first)] for stretch, first in firsts)
        return [part for part in parts if part]

    def events(self, kind: type[Event], places: range) -> Iterator[Any]:
        for place in places:
            block, offset = divmod(place, _EVENTS_AT_ONCE)
            if (held := self._events)[0] != block:
                held = self._events = block, to_events(kind, self.rows.slice(place - offset, _EVENTS_AT_ONCE))
            yield held[1][offset]

    def _within(self, stretch: range, steps: range) -> list[range]:
        found = self.numbers("step")[stretch.start : stretch.stop]
        wanted = (found >= steps.start) & (found < steps.stop)
        if wanted.all():
            return [stretch]
        edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)) + stretch.start
        return [range(first, end) for first, end in edges.reshape(-1, 2).tolist()]


class RecentGroups:
    """Keys name a file by its hash, so nothing here is ever stale."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """For a process with no other thread, as it renews the lock too."""
        self._groups: OrderedDict[object, RowGroup] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def get(self, key: object) -> RowGroup | None:
        with self._lock:
            if (group := self._groups.get(key)) is not None:
                self._groups.move_to_end(key)
            return group

    def add(self, key: object, group: RowGroup) -> RowGroup:
        with self._lock:
            if self._groups.setdefault(key, group) is group:
                self._weight += group.weight
            while self._weight > _MOST_BYTES and len(self._groups) > _FEWEST_GROUPS:
                self._weight -= self._groups.popitem(last=False)[1].weight
        return group


RECENT_GROUPS = RecentGroups()
os.register_at_fork(after_in_child=RECENT_GROUPS.clear)
