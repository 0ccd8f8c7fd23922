"""A run that users' own loops are writing, as one process holds it."""

import atexit
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.util import Finalize
from typing import Any, Protocol
from weakref import WeakSet

from observerbench.recorder.runs.extras import extra_value, extra_values
from observerbench.recorder.runs.labels import training_labels, without_credentials
from observerbench.recorder.runs.value_rows import Storer
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.wrapper.board import LONE, Board
from observerbench.schemas.errors import InputError, ObenchError, StorageError, warn
from observerbench.schemas.events.episodes import Split
from observerbench.storage.compact import Compaction, compact_log
from observerbench.storage.folder import LogFolder


class Recording(Protocol):
    """A wrapped environment, as its run knows it."""

    def stop(self) -> None:
        """End its open episodes as interrupted. It records no more."""


class LiveRun:
    """Every episode has the `split` or, with none, that of its copy's last seed. `on_close` follows the seal."""

    def __init__(
        self, run_id: str, writer: RunWriter, board: Board, split: Split | None, *, owner: bool = True
    ) -> None:
        self.id = run_id
        self.writer = writer
        self.board = board
        self.split = split
        self.storer = Storer()
        self.inherited = False  # by a forked child, which must leave it alone
        self.open = True
        self._owner = owner
        self._recordings: list[Recording] = []
        self._said: set[str] = set()
        _runs.add(self)
        atexit.register(self._close_at_exit)
        if multiprocessing.parent_process() is not None:
            _close_with_worker(self._close_at_exit)

    @property
    def recording(self) -> bool:
        return self.open and not self.inherited and not self.board.closed

    def attach(self, recording: Recording) -> None:
        self._recordings.append(recording)

    def detach(self, recording: Recording) -> None:
        """A process that only joined the run seals its part when its last environment closes."""
        self._recordings.remove(recording)
        if not self._recordings and not self._owner:
            self.close()

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)

    def label(self, labels: Mapping[str, Any]) -> None:
        kept = without_credentials(training_labels(labels, self.say_once), self.say_once)
        self.board.set_labels(json.dumps(json.loads(self.board.labels() or "{}") | kept))

    def log(self, extras: Mapping[str, Any]) -> None:
        sizes = self.board.sizes() or {LONE}
        lengths = {name: _length(value) for name, value in extras.items()}
        size = next((size for size in sizes - {LONE} if set(lengths.values()) == {size}), LONE)
        if size not in sizes and extras:
            name = next((name for name in extras if lengths[name] not in sizes), next(iter(extras)))
            found = "is one value" if lengths[name] is None else f"has {lengths[name]} items"
            copies = " or ".join(map(str, sorted(sizes)))
            raise InputError(f"The extra {name} {found}, and needs one for each of the {copies} copies.")
        self.board.post_extras(
            size,
            {name: extra_values(name, value) if size else [extra_value(name, value)] for name, value in extras.items()},
        )

    def close(self, error: BaseException | None = None) -> None:
        """End the run, or this process's part of it, and seal that. `error` is what stopped the user's loop."""
        if self._leave():
            try:
                self._stop_recordings()
            finally:
                self.writer.close(error)
            if self._owner and not isinstance(error, StorageError):  # it would fail too, and hide the cause
                compact_log(self.writer.folder, Compaction())

    def drop(self) -> None:
        """End the run of a wrapper that was never closed. Sealing waits for exit: the collector may not take locks."""
        if self._leave():
            with suppress(StorageError):
                self._stop_recordings()
                self.writer.end()
            self.writer.abandon()
            atexit.register(_tidy, self.writer.folder)

    def _stop_recordings(self) -> None:
        if self._owner:
            self.board.close()
        for recording in self._recordings:
            recording.stop()

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None))

    def _leave(self) -> bool:
        """Whether it falls to this call to end the run: once, and never in a forked child."""
        atexit.unregister(self._close_at_exit)
        was_open, self.open = self.open, False
        return was_open and not self.inherited


def _length(value: Any) -> int | None:
    shape = getattr(value, "shape", None)
    return len(value) if isinstance(value, list | tuple) else int(shape[0]) if shape else None


def _close_with_worker(close: Callable[[], None]) -> None:
    """A worker runs no `atexit`. A daemon is also ended by SIGTERM when its parent exits, which is no crash."""
    Finalize(None, close, exitpriority=0)
    on_main = threading.current_thread() is threading.main_thread()
    if multiprocessing.current_process().daemon and on_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _exit_once)


def _exit_once(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    sys.exit(128 + number)


def _tidy(folder: LogFolder) -> None:
    with suppress(ObenchError):  # the store may be gone by now, and a journal reads as it is
        compact_log(folder, Compaction())


def _mark_inherited() -> None:
    for run in _runs:
        run.inherited = True


_runs: WeakSet[LiveRun] = WeakSet()
os.register_at_fork(after_in_child=_mark_inherited)
