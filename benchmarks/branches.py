"""Branching at its defaults against bare `act` calls, with reading the log and sealing included."""

import statistics
import tempfile
from itertools import islice

from benchmarks.harness import Bare, Tick, cost_ratio
from benchmarks.loops import ticking
from observerbench import record
from observerbench.effects.branches import BranchSettings, branch_logs, missing_trials
from observerbench.inspection.episode import log_of, store_of
from observerbench.replay.atari.trials.jobs import run_job, trial_jobs


def branching_ratios(bare: Bare, steps: int) -> tuple[float, float]:
    """Over all the frames that it runs, and over those of the branches without the way to their roots."""
    with tempfile.TemporaryDirectory() as store:
        (episode,) = record("atari_pong", seed=0, max_steps=steps, store=store).episodes
        log, settings = log_of(episode), BranchSettings()
        sought = sum(int(job.inputs.rows[:, 1].sum()) for job in trial_jobs(log, missing_trials(log, settings)))

        # The same branches, run once beforehand, say how many frames each will take.
        frames = [
            branch.raw_frames for job in trial_jobs(log, missing_trials(log, settings)) for branch in run_job(job)
        ]

        def work(tick: Tick) -> None:
            left = iter(frames)
            branch_logs([(store_of(episode), log)], settings, ticking(lambda rows: tick(sum(islice(left, rows)))))
            tick(sought)

        ratio = cost_ratio(work, bare)
    return ratio, ratio * (1 + sought / sum(frames))


def measure(steps: int = 2000, rounds: int = 3) -> list[tuple[str, str]]:
    bare = Bare()
    branching_ratios(bare, 30)  # imports, and loading the ROM
    run, kept = map(statistics.median, zip(*(branching_ratios(bare, steps) for _ in range(rounds)), strict=True))
    return [
        ("`branch`, over bare `act` for the frames that it runs", f"{run:.2f}×"),
        ("`branch`, counting only the branches' own frames", f"{kept:.2f}×"),
    ]
