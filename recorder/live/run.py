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
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from observerbench.recorder.live.notes import RunNotes
from observerbench.recorder.live.routing import ExtrasRouter
from observerbench.recorder.live.shared import (
    ATTEMPT,
    CLOSED,
    COPIES,
    ENV_GROUPS,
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
from observerbench.recorder.recorder import Parent, Recorder
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.runs.labels import training_labels, without_credentials
from observerbench.recorder.runs.scalars import checked_step
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import ObenchError, StorageError, warn
from observerbench.schemas.events.episodes import Split
from observerbench.schemas.events.runs import EnvironmentAttached, SplitChanged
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

    Its environments have the `split` unless they are given another. Without one, an episode has that of its last seed.
    """

    def __init__(
        self, run_id: str, writer: RunWriter, shared: SharedRunState, split: Split | None, *, owner: bool = True
    ) -> None:
        self.id = run_id
        self.writer = writer
        self.shared = shared
        self.split = split
        self.owner = owner
        self.has_owners_cell = owner
        """Whether this process alone counts in the owner's cell of steps. An owner that never steps may give it up."""
        self.attempt = shared.cells[ATTEMPT]
        self.has_every_episode = True
        """False if an earlier attempt left a number without an episode."""
        self.parent: Parent | None = None
        """Set in a run of branches, before it has an environment. Their episodes have no global step."""
        self.encoder = ValueEncoder()
        self.say_once = partial(_say_once, self.encoder)  # a method would keep the run, and its open file, in a cycle
        self.notes = RunNotes(writer, run_id, self.attempt, self.say_once)
        self.before_close: list[Callable[[], None]] = []
        """What to call while the run can still be written to, such as to stop a library's hooks."""
        self.inherited = False  # by a forked child, which must leave it alone
        self.router = ExtrasRouter(shared, self.say_once)
        self.groups: set[LiveGroup] = set()
        """The environments that this process is recording."""
        self._open = True
        self._cells = shared.cells
        self._counting = threading.RLock()
        self._labels: tuple[int, str | None] = 0, None
        self._dropped: list[LiveGroup] = []
        _runs.add(self)
        atexit.register(self._close_at_exit)
        if multiprocessing.parent_process() is not None:  # such a process runs no `atexit`
            Finalize(None, self._close_at_exit, exitpriority=0)

    @property
    def recording(self) -> bool:
        return self._open and not self.inherited and not self._cells[CLOSED]

    def global_step(self) -> int:
        return self._cells[OWNER_STEPS] + self._cells[WORKER_STEPS]

    def episode_count(self) -> int:
        """Return how many episode numbers the run has given out."""
        return self._cells[EPISODES]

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

    def start_at(self, step: Any) -> None:
        """Count on from a global step, and supersede what earlier attempts did after it. Call it before training."""
        self.notes.set_first_step(first := checked_step(step))
        self.add_steps(first - self.global_step())

    def correct_count(self, first_step: int, step: int, first_episode: int) -> None:
        """Learn, after training has begun, that the attempt counts from `first_step` and is now at `step`.

        Its episodes are those from the number `first_episode` on.
        """
        shift = step - self.global_step()
        self.notes.correct_steps(range(first_episode, self.episode_count()), shift, first_step)
        self.add_steps(shift)

    def add_steps(self, count: int) -> None:
        """Add to the global step."""
        self.shared.add(WORKER_STEPS, count)

    def log(self, extras: Mapping[str, Any]) -> None:
        """Keep values for the next step of the environment that they fit."""
        self.router.log(extras)

    def add_group(self, group: "LiveGroup", adapter: object) -> weakref.finalize:  # type: ignore[type-arg]
        """Take an environment into the run, for as long as its `adapter` is in use."""
        self.notes.add_imports()
        self.groups.add(group)
        while self._dropped:  # the collector only lists them, as it may run while a lock is held
            self._dropped.pop().close()
        finalizer = weakref.finalize(adapter, self._dropped.append, group)
        finalizer.atexit = False
        return finalizer

    def remove_group(self, group: "LiveGroup") -> None:
        """Forget an environment."""
        self.groups.discard(group)
        self.leave_if_idle()

    def leave_if_idle(self) -> None:
        """Seal the part of a process that only joined the run, once it has no environment and can log nothing more."""
        if not (self.owner or self.groups or (self.notes.has_written and self.recording)):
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
        for group in sorted(self.groups, key=lambda group: group.order):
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

    `extras` wait for its next step. Its steps add to the run's global step only while it has the run's own split.
    """

    def __init__(self, run: LiveRun, release: Callable[[], None], batch_size: int | None) -> None:
        self.run = run
        self.batch_size = batch_size
        self.split = run.split
        self.extras: Extras = {}
        self.order = next(_first_resets)
        self.games: tuple[str, ...] = ()
        self.recorder: Recorder | None = None
        self.closed = False
        self.steps_taken = 0
        """How many steps its copies have taken in all, including those that the global step leaves out."""
        self.reserve_episodes, self.labels, self.parent = run.reserve_episodes, run.labels, run.parent
        self.global_step: Callable[[], int | None] = run.global_step if run.parent is None else lambda: None
        self._release = weakref.WeakMethod(release)
        self._descriptions: Sequence[Environment] = ()
        self._first_copy: int | None = None
        self._worker_key: str | None = None
        self._worker_place: CopyPlace | None = None
        self._extras_serial = 0
        self._router, self._cells = run.router, run.shared.cells
        self._env_group: int | None = None
        self._is_counted = True
        if batch_size is not None:
            self._env_group = run.shared.add(ENV_GROUPS, 1)
            self._router.add(self, run.global_step())
        self._finalizer = run.add_group(self, release.__self__)  # type: ignore[attr-defined]

    @property
    def recording(self) -> bool:
        # This is asked at every step, so it does not call `run.recording`.
        return not (self.closed or self.run.inherited or self._cells[CLOSED])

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
            self._first_copy, self._env_group = run.reserve_copies(1), run.shared.add(ENV_GROUPS, 1)
        else:  # workers reset their copies at the same time, but were started in the copies' order
            number = re.search(r"\d+$", multiprocessing.current_process().name)
            self._worker_key = f"{os.getpid()}-{self.order}"
            run.shared.add_worker_copy(self._worker_key, (int(number[0]) if number else 0, self.order))
        self._router.add(self, run.global_step())
        return recorder

    def first_copy(self) -> int:
        """Return the run's number for its first copy, and see that the log describes its copies."""
        if self._first_copy is None:
            self._first_copy, _, _, self._env_group = self._place_in_worker()
        events, index = [], self._first_copy
        for _, same in itertools.groupby(self._descriptions, _EncodedOnce()):
            one, *others = same
            fields = one.encode(), one.rom_sha256, self._env_group, self.split
            events.append(EnvironmentAttached(self.run.id, index, 1 + len(others), *fields))
            index += 1 + len(others)
        if events:
            self.run.writer.append(*events)
        self._descriptions = ()
        return self._first_copy

    def set_split(self, split: Split) -> None:
        """Give the episodes whose first step is still to come another split, as for an evaluation amid training."""
        run = self.run
        if split != self.split and self.is_described and self.recording:
            first_episode = run.episode_count()
            run.writer.append(SplitChanged(run.id, self.first_copy(), len(self.games), first_episode, split))
        self.split, self._is_counted = split, split == run.split

    def count_step(self, copies: int | None = None) -> None:
        """Add a call of its `step` to the run's global step, as trainers count: one for each copy, or for so many."""
        taken = (self.batch_size or 1) if copies is None else copies
        self.steps_taken += taken
        count = taken if self._is_counted else 0
        if self._worker_key is not None:
            self._take_from_parent()
        if self.recorder is not None:
            self.recorder.last_steps = None
        self._router.last_stepped = self
        if self.run.has_owners_cell:  # it needs no lock between processes
            self._cells[OWNER_STEPS] += count
        else:
            self.run.shared.add(WORKER_STEPS, count)

    def uncount_step(self) -> None:
        """Take back the count of a step that raised, as its trainer never counts that."""
        if self._is_counted:
            self.run.shared.add(OWNER_STEPS if self.run.has_owners_cell else WORKER_STEPS, -(self.batch_size or 1))

    def take_extras(self, *, is_step: bool = True) -> Extras:
        """Return what was logged for this step. A single environment also tells of its resets, which get nothing."""
        routed = self._router.take(self, is_step=is_step) if self._router.waiting else None
        if not is_step:
            return {}
        extras, self.extras = self.extras, {}
        return routed | extras if routed else extras

    def log_last(self, extras: Extras) -> None:
        """Attach values to the step that it has just taken. A copy that spent that on a reset gets none."""
        if self.recorder is not None:
            self.recorder.log_last(extras)

    def close(self) -> None:
        """End its open episodes as interrupted, and leave the environment as it was found."""
        if self.closed:
            return
        self.closed = True
        self._finalizer.detach()
        try:
            if (release := self._release()) is not None:
                release()
            self._router.remove(self)
            if self._worker_place is not None:
                self._take_from_parent()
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

    def _take_from_parent(self) -> None:
        """Take the values that the process which steps this worker has logged since the last call."""
        place, serial = self._place_in_worker(), self.run.shared.cells[EXTRAS_SERIAL]
        if serial != self._extras_serial:
            self._extras_serial = serial
            taken = self.run.shared.take_extras(place)
            self.log_last(dict(taken.last))
            self.extras = {**taken.next, **self.extras}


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


def _say_once(encoder: ValueEncoder, message: str) -> None:
    encoder.notice_once(message, message)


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
