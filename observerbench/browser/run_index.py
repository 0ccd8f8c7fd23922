"""What was read of each run, kept in memory and read again only where the store changes."""

import time
from collections.abc import Callable, Collection, Sequence
from itertools import cycle
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from observerbench.schemas.errors import UnreadableError
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source

T = TypeVar("T")

_LOADING_SECONDS = 1.0
_CHECKING_SECONDS = 0.15
_FRESH_SECONDS = 1.0
_REST_FOR_EACH_SECOND = 4  # so that following long live runs takes at most a fifth of a core


class _RunStamp(NamedTuple):
    """What changes when a run's files do."""

    recording: bool
    files: object


class RunBatch(NamedTuple, Generic[T]):
    """What was read of some runs, by their ids, and what is wrong with those that had to be left out."""

    runs: dict[str, T]
    unreadable: Sequence[UnreadableError]


class RunIndex(Generic[T]):
    """Keeps what `read` gives for each run of a store.

    It reads `batch` runs at a time. `unreadable` says what is wrong with each run that is left out, and `waiting`
    counts those not read yet.
    """

    def __init__(self, store: Source, read: Callable[[Source, list[str]], RunBatch[T]], *, batch: int) -> None:
        self.runs: dict[str, T] = {}
        self.unreadable: dict[str, str] = {}
        self.waiting = 0
        self._store, self._reader, self._batch = store, read, batch
        self._stamps: dict[str, _RunStamp] = {}  # the one looked at longest ago is first
        self._stale_at = 0.0

    def refresh(self, wanted: Collection[str] = ()) -> None:
        """Read the new, the live and the changed runs, for a second or so. With `wanted`, read no others."""
        began = time.monotonic()
        present = set(self._store.run_ids())
        for run_id in self._stamps.keys() - present:
            self._forget(run_id)
        present = present.intersection(wanted or present)
        stale = sorted(present - self._stamps.keys())
        if is_due := not stale and began > self._stale_at:
            live = [run_id for run_id in present if self._stamps[run_id].recording]
            stale = list(dict.fromkeys([*live, *self._changed(present)]))
        while stale:
            self._read(stale[: self._batch])
            del stale[: self._batch]
            if not is_due and time.monotonic() > began + _LOADING_SECONDS:
                break
        if is_due:
            self._stale_at = (now := time.monotonic()) + max(_FRESH_SECONDS, _REST_FOR_EACH_SECOND * (now - began))
        self.waiting = len(present - self._stamps.keys())

    def _changed(self, run_ids: set[str]) -> list[str]:
        changed, deadline = [], time.monotonic() + _CHECKING_SECONDS
        for run_id in [name for name, stamp in self._stamps.items() if name in run_ids and not stamp.recording]:
            if time.monotonic() > deadline:
                break
            self._stamps[run_id] = self._stamps.pop(run_id)
            if self._stamps_now([run_id])[run_id] != self._stamps[run_id]:
                changed.append(run_id)
        return changed

    def _stamps_now(self, run_ids: list[str]) -> dict[str, _RunStamp]:
        stamps = map(_stamp, self._store.logs(run_ids, ["run_starts", "labels"]))
        return dict(zip(run_ids, cycle(stamps)))  # an archive has one log for all of its runs

    def _read(self, run_ids: list[str]) -> None:
        stamps = self._stamps_now(run_ids)  # first, so that no change is missed
        found, unreadable = self._reader(self._store, run_ids)
        errors = list(map(str, unreadable))
        for run_id in run_ids:
            self._forget(run_id)
        self._stamps |= stamps
        self.runs |= found
        for run_id in set(run_ids) - found.keys():
            named = [error for error in errors if run_id in error]
            if causes := named or [error for error in errors if not any(other in error for other in run_ids)]:
                self.unreadable[run_id] = causes[0]

    def _forget(self, run_id: str) -> None:
        for known in (self.runs, self.unreadable, self._stamps):
            known.pop(run_id, None)


def rows_by_code(codes: NDArray[Any]) -> dict[int, NDArray[np.intp]]:
    """Return the rows that have each of some codes, which are not negative."""
    order = codes.astype(np.min_scalar_type(codes.max(initial=0))).argsort(kind="stable")  # small ones sort quickest
    in_order = codes[order]
    firsts = np.flatnonzero(np.diff(in_order, prepend=-1))
    return dict(zip(in_order[firsts].tolist(), np.split(order, firsts[1:]), strict=False))


def _stamp(open_log: Callable[[], Log]) -> _RunStamp:
    try:
        log = open_log()
        return _RunStamp(log.recording, hash(tuple(file.check_size() for file in log.files())))
    except UnreadableError as error:
        return _RunStamp(False, str(error))
