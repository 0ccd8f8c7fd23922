"""Branching against bare `act` calls for the frames of its branches. Seeking and sealing count against it."""

import tempfile

from benchmarks.harness import Bare, Tick, cost_ratio, median_of
from observerbench import record
from observerbench.branching.outcomes import BranchSettings, branch_logs
from observerbench.episode import log_of, store_of
from observerbench.recorder.workers import SERIAL


def branching_ratio(bare: Bare, steps: int, settings: BranchSettings) -> float:
    with tempfile.TemporaryDirectory() as store:
        (episode,) = record("atari_pong", seed=0, max_steps=steps, store=store).episodes

        def work(tick: Tick) -> None:
            chosen = [(store_of(episode), log_of(episode))]
            branch_logs(chosen, settings, SERIAL, lambda rows: tick(sum(row.raw_frames for row in rows)))

        return cost_ratio(work, bare)


def measure(steps: int = 2000, rounds: int = 3) -> list[tuple[str, str]]:
    bare = Bare()
    branching_ratio(bare, 30, BranchSettings())  # imports, and loading the ROM
    ratio = median_of(rounds, lambda: branching_ratio(bare, steps, BranchSettings()))
    return [("`obench branch` at its defaults, over bare `act` for its branches' frames", f"{ratio:.2f}×")]


if __name__ == "__main__":
    for label, figure in measure():
        print(f"{label}: {figure}")
