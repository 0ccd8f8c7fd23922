"""`record` and `resume`."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from observerbench.config.settings import load_settings
from observerbench.episode import Episode
from observerbench.recorder.log.compact import Compaction, seal_dead
from observerbench.recorder.log.store import LogStore, StorePath
from observerbench.recorder.policy import Policy
from observerbench.recorder.workers import Workers, open_workers
from observerbench.recording.execute import Progress, check_portable, claimed, execute
from observerbench.recording.runs import Attempt, first_attempt, next_attempt
from observerbench.recording.settings import RecordSettings
from observerbench.schemas.events.runs import RunEnded
from observerbench.selection import find_run
from observerbench.store import Store

Prepare = Callable[[Attempt], tuple[AbstractContextManager[Workers], Progress]]
"""Chooses the workers for an attempt, and who hears of its progress."""


@dataclass(frozen=True)
class Run:
    """A recorded run, and the store that it is in."""

    run_id: str
    store: Store

    @property
    def episodes(self) -> list[Episode]:
        return self.store.episodes(self.run_id)


def record(
    task: str | None = None,
    *,
    policy: Policy | str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
    hold: int | None = None,
    sticky: float | None = None,
    noop_max: int | None = None,
    observation: str | None = None,
    deadband: float | None = None,
    game: str | None = None,
    mode: int | None = None,
    difficulty: int | None = None,
    from_snapshot: str | os.PathLike[str] | None = None,
    model: str | None = None,
    max_requests: int | None = None,
    config: str | os.PathLike[str] | None = None,
    store: StorePath | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Run:
    """Record episodes of `atari_pong` or `atari`, with a bundled policy's name or your own policy.

    The settings are those of `obench record`, and override the YAML file `config`.
    Episode i has the seed `seed + i`.
    """
    given = {key: value for key, value in locals().items() if key in RecordSettings.__struct_fields__}
    named, own = (policy, None) if isinstance(policy, str) else (None, policy)
    settings = load_settings(RecordSettings, config, **given | {"policy": named})
    return start_run(settings, own, partial(_quietly, settings.workers, executor))


def resume(
    run_id: str,
    *,
    policy: Policy | None = None,
    max_requests: int | None = None,
    store: StorePath | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Run:
    """Finish a stopped run from its last recorded step. A run made with your own policy needs it again."""
    return resume_run(store, run_id, policy, max_requests, partial(_quietly, workers, executor))


def start_run(settings: RecordSettings, policy: Policy | None, prepare: Prepare) -> Run:
    attempt = first_attempt(settings, policy)
    pool, progress = prepare(attempt)
    store = LogStore(settings.store, create=True)
    with claimed(store, attempt.plan.run_id):
        execute(store, attempt, pool, progress)
    return Run(attempt.plan.run_id, Store(store))


def resume_run(
    path: StorePath | None, prefix: str, policy: Policy | None, max_requests: int | None, prepare: Prepare
) -> Run:
    store = LogStore(path)
    run_id = find_run(store, prefix)
    with claimed(store, run_id) as folder:
        seal_dead(folder, Compaction())
        attempt = next_attempt(log := store.run(run_id), policy, max_requests)
        finished = any(end.status == "finished" and end.attempt == attempt.number - 1 for end in log.events(RunEnded))
        if attempt.unfinished or attempt.indices or not finished:
            execute(store, attempt, *prepare(attempt))
    return Run(run_id, Store(store))


def _quietly(
    workers: int | None, executor: Executor | None, attempt: Attempt
) -> tuple[AbstractContextManager[Workers], Progress]:
    if executor is not None or workers not in (None, 1):
        check_portable(attempt.policy, pickled=executor is None)
    return open_workers(workers, executor), lambda steps: None
