"""Verifying whole episodes, here or on workers. Nothing empty or skipped is a match."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import HERE, Execution, Progress
from observerbench.replay.simulators.base import MakeEnv, Work
from observerbench.replay.simulators.choice import simulator_of
from observerbench.replay.verdict import MATCH, Verdict, diverged, first_difference, verdict_of
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError, StorageError, UnreadableError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.checks import Verification

Job = tuple[int, Work]
"""An episode's place in the selection, with work on it or with what is already known."""


def verify_logs(
    episodes: Sequence[EpisodeLog],
    execution: Execution = HERE,
    *,
    steps: slice | None = None,
    make_env: MakeEnv | None = None,
) -> list[Verification]:
    """One result for each episode, in order. They do not depend on the workers."""
    total = frames = 0
    for episode in episodes:
        with suppress(UnreadableError):  # verifying it says why
            total, frames = total + len(episode), frames + (episode.totals.raw_frames or 0)
    with execution.pool(frames) as workers, execution.progress("Verifying", total) as progress:
        portable = workers.executor is not None
        jobs = (
            (place, work)
            for place, episode in enumerate(episodes)
            for work in _work(episode, steps, make_env, progress, portable=portable)
        )
        return [
            _conclude(episodes[place], next((found for _, found in results if found.outcome != "match"), MATCH), steps)
            for place, results in groupby(workers.map(_settle, jobs), itemgetter(0))
        ]


def step_range(episode: EpisodeLog, steps: slice | None) -> range:
    """The chosen steps that the episode has."""
    chosen = range(len(episode))[steps or slice(None)]
    if steps is not None and not chosen:
        raise InputError(f"Episode {episode.id} has {len(episode)} steps, and none of them is among the chosen ones.")
    return chosen


def _work(
    episode: EpisodeLog, steps: slice | None, make_env: MakeEnv | None, progress: Progress, *, portable: bool
) -> Iterator[Work]:
    try:
        episode.log.check(episode.id)
        episode.count_events()
        if not (chosen := step_range(episode, steps)):
            raise CannotVerifyError("The episode has no steps.")
        yield from simulator_of(episode, make_env).checks(chosen, progress, portable=portable)
        if steps is None:
            yield _check_end(episode)
    except (InputError, StorageError):
        raise
    except ObenchError as error:
        yield verdict_of(error)


def _settle(job: Job) -> tuple[int, Verdict]:
    place, work = job
    try:
        return place, work if isinstance(work, Verdict) else work()
    except StorageError:
        raise
    except ObenchError as error:
        return place, verdict_of(error)


def _check_end(episode: EpisodeLog) -> Verdict:
    """The end event must agree with the steps, or a shortened episode could pass for a whole one."""
    if (end := episode.end) is None:
        return MATCH
    found = first_difference("end", episode.totals._asdict(), episode.count_totals()._asdict())
    if found is None and end.reason in ("terminated", "truncated"):
        (last,) = episode.steps(end.steps - 1, end.steps, [end.reason])
        found = first_difference(f"end.{end.reason}", True, last[end.reason][0].as_py())
    return diverged(end.steps, "end", found) if found else MATCH


def _conclude(episode: EpisodeLog, verdict: Verdict, steps: slice | None) -> Verification:
    checked, finished = 0, False
    try:
        chosen, finished = step_range(episode, steps), episode.finished
        checked = len(chosen) if verdict.outcome == "match" else max(0, (verdict.step or 0) - chosen.start)
        notes = [verdict.detail, *_notes(episode, verdict, chosen)]
        verdict = replace(verdict, detail=" ".join(filter(None, notes)) or None)
    except ObenchError as error:
        verdict = verdict_of(error) if verdict.outcome == "match" else verdict
    field, recorded, replayed = verdict.difference or (None, None, None)
    where = verdict.step, verdict.channel, field, recorded, replayed
    return Verification(episode.id, now(), verdict.outcome, checked, finished, *where, verdict.detail)


def _notes(episode: EpisodeLog, verdict: Verdict, chosen: range) -> Iterator[str]:
    if verdict.outcome not in ("match", "diverged"):
        return
    if len(chosen) < len(episode):
        yield f"Only steps {chosen.start}:{chosen.stop} of {len(episode)} were chosen."
    if not episode.finished:
        yield f"The episode is unfinished ({episode.end_reason or 'still being recorded'})."
    yield from simulator_of(episode).version_notes()
