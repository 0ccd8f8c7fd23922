"""Carrying out an attempt at a run, in this process or on workers."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path

from observerbench.recorder.episodes import Annotate, Plan, Recorder
from observerbench.recorder.interrupts import Interrupts
from observerbench.recorder.log.compact import Compaction, compact_log
from observerbench.recorder.log.folder import LogFolder
from observerbench.recorder.log.store import LogStore
from observerbench.recorder.log.transfer import Parcel, adopt_segment, pack_segments
from observerbench.recorder.log.writer import LogWriter
from observerbench.recorder.policy import Policy
from observerbench.recorder.workers import SERIAL, Workers
from observerbench.recording.runs import Attempt
from observerbench.replay.history import History, reopen
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.runs import RunEnded, status_of

Progress = Callable[[int], None]
"""Told how many more steps are done."""

_JOBS_PER_WORKER = 8


@contextmanager
def claimed(store: LogStore, run_id: str, *, alone: bool = True) -> Iterator[LogFolder]:
    """Mark the run as being recorded, which only one attempt at a time can do."""
    folder = store.run_folder(run_id)
    hold = folder.hold_recording(alone=alone)
    try:
        yield folder
    finally:
        hold.release()


def execute(
    store: LogStore,
    attempt: Attempt,
    pool: AbstractContextManager[Workers] | None = None,
    progress: Progress = lambda steps: None,
    annotate: Annotate | None = None,
) -> None:
    """The caller has claimed the run. `pool` is left, and its workers stopped, before the run ends."""
    run_id = attempt.plan.run_id
    folder = store.run_folder(run_id)
    with Interrupts() as interrupts, LogWriter(folder) as writer:
        writer.append(attempt.opening)
        try:
            recorder = Recorder(attempt.plan, attempt.policy, writer, interrupts, progress, annotate)
            for episode in attempt.unfinished:
                recorder.resume(reopen(episode), History(episode))
            with pool or nullcontext(SERIAL) as workers:
                if workers.executor is None:
                    for index in attempt.indices:
                        recorder.record(index)
                else:
                    _distribute(store, attempt, workers, interrupts, progress)
        except BaseException as error:
            interrupts.allowed = False
            error.add_note(f"Every finished step is kept, in run {run_id}.")
            with suppress(StorageError):
                writer.append(RunEnded(run_id, attempt.number, now(), status_of(error)))
            raise
        writer.append(RunEnded(run_id, attempt.number, now(), "finished"))
    if attempt.number or workers.executor is not None:
        compact_log(store.root, folder, Compaction())


def check_portable(policy: Policy, *, pickled: bool) -> None:
    """Whether the policy may run in other processes. An executor has its own way to send it."""
    if getattr(policy, "local_only", False):
        raise InputError(
            f"The policy {policy.name} runs in one local process only, where no paid answer can be lost. "
            "Leave out the workers and the scheduler."
        )
    try:
        if pickled:
            pickle.dumps(policy)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"The policy cannot be sent to a worker: {error}. Define its class in a module.") from None


def _distribute(
    store: LogStore, attempt: Attempt, workers: Workers, interrupts: Interrupts, progress: Progress
) -> None:
    indices, folder = attempt.indices, store.run_folder(attempt.plan.run_id)
    size = max(1, len(indices) // (workers.count * _JOBS_PER_WORKER)) if workers.local else 1
    jobs = (indices[start : start + size] for start in range(0, len(indices), size))
    task = partial(_record_in_store, store.root) if workers.local else _record_elsewhere
    interrupts.allowed = True
    interrupts.deliver()
    for steps, parcels in workers.map(partial(task, attempt.plan, attempt.policy), jobs, ordered=False):
        for parcel in parcels:
            adopt_segment(folder, parcel)
        progress(steps)
    interrupts.allowed = False


def _record_in_store(root: Path, plan: Plan, policy: Policy, indices: Sequence[int]) -> tuple[int, list[Parcel]]:
    with claimed(LogStore(root), plan.run_id, alone=False) as folder:
        return _record(folder, plan, policy, indices), []


def _record_elsewhere(plan: Plan, policy: Policy, indices: Sequence[int]) -> tuple[int, list[Parcel]]:
    # A thread pool would otherwise share one policy, and its state, between episodes.
    with tempfile.TemporaryDirectory(prefix="obench-") as scratch:
        folder = LogFolder(Path(scratch))
        return _record(folder, plan, deepcopy(policy), indices), pack_segments(folder)


def _record(folder: LogFolder, plan: Plan, policy: Policy, indices: Sequence[int]) -> int:
    steps = 0

    def count(more: int) -> None:
        nonlocal steps
        steps += more

    with Interrupts() as interrupts, LogWriter(folder) as writer:
        recorder = Recorder(plan, policy, writer, interrupts, count)
        for index in indices:
            recorder.record(index)
    return steps
