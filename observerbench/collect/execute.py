"""Carrying out an attempt at a run, in this process or on workers."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from observerbench.collect.attempts import Attempt
from observerbench.recorder.atari.loop import ConsoleLoop, Plan, Scorer
from observerbench.recorder.jobs.execution import Execution, Progress
from observerbench.recorder.jobs.pool import Workers
from observerbench.recorder.policy import Policy
from observerbench.recorder.runs.interrupts import Interrupts
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.atari.history import StoredHistory
from observerbench.replay.atari.seek import console_at
from observerbench.replay.observations import LiveObservations, ObservationSpec, recorded_spec
from observerbench.schemas.errors import InputError
from observerbench.storage.compact import Compaction, compact_log
from observerbench.storage.folder import LogFolder
from observerbench.storage.transfer import SegmentFiles, pack_segments, receive_segment

Pool = AbstractContextManager[Workers]

_JOBS_PER_WORKER = 8


class _Agent(NamedTuple):
    """All that plays an episode. It is copied to a worker as one object, because a scorer may watch its policy."""

    policy: Policy
    spec: ObservationSpec | None
    scorer: Scorer | None

    def loop(self, plan: Plan, run: RunWriter, interrupts: Interrupts, progress: Progress) -> ConsoleLoop:
        observations = None if self.spec is None else LiveObservations(self.spec)
        return ConsoleLoop(
            plan,
            self.policy,
            run,
            interrupts=interrupts,
            progress=progress,
            observations=observations,
            scorer=self.scorer,
        )


def execute(run: RunWriter, attempt: Attempt, pool: Pool, progress: Progress) -> None:
    """Play the attempt, and close `run` after it. The workers of `pool` are stopped before the run ends."""
    with Interrupts() as interrupts, run:
        run.begin(attempt.opening)
        try:
            loop = _agent_of(attempt).loop(attempt.plan, run, interrupts, progress)
            for episode in attempt.unfinished:
                episode.log.check(episode.id)
                seen = partial(_seen_before, episode) if attempt.spec else None
                loop.resume(episode, console_at(episode, len(episode)), StoredHistory(episode, seen))
            with pool as workers:
                if workers.executor is None:
                    for index in attempt.indices:
                        loop.record(index)
                else:
                    _distribute(run.folder, attempt, workers, interrupts, progress)
            run.episodes = attempt.episodes
        except BaseException as error:
            interrupts.allowed = False
            error.add_note(f"Every finished step is kept, in run {attempt.plan.run_id}.")
            raise
    if attempt.number or workers.executor is not None:
        compact_log(run.folder, Compaction())


def pool_for(attempt: Attempt, execution: Execution) -> Pool:
    """Return the attempt's workers, once it is checked that its policy can be sent to them."""
    local_only = getattr(attempt.policy, "local_only", False)
    if execution.executor is not None or execution.scheduler is not None or (execution.workers or 1) > 1:
        if local_only:
            raise InputError(
                f"The policy {attempt.policy.name} runs in one local process only, where no paid answer can be lost. "
                "Leave out the workers and the scheduler."
            )
        if execution.executor is None and execution.scheduler is None:  # those have their own ways to send it
            _check_picklable(_agent_of(attempt))
    if len(attempt.indices) <= 1 or local_only or attempt.own_code:
        return execution.pool()  # no workers but those that were asked for
    return execution.pool(attempt.frames)


def _check_picklable(agent: _Agent) -> None:
    try:
        pickle.dumps(agent)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"The policy cannot be sent to a worker: {error}. Define its class in a module.") from None


def _agent_of(attempt: Attempt) -> _Agent:
    return _Agent(attempt.policy, attempt.spec, attempt.scorer)


def _seen_before(episode: EpisodeLog) -> Iterator[Any]:
    return recorded_spec(episode).recorded(episode)


def _distribute(
    folder: LogFolder, attempt: Attempt, workers: Workers, interrupts: Interrupts, progress: Progress
) -> None:
    indices = attempt.indices
    size = max(1, len(indices) // (workers.count * _JOBS_PER_WORKER)) if workers.local else 1
    jobs = (indices[start : start + size] for start in range(0, len(indices), size))
    task = partial(_record_in_store, folder) if workers.local else _record_elsewhere
    interrupts.allowed = True
    interrupts.deliver()
    for steps, segments in workers.map(partial(task, attempt.plan, _agent_of(attempt)), jobs, ordered=False):
        for files in segments:
            receive_segment(folder, files)
        progress(steps)
    interrupts.allowed = False


def _record_in_store(
    folder: LogFolder, plan: Plan, agent: _Agent, indices: Sequence[int]
) -> tuple[int, list[SegmentFiles]]:
    return _record(folder, plan, agent, indices), []


def _record_elsewhere(plan: Plan, agent: _Agent, indices: Sequence[int]) -> tuple[int, list[SegmentFiles]]:
    # A thread pool would otherwise share one policy, and its state, between episodes.
    with tempfile.TemporaryDirectory(prefix="obench-") as scratch:
        folder = LogFolder(Path(scratch), Path(scratch))
        return _record(folder, plan, deepcopy(agent), indices), pack_segments(folder)


def _record(folder: LogFolder, plan: Plan, agent: _Agent, indices: Sequence[int]) -> int:
    steps = 0

    def count(more: int) -> None:
        nonlocal steps
        steps += more

    with Interrupts() as interrupts, RunWriter(folder, alone=False) as run:
        loop = agent.loop(plan, run, interrupts, count)
        for index in indices:
            loop.record(index)
    return steps
