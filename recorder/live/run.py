"""A run that users' own loops are writing, as one process holds it, and each wrapped environment's part in it."""

import atexit
import itertools
import json
import multiprocessing
import os
import platform
import re
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from observerbench.recorder.live.notes import RunNotes
from observerbench.recorder.live.routing import SingleEnvExtras
from observerbench.recorder.live.shared import (
    ATTEMPT,
    CLOSED,
    COPIES,
    EPISODES,
    EXTRAS_SERIAL,
    JOINED,
    LABELS_SERIAL,
    OWNER_COUNTING,
    OWNER_STEPS,
    WORKER_STEPS,
    CopyPlace,
    SharedRunState,
)
from observerbench.recorder.packing import ValueEncoder
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras, extra_column, extra_items, extra_or_marker, length_of
from observerbench.recorder.runs.labels import training_labels, without_credentials
from observerbench.recorder.runs.scalars import checked_step
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.steps import ONLY_COPY, ExtraColumn
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import InputError, ObenchError, StorageError, warn
from observerbench.schemas.events.episodes import Split
from observerbench.schemas.events.runs import EnvironmentAttached
from observerbench.storage.compact import Compaction, compact_log
from observerbench.storage.folder import LogFolder
from observerbench.storage.sources.opening import open_source

_first_resets = itertools.count()


@dataclass(frozen=True, slots=True)
class RunHandle:
    """All that another process on the `host` needs to write to one attempt of a run."""

    run_id: str
    store: Path
    host: str
    split: Split
    attempt: int = 0

    def live(self) -> "LiveRun | None":
        """Return the run as this process holds it, joining it if need be. Return None once it has ended."""
        if (run := _held.get(self.run_id)) is not None and run.attempt == self.attempt:
            if run.recording:
                return run
            run.leave_if_idle()
        if self.host != platform.node() or not self.store.is_dir():
            return None
        folder = open_source(self.store).run_folder(self.run_id)
        if (shared := SharedRunState.join(folder.path, self.attempt)) is None or not _has_recorder(folder):
            return None
        return hold(LiveRun(self.run_id, RunWriter(folder, alone=False), shared, self.split, owner=False))


def hold(run: "LiveRun") -> "LiveRun":
    """Make this the run that its handles find in this process."""
    _held[run.id] = run
    return run


class LiveRun:
    """One process's part in a run. The process that began the run is its `owner`, and ends it for all.

    Every episode has the `split` or, if there is none, that of its copy's last seed.
    """

    def __init__(
        self, run_id: str, writer: RunWriter, shared: SharedRunState, split: Split | None, *, owner: bool = True
    ) -> None:
        self.id = run_id
        self.writer = writer
        self.shared = shared
        self.split = split
        self.owner = owner
        self.attempt = shared.cells[ATTEMPT]
        self.has_every_episode = True
        """False if an earlier attempt left a number without an episode."""
        self.encoder = ValueEncoder()
        self.notes = RunNotes(writer, run_id, self.attempt, self.say_once)
        self.before_close: list[Callable[[], None]] = []
        """What to call while the run can still be written to, such as to stop a library's hooks."""
        self.inherited = False  # by a forked child, which must leave it alone
        self.vector_extras: dict[int, Extras] = {}
        """Values for the next step of a vector environment here, by its size."""
        self.single_extras = SingleEnvExtras()
        self._open = True
        self._cells = shared.cells
        self._counting = threading.RLock()
        self._labels: tuple[int, str | None] = 0, None
        self._groups: set[LiveGroup] = set()
        self._sizes: Counter[int | None] = Counter()
        self._dropped: list[LiveGroup] = []
        _runs.add(self)
        atexit.register(self._close_at_exit)
        if multiprocessing.parent_process() is not None:  # such a process runs no `atexit`
            Finalize(None, self._close_at_exit, exitpriority=0)

    @property
    def recording(self) -> bool:
        return self._open and not self.inherited and not self._cells[CLOSED]

    def say_once(self, message: str) -> None:
        self.encoder.notice_once(message, message)

    def add_steps(self, count: int) -> None:
        if self.owner:  # its own cell needs no lock between processes
            self._cells[OWNER_STEPS] += count
        else:
            self.shared.add(WORKER_STEPS, count)

    def global_step(self) -> int:
        return self._cells[OWNER_STEPS] + self._cells[WORKER_STEPS]

    def reserve_episodes(self, count: int) -> int:
        """Reserve `count` consecutive episode numbers, and return the first.

        A file lock can cost a trip to an NFS server, so none is taken until another process has joined.
        """
        cells = self._cells
        if self.owner:
            with self._counting:
                cells[OWNER_COUNTING] = 1
                first, alone = cells[EPISODES], not cells[JOINED]
                if alone:
                    cells[EPISODES] = first + count
                cells[OWNER_COUNTING] = 0
            if alone:
                return first
        return self.shared.add(EPISODES, count)

    def reserve_copies(self, count: int) -> int:
        """Reserve `count` consecutive values of `env_index`, and return the first."""
        return self.shared.add(COPIES, count)

    def labels(self) -> str | None:
        """Return the current labels as JSON."""
        if (serial := self._cells[LABELS_SERIAL]) != self._labels[0]:
            self._labels = serial, self.shared.labels()
        return self._labels[1]

    def label(self, labels: Mapping[str, Any]) -> None:
        kept = without_credentials(training_labels(labels, self.say_once), self.say_once)
        self.writer.when_idle(self._add_labels, kept)  # or a signal's handler could have its labels overwritten

    def _add_labels(self, labels: Mapping[str, Any]) -> None:
        with self.shared.locked():
            self.shared.set_labels(json.dumps(json.loads(self.shared.labels() or "{}") | labels))

    def log_metrics(self, metrics: Mapping[str, Any], step: Any = None) -> None:
        """Journal some numbers at a global step, by default the current one. Any thread may call this."""
        self.notes.log_scalars(metrics, self.global_step() if step is None else checked_step(step))

    def set_config(self, config: Any) -> None:
        """Give this attempt a config, in place of any that it has."""
        self.notes.set_config(config)

    def note_origin(self) -> None:
        """Keep this process's command, commit and libraries. Those imported later are added as the run goes on."""
        self.notes.describe_process()

    def log(self, extras: Mapping[str, Any]) -> None:
        """Keep values for the next step: of a vector that has a copy for each of their items, or else of a single."""
        lengths = set(map(length_of, extras.values()))
        size, worker_sizes = lengths.pop() if len(lengths) == 1 else None, self.shared.worker_sizes()

        def split() -> Extras:
            return {name: extra_column(name, value, self.say_once) for name, value in extras.items()}

        def whole() -> Extras:
            return {name: [extra_or_marker(name, value, self.say_once)] for name, value in extras.items()}

        if size is not None and size in self._sizes:
            self.vector_extras[size] = self.vector_extras.get(size, {}) | split()
        elif size is not None and size in worker_sizes:
            self.shared.post_extras(size, {name: extra_items(column) for name, column in split().items()})
        elif None in self._sizes or not (self._sizes or worker_sizes):
            self.single_extras.post(whole(), split() if self.single_extras.has_vector(size) else {}, size)
        elif 1 in worker_sizes:
            self.shared.post_extras(1, {name: extra_items(column) for name, column in whole().items()})
        elif extras:
            raise _wrong_length(extras, {size for size in (*self._sizes, *worker_sizes) if size is not None})

    def add_group(self, group: "LiveGroup", adapter: object) -> weakref.finalize:  # type: ignore[type-arg]
        """Take an environment into the run, for as long as its `adapter` is in use."""
        self.notes.add_imports()
        self._groups.add(group)
        self._sizes[group.batch_size] += 1
        while self._dropped:  # the collector only lists them, as it may run while a lock is held
            self._dropped.pop().close()
        finalizer = weakref.finalize(adapter, self._dropped.append, group)
        finalizer.atexit = False
        return finalizer

    def remove_group(self, group: "LiveGroup") -> None:
        """Forget an environment."""
        self._groups.discard(group)
        self._sizes -= Counter([group.batch_size])
        self.leave_if_idle()

    def leave_if_idle(self) -> None:
        """Seal the part of a process that only joined the run, once it has no environment and can log nothing more."""
        if not (self.owner or self._groups or (self.notes.has_written and self.recording)):
            self.close()

    def close(self, error: BaseException | None = None) -> None:
        """End the run, or this process's part of it, and seal that. `error` is what stopped the user's loop."""
        try:
            while self.before_close and not self.inherited:
                self.before_close.pop()()
        finally:
            if self._leave():
                self._seal(error)

    def _seal(self, error: BaseException | None) -> None:
        try:
            self._close_groups()
            if not isinstance(error, StorageError):
                self.notes.add_imports()
        finally:
            self.notes.close()
            self.writer.close(error)
        if self.owner and not isinstance(error, StorageError):  # it would fail too, and hide the cause
            self.writer.when_idle(_compact, self.writer.folder)

    def drop(self) -> None:
        """End the run of a wrapper that was never closed. Sealing waits for exit: the collector may not take locks."""
        if self._leave():
            with suppress(StorageError):
                self._close_groups()
                self.writer.end()
            self.writer.abandon()
            atexit.register(_tidy, self.writer.folder)

    def _close_groups(self) -> None:
        if self.owner:
            self.shared.close()
        for group in sorted(self._groups, key=lambda group: group.order):
            group.close()
        self.writer.global_step = self.global_step()
        # A worker may have died between taking a number and writing it.
        if self.owner and self.has_every_episode and not self._cells[JOINED] and not self.writer.has_failed:
            self.writer.episodes = self._cells[EPISODES]

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None))

    def _leave(self) -> bool:
        """Return whether it falls to this call to end the run: once, and never in a forked child."""
        atexit.unregister(self._close_at_exit)
        was_open, self._open = self._open, False
        return was_open and not self.inherited


class LiveGroup:
    """A wrapped environment's part in its run: its copies' numbers, its recorder, and what is logged for its steps.

    It holds no reference to the environment, so one that the user drops is freed. `release` is a method of the adapter
    that takes its hooks out. A vector steps `batch_size` copies at a time, and a single environment has None.
    """

    def __init__(self, run: LiveRun, release: Callable[[], None], batch_size: int | None) -> None:
        self.run = run
        self.batch_size = batch_size
        self.split = run.split
        self.order = next(_first_resets)
        self.games: tuple[str, ...] = ()
        self.recorder: Recorder | None = None
        self.closed = False
        self.reserve_episodes, self.labels, self.global_step = run.reserve_episodes, run.labels, run.global_step
        self._release = weakref.WeakMethod(release)
        self._descriptions: Sequence[Environment] = ()
        self._first_copy: int | None = None
        self._worker_key: str | None = None
        self._worker_place: CopyPlace | None = None
        self._extras_serial = 0
        self._finalizer = run.add_group(self, release.__self__)  # type: ignore[attr-defined]

    @property
    def recording(self) -> bool:
        run = self.run  # this is asked at every step, so it does not call `run.recording`
        return not (self.closed or run.inherited or run.shared.cells[CLOSED])

    @property
    def is_described(self) -> bool:
        """Whether the log has the description of its copies."""
        return bool(self.games) and not self._descriptions

    def record_vector(self, first_copy: int, descriptions: Sequence[Environment]) -> Recorder:
        """Return a new recorder for a vector's copies, which are numbered from `first_copy`."""
        self._first_copy = first_copy
        return self._new_recorder(descriptions)

    def record_single(self, description: Environment, *, in_run_start: bool = False) -> Recorder:
        """Return the recorder of a single environment. Its description need not be written if it is `in_run_start`."""
        run, recorder = self.run, self._new_recorder([description])
        if in_run_start:
            self._descriptions = ()
        if run.owner:
            self._first_copy = run.reserve_copies(1)
        else:  # workers reset their copies at the same time, but were started in the copies' order
            worker = re.search(r"\d*$", multiprocessing.current_process().name)
            self._worker_key, order = f"{os.getpid()}-{self.order}", (int((worker and worker[0]) or 0), self.order)
            run.shared.add_worker_copy(self._worker_key, order)
        run.single_extras.add(self._log_last, run.global_step())
        return recorder

    def first_copy(self) -> int:
        first = self._place_in_worker().env_index if self._first_copy is None else self._first_copy
        events, index = [], first
        for _, same in itertools.groupby(self._descriptions, _EncodedOnce()):
            copies = list(same)
            events.append(
                EnvironmentAttached(self.run.id, index, len(copies), copies[0].encode(), copies[0].rom_sha256)
            )
            index += len(copies)
        if events:
            self.run.writer.append(*events)
        self._descriptions = ()
        return first

    def count_step(self) -> None:
        """Add a call of its `step` to the run's global step, as trainers count: one for each copy."""
        self.run.add_steps(self.batch_size or 1)

    def take_extras(self, *, is_step: bool = True) -> Extras:
        """Return what was logged for this step. A single environment also tells of its resets, which get nothing."""
        run = self.run
        if self.batch_size is not None:
            return run.vector_extras.pop(self.batch_size, {})
        extras = {} if run.single_extras.logged is None else run.single_extras.take(self._log_last, is_step=is_step)
        if self._worker_key is not None and (is_step or self._worker_place is not None):
            place, serial = self._place_in_worker(), run.shared.cells[EXTRAS_SERIAL]
            if serial != self._extras_serial:  # a reset drops those for the step that its vector spends on it
                self._extras_serial = serial
                extras = {**run.shared.take_extras(place), **extras}
        return extras

    def close(self) -> None:
        """End its open episodes as interrupted, and leave the environment as it was found."""
        if self.closed:
            return
        self.closed = True
        self._finalizer.detach()
        try:
            if (release := self._release()) is not None:
                release()
            self.run.single_extras.remove(self._log_last)
            if self.recorder is not None:
                self.recorder.close()
            if self._worker_key is not None:
                self.run.shared.remove_worker_copy(self._worker_key)
        finally:
            self.run.remove_group(self)

    def _new_recorder(self, descriptions: Sequence[Environment]) -> Recorder:
        self._descriptions, self.games = descriptions, tuple(description.game for description in descriptions)
        self.recorder = Recorder(self.run.writer, self.run.id, self, self.run.encoder)
        return self.recorder

    def _place_in_worker(self) -> CopyPlace:
        if self._worker_place is None:
            assert self._worker_key is not None
            self._worker_place = self.run.shared.place_worker_copy(self._worker_key)
        return self._worker_place

    def _log_last(self, extras: Mapping[str, ExtraColumn]) -> None:
        if self.recorder is not None:
            self.recorder.log_last(ONLY_COPY, extras)


class _EncodedOnce:
    """Gives a description's stored form, and encodes one that thousands of copies share only once."""

    _last: tuple[Environment, bytes] | None = None

    def __call__(self, description: Environment) -> bytes:
        if self._last is None or self._last[0] is not description:
            self._last = description, description.encode()
        return self._last[1]


def say_ended(run_id: str) -> None:
    """Tell the user, once in this process, that what is given to a run is no longer kept."""
    if run_id not in _said_ended:
        _said_ended.add(run_id)
        warn(f"Run {run_id} has ended, or is on another machine, so its environments record no more.")


def _wrong_length(extras: Mapping[str, Any], sizes: set[int]) -> InputError:
    lengths = {name: length_of(value) for name, value in extras.items()}
    name = next((name for name in extras if lengths[name] not in sizes), next(iter(extras)))
    found = "is one value" if lengths[name] is None else f"has {lengths[name]} items"
    copies = " or ".join(map(str, sorted(sizes)))
    return InputError(f"The extra {name} {found}, and needs one for each of the {copies} copies.")


def _has_recorder(folder: LogFolder) -> bool:
    """Return whether any process is recording the run. One that was killed has left its shared state behind."""
    with folder.lock_to_read():
        return folder.is_recording(folder.listing())


def _compact(folder: LogFolder) -> None:
    compact_log(folder, Compaction())


def _tidy(folder: LogFolder) -> None:
    with suppress(ObenchError):  # the store may be gone by now, and a journal reads as it is
        _compact(folder)


def _mark_inherited() -> None:
    for run in _runs:
        run.inherited = True


_held: weakref.WeakValueDictionary[str, LiveRun] = weakref.WeakValueDictionary()
_runs: weakref.WeakSet[LiveRun] = weakref.WeakSet()
_said_ended: set[str] = set()
os.register_at_fork(after_in_child=_mark_inherited)
