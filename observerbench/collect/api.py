"""`record` and `resume`."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from observerbench.collect.attempts import Attempt, first_attempt, has_work, next_attempt, reopened
from observerbench.collect.execute import Pool, execute, pool_for
from observerbench.collect.settings import RecordSettings, record_settings
from observerbench.inspection.episode import Run, Store
from observerbench.inspection.selection import find_run
from observerbench.recorder.games.extractor import Extractor
from observerbench.recorder.jobs.execution import Execution
from observerbench.recorder.policy import Policy
from observerbench.recorder.runs.writer import RunWriter, resumable
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source, StorePath


def record(
    task: str | None = None,
    *,
    policy: Policy | str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    seeds: Sequence[int] | None = None,
    max_steps: int | None = None,
    hold: int | None = None,
    sticky: float | None = None,
    noop_max: int | None = None,
    observation: Extractor | str | None = None,
    frame_stack: int | None = None,
    deadband: float | None = None,
    game: str | None = None,
    mode: int | None = None,
    difficulty: int | None = None,
    from_snapshot: str | os.PathLike[str] | None = None,
    model: str | None = None,
    max_requests: int | None = None,
    input_price: float | None = None,
    output_price: float | None = None,
    labels: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
    store: StorePath | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Run:
    """Record episodes of an Atari game, as `obench record` does.

    Args:
        task: `atari_pong`, `atari_freeway`, or `atari` with a `game`.
        policy: A bundled policy's name, or your own `Policy`.
        episodes: How many. Episode i has the seed `seed + i`.
        seeds: One episode for each, in place of `seed` and `episodes`.
        observation: What the policy sees: `ram`, `rgb`, `gray84`, `objects`, `vision`, or an `Extractor`'s objects.
        frame_stack: Show it this many observations at once, oldest first.
        labels: Names with text, numbers or truth values, for the run's `labels`.
        config: A YAML file of settings. The other arguments override it, and are the flags of `obench record`.
        store: By default `OBENCH_STORE`, else `data/store`.
        workers: Processes to record in, or the width of `executor`.

    Returns:
        The finished run.

    Raises:
        InputError: A setting, or an answer of the policy, is not valid.
        StorageError: The disk refused a write. Every finished step is kept, and `resume` goes on.

    Example:
        >>> len(record("atari", game="breakout", episodes=2, max_steps=10).episodes)
        2
    """
    named, own = (policy, None) if isinstance(policy, str) else (None, policy)
    shown, extractor = (observation, None) if isinstance(observation, str) else (None, observation)
    settings = record_settings(
        config,
        task=task,
        policy=named,
        episodes=episodes,
        seed=seed,
        max_steps=max_steps,
        hold=hold,
        sticky=sticky,
        noop_max=noop_max,
        seeds=seeds,
        observation=shown,
        frame_stack=frame_stack,
        input_price=input_price,
        output_price=output_price,
        deadband=deadband,
        game=game,
        mode=mode,
        difficulty=difficulty,
        from_snapshot=from_snapshot,
        model=model,
        max_requests=max_requests,
        store=store,
        workers=workers,
    )
    return record_run(settings, own, Execution(settings.workers, executor), extractor=extractor, labels=labels)


def resume(
    run_id: str,
    *,
    policy: Policy | None = None,
    observation: Extractor | None = None,
    max_requests: int | None = None,
    store: StorePath | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Run:
    """Finish a stopped run from its last recorded step.

    Args:
        run_id: The run's id, or the start of it.
        policy: The same policy again, with the same `config`, if the run was recorded with your own.
        observation: The same extractor again, if the run was recorded with one.
        max_requests: A new cap on the requests of a Jev policy.

    Returns:
        The finished run. One that was finished already is left as it is.

    Raises:
        InputError: The run is still being recorded, or was recorded with another policy.
        DamagedError: A file of the run is altered or missing.

    Example:
        >>> run = record("atari", game="breakout", max_steps=10)
        >>> len(resume(run.run_id).episodes[0])
        10
    """
    return resume_run(
        open_source(store), run_id, policy, max_requests, Execution(workers, executor), extractor=observation
    )


def record_run(
    settings: RecordSettings,
    policy: Policy | None,
    execution: Execution,
    *,
    extractor: Extractor | None = None,
    labels: Mapping[str, Any] | None = None,
) -> Run:
    """Record a new run with these settings. A `policy` or an `extractor` of the user's own replaces the bundled one."""
    attempt = first_attempt(settings, policy, extractor=extractor, labels=labels)
    pool = pool_for(attempt, execution)
    store = open_source(settings.store, create=True)
    return _finish(store, RunWriter(store.run_folder(attempt.plan.run_id)), attempt, pool, execution)


def resume_run(
    store: Source,
    prefix: str,
    policy: Policy | None,
    max_requests: int | None,
    execution: Execution,
    *,
    extractor: Extractor | None = None,
) -> Run:
    """Finish the stopped run whose id begins with `prefix`."""
    run_id = find_run(store, prefix)
    with reopened(store, run_id) as (run, log):
        attempt = next_attempt(log, policy, max_requests, extractor=extractor)
        if has_work(attempt, log):
            _finish(store, run, attempt, pool_for(attempt, execution), execution)
    return Run(run_id, Store(store))


def _finish(store: Source, run: RunWriter, attempt: Attempt, pool: Pool, execution: Execution) -> Run:
    with resumable(run, "record"), execution.progress("Recording", attempt.steps) as progress:
        execute(run, attempt, pool, progress)
    return Run(attempt.plan.run_id, Store(store))
