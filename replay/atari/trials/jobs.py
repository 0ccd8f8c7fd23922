"""Cutting an episode's trials into jobs that can run anywhere, and running one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from observerbench.recorder.atari.starts import usable
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import RecordedInputs, read_inputs
from observerbench.replay.atari.trials.fork import Fork, fresh_draws
from observerbench.replay.episodes.kind import kind_of
from observerbench.schemas.events.counterfactuals import Branch, root_id_of
from observerbench.schemas.events.episodes import Checkpoint
from observerbench.schemas.observation import ACTIONS

_JOB_FRAMES = 10_000  # about a second


class Trial(NamedTuple):
    """All six actions at one root, under one sample of the sticky draws."""

    step: int
    horizon: int
    sample: int

    @property
    def frames(self) -> int:
        """The most raw frames that the trial can take."""
        return len(ACTIONS) * self.horizon


@dataclass(frozen=True, slots=True)
class TrialJob:
    """Some trials of one episode, and the `inputs` that reach the root of each."""

    inputs: RecordedInputs
    seed: int | None
    split: str
    trials: list[Trial]


def can_have_trials(episode: EpisodeLog) -> bool:
    """Return whether the episode has the object observations that the continuation rule needs."""
    return kind_of(episode).has_objects


def trial_of(branch: Branch) -> Trial:
    return Trial(branch.step, branch.horizon, branch.sample)


def trial_jobs(episode: EpisodeLog, trials: Iterable[Trial]) -> Iterator[TrialJob]:
    """Cut trials, which are in the order of their steps, into jobs."""

    def job(begin: Checkpoint | None, chosen: list[Trial]) -> TrialJob:
        return TrialJob(read_inputs(episode, chosen[-1].step, begin), episode.start.seed, episode.start.split, chosen)

    begin, frames = None, 0
    chosen: list[Trial] = []
    for step, here in groupby(trials, attrgetter("step")):
        checkpoint = episode.checkpoint_before(step)
        # Without a usable checkpoint every new job would replay the episode from its start.
        divisible = checkpoint is None or usable(checkpoint)
        for trial in here:
            if chosen and divisible and (frames >= _JOB_FRAMES or (checkpoint and checkpoint.step > chosen[-1].step)):
                yield job(begin, chosen)
                chosen = []
            if not chosen:
                begin, frames = checkpoint if divisible else None, 0
            chosen.append(trial)
            frames += trial.frames
    if chosen:
        yield job(begin, chosen)


def run_job(job: TrialJob) -> list[Branch]:
    """Return six rows for each trial. The way to each root is checked against the recorded digests."""
    console = job.inputs.console_at(job.trials[0].step)
    branches: list[Branch] = []
    for step, trials in groupby(job.trials, attrgetter("step")):
        for _ in job.inputs.play(console, step):
            pass
        fork = Fork(console)
        for trial in trials:
            branches += _run_trial(job, fork, trial)
        fork.rewind()
    return branches


def _run_trial(job: TrialJob, fork: Fork, trial: Trial) -> Iterator[Branch]:
    step, horizon, sample = trial
    episode_id = job.inputs.episode_id
    root_id = root_id_of(episode_id, step, horizon)
    sticky = fork.sticky_from(fresh_draws(job.seed, step, sample)) if sample else None
    for action in range(len(ACTIONS)):
        outcome, frames = fork.play(action, horizon, sticky)
        yield Branch(
            root_id=root_id,
            episode_id=episode_id,
            step=step,
            split=job.split,
            action=action,
            sample=sample,
            outcome=outcome,
            raw_frames=frames,
            censored=outcome is None,
            horizon=horizon,
            state_digest=fork.state_digest,
        )
