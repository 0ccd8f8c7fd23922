"""What was read of each run, kept in memory and read again only where the store changes."""

import time
from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import cycle
from typing import Generic, NamedTuple, TypeVar

from observerbench.query.sources import Sources
from observerbench.schemas.errors import UnreadableError
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source

T = TypeVar("T")

_STAMPED_TABLES = ("run_starts", "labels")  # no more of a journal is converted to look for a change
_BATCH = 25
_LOADING_SECONDS = 1.0
_CHECKING_SECONDS = 0.15
_FRESH_SECONDS = 1.0
REST_FOR_EACH_SECOND = 4  # so that following long live runs takes at most a fifth of a core


class _RunStamp(NamedTuple):
    """What changes when a run's files do."""

    recording: bool
    files: object


class RunBatch(NamedTuple, Generic[T]):
    """What was read of some runs, by their ids, and what is wrong with those that had to be left out."""

    runs: dict[str, T]
    left_out: Mapping[str, UnreadableError]

    @property
    def faults(self) -> dict[str, str]:
        return {run_id: str(error) for run_id, error in self.left_out.items()}


class RunIndex(Generic[T]):
    """Keeps what `read` gives for each run of a store, from the checked files of some `tables`.

    `unreadable` says what is wrong with each run that is left out, and `waiting` counts those not read yet.
    """

    def __init__(
        self, store: Source, tables: Collection[str], read: Callable[[Sources, list[str]], RunBatch[T]]
    ) -> None:
        self.runs: dict[str, T] = {}
        self.unreadable: dict[str, str] = {}
        self.waiting = 0
        self._store, self._tables, self._reader = store, tables, read
        self._stamps: dict[str, _RunStamp] = {}  # the one looked at longest ago is first
        self._stale_at = 0.0

    def refresh(self, wanted: Collection[str] = ()) -> None:
        """Read the new, the live and the changed runs, for a second or so. With `wanted`, read no others."""
        began, is_first = time.monotonic(), not self._stamps
        present = set(self._store.run_ids())
        for run_id in self._stamps.keys() - present:
            self._forget(run_id)
        present = present.intersection(wanted or present)
        stale = sorted(present - self._stamps.keys())
        if is_due := not stale and began > self._stale_at:
            live = [run_id for run_id in present if self._stamps[run_id].recording]
            stale = list(dict.fromkeys([*live, *self._changed(present)]))
        while stale:
            self._read(stale[:_BATCH])
            del stale[:_BATCH]
            if not is_due and time.monotonic() > began + _LOADING_SECONDS:
                break
        if is_due:
            self._stale_at = (now := time.monotonic()) + max(_FRESH_SECONDS, REST_FOR_EACH_SECOND * (now - began))
        elif is_first:
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        self.waiting = len(present - self._stamps.keys())

    def _changed(self, run_ids: set[str]) -> list[str]:
        changed, deadline = [], time.monotonic() + _CHECKING_SECONDS
        for run_id in [name for name, stamp in self._stamps.items() if name in run_ids and not stamp.recording]:
            if time.monotonic() > deadline:
                break
            self._stamps[run_id] = self._stamps.pop(run_id)
            if _stamp(next(self._store.logs([run_id], _STAMPED_TABLES))) != self._stamps[run_id]:
                changed.append(run_id)
        return changed

    def _read(self, run_ids: list[str]) -> None:
        sources = Sources({table: [] for table in self._tables})
        with self._store.pinned():
            logs = [cache(open_log) for open_log in self._store.logs(run_ids, {*self._tables, *_STAMPED_TABLES})]
            stamps = dict(zip(run_ids, cycle(map(_stamp, logs))))  # an archive has one log for all of its runs
            sources.add_logs(run_ids, logs, tallies="episode_starts" in self._tables)
            batch = self._reader(sources, run_ids)
        for run_id in run_ids:
            self._forget(run_id)
        self._stamps |= stamps
        self.runs |= batch.runs
        self.unreadable |= batch.faults

    def _forget(self, run_id: str) -> None:
        for known in (self.runs, self.unreadable, self._stamps):
            known.pop(run_id, None)


def _stamp(open_log: Callable[[], Log]) -> _RunStamp:
    try:
        log = open_log()
        files = (file for file in log.files() if file.memory is None or file.entry.table in _STAMPED_TABLES)
        return _RunStamp(log.recording, hash(tuple(file.check_size() for file in files)))
    except UnreadableError as error:
        return _RunStamp(False, str(error))
