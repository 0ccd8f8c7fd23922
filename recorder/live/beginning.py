"""Beginning a training run, or the next attempt of the run that has its name."""

import json
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from observerbench.recorder.live.run import LiveRun, RunHandle, hold
from observerbench.recorder.live.shared import SharedRunState, end_left_state
from observerbench.recorder.runs.attempts import AttemptStart, next_start
from observerbench.recorder.runs.reader import run_start
from observerbench.recorder.runs.scalars import checked_step
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.errors import InputError, StorageError, warn
from observerbench.schemas.events.base import now
from observerbench.schemas.events.episodes import Split
from observerbench.schemas.events.runs import RunExcerpted, RunResumed, RunStarted
from observerbench.storage import disk, locks
from observerbench.storage.compact import Compaction, seal_dead
from observerbench.storage.folder_log import pinned
from observerbench.storage.sources.source import Source

_RESUMING_LOCK = ".resuming.lock"


def begin_run(
    store: Source, started: RunStarted, split: Split, *, resume: bool = False, step: Any = None
) -> tuple[RunHandle, LiveRun]:
    """Begin a run that other processes may join, and that counts from the global step `step`.

    With `resume`, the store's run of the same name goes on instead, if there is one.
    """
    first_step = None if step is None else checked_step(step)
    if not resume:
        run = _begin_new(store, started, split)
    elif started.name is None:
        raise InputError("Only a run with a name can be resumed. Give one, as in name='ppo-seed1'.")
    else:
        # Of two jobs that start at once with one name, the second must find the run of the first.
        with disk.translated("write to", store.location), locks.exclusive(store.location / _RESUMING_LOCK):
            run_id = _run_to_resume(store, started.name)
            run = _begin_new(store, started, split) if run_id is None else _resume(store, run_id, started, split)
    if first_step is not None:
        with closed_on_failure(run):
            run.start_at(first_step)
    return RunHandle(run.id, store.location, platform.node(), split, run.attempt), hold(run)


@contextmanager
def closed_on_failure(run: LiveRun) -> Iterator[None]:
    """End a run if the rest of its beginning fails. Its caller never gets it, and it would look live until exit."""
    try:
        yield
    except BaseException as error:
        with suppress(StorageError):
            run.close(error)
        raise


def _begin_new(store: Source, started: RunStarted, split: Split) -> LiveRun:
    writer = RunWriter.start(store, started)
    with ExitStack() as on_failure:
        on_failure.callback(writer.abandon)
        shared = SharedRunState.create(writer.folder.path, AttemptStart())
        on_failure.pop_all()
    return LiveRun(started.run_id, writer, shared, split)


def _run_to_resume(store: Source, name: str) -> str | None:
    """Return the id of the run that has this name, or that has it as its id."""
    if name in store.run_ids():
        return name
    named = store.runs_by_name(lambda error: warn(f"A run's name cannot be read, so it is not resumed: {error}"))
    found = named.get(name, [])
    if len(found) > 1:
        raise InputError(
            f"{len(found)} runs have the name {name!r}: {', '.join(found[:5])}. "
            "To resume one, give its id as the name, or remove the others with: obench rm"
        )
    return found[0] if found else None


def _resume(store: Source, run_id: str, asked: RunStarted, split: Split) -> LiveRun:
    """Begin the next attempt of a run. `asked` is the start that a new run would have had."""
    writer = RunWriter(store.run_folder(run_id))  # this refuses a run that is being recorded
    with ExitStack() as on_failure:
        on_failure.callback(writer.abandon)
        with disk.translated("resume", writer.folder.path), pinned(writer.folder.root):
            seal_dead(writer.folder, Compaction())
            log = store.run(run_id)
            started = run_start(log)
            _check_resumable(started, is_excerpt=any(log.events(RunExcerpted)))
            start = next_start(log, end_left_state(writer.folder.path))
        writer.begin(RunResumed(run_id, start.attempt, now(), asked.software, start.episodes, start.global_step))
        shared = SharedRunState.create(writer.folder.path, start)
        on_failure.pop_all()
    run = LiveRun(run_id, writer, shared, split)
    run.has_every_episode = start.has_every_episode
    with closed_on_failure(run):
        _keep_changes(run, started, asked)
    return run


def _check_resumable(started: RunStarted, *, is_excerpt: bool) -> None:
    if started.name is None:
        raise InputError(f"Only a run that start_run began with a name can be resumed, and {started.run_id} has none.")
    if is_excerpt:
        raise InputError(
            f"This store has only some episodes of run {started.run_id}, so new ones could take the ids of the others. "
            "Resume it in the store that has them all, or choose another name."
        )


def _keep_changes(run: LiveRun, started: RunStarted, asked: RunStarted) -> None:
    """Keep the config and the labels of a later attempt, and name the arguments that only the first can set."""
    if asked.config is not None:
        run.notes.store_config(asked.config)
    before = json.loads(started.labels or "{}")
    if labels := {name: value for name, value in json.loads(asked.labels or "{}").items() if before.get(name) != value}:
        run.label(labels)
    for argument in ("policy", "ignore_info"):
        if (first := getattr(started, argument)) != getattr(asked, argument):
            run.say_once(f"Run {run.id} keeps the {argument} that it began with, which is {first!r}.")
