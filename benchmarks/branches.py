"""Branching at its defaults against bare `act` calls, with reading the log and sealing included."""

import statistics
import tempfile

from benchmarks.harness import Bare, Tick, cost_ratio
from observerbench import record
from observerbench.branching.outcomes import BranchSettings, branch_logs, missing_trials
from observerbench.episode import log_of, store_of
from observerbench.recorder.workers import SERIAL
from observerbench.replay.branch.jobs import branch_jobs


def branching_ratios(bare: Bare, steps: int) -> tuple[float, float]:
    """Over all the frames that it runs, and over those of the branches without the way to their roots."""
    with tempfile.TemporaryDirectory() as store:
        (episode,) = record("atari_pong", seed=0, max_steps=steps, store=store).episodes
        log, settings, branched = log_of(episode), BranchSettings(), []
        sought = sum(int(job.script.inputs[:, 1].sum()) for job in branch_jobs(log, missing_trials(log, settings)))

        def work(tick: Tick) -> None:
            def told(frames: int) -> None:
                branched.append(frames)
                tick(frames)

            branch_logs(
                [(store_of(episode), log)], settings, SERIAL, lambda rows: told(sum(r.raw_frames for r in rows))
            )
            tick(sought)

        ratio = cost_ratio(work, bare)
    return ratio, ratio * (1 + sought / sum(branched))


def measure(steps: int = 2000, rounds: int = 3) -> list[tuple[str, str]]:
    bare = Bare()
    branching_ratios(bare, 30)  # imports, and loading the ROM
    run, kept = map(statistics.median, zip(*(branching_ratios(bare, steps) for _ in range(rounds)), strict=True))
    return [
        ("`branch`, over bare `act` for the frames that it runs", f"{run:.2f}×"),
        ("`branch`, counting only the branches' own frames", f"{kept:.2f}×"),
    ]
