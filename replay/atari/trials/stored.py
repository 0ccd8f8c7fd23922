"""Verifying an episode's trials: run them again, and compare every column."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import asdict

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.trials.fork import MAX_HORIZON
from observerbench.replay.atari.trials.jobs import Trial, TrialJob, can_have_trials, run_job, trial_jobs, trial_of
from observerbench.replay.verdict import MATCH, Verdict, diverged, first_difference
from observerbench.schemas.events.counterfactuals import Branch
from observerbench.schemas.observation import ACTIONS


def trial_checks(episode: EpisodeLog, steps: range) -> Iterator[Callable[[], Verdict]]:
    """Yield picklable calls that each re-run some of the trials rooted in these steps."""
    stored = stored_trials(episode, None if len(steps) == len(episode) else steps)
    for job in trial_jobs(episode, stored):
        yield partial(_check, job, [branch for trial in job.trials for branch in stored[trial]])


def stored_trials(episode: EpisodeLog, steps: range | None = None) -> dict[Trial, list[Branch]]:
    """Return each trial's rows by action, with the trials in order. One that is not whole is damage."""
    found: defaultdict[Trial, list[Branch]] = defaultdict(list)
    for branch in episode.log.events(Branch, episode.id, steps):
        found[trial_of(branch)].append(branch)
    for (step, horizon, sample), branches in found.items():
        branches.sort(key=lambda branch: branch.action)
        if not (can_have_trials(episode) and 0 <= step < len(episode) and 0 < horizon <= MAX_HORIZON and sample >= 0):
            raise episode.damage(f"it can have no branch at step {step} with horizon {horizon} and sample {sample}")
        if [branch.action for branch in branches] != list(range(len(ACTIONS))):
            raise episode.damage(f"a branch of sample {sample} at step {step} is missing or repeated")
    return dict(sorted(found.items()))


def _check(job: TrialJob, stored: list[Branch]) -> Verdict:
    for recorded, replayed in zip(stored, run_job(job), strict=True):
        if recorded != replayed:
            name = f"branch(action {replayed.action}, sample {replayed.sample})"
            if found := first_difference(name, asdict(recorded), asdict(replayed)):
                return diverged(replayed.step, "branches", found)
    return MATCH
