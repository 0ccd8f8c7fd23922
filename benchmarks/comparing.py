"""`compare` on a suite of tasks, against `ls`, and `diff` of two long runs, against a plain scan of their Parquet.

python -m benchmarks.comparing [GAMES [STEPS]]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pyarrow.parquet as pq
from gymnasium.envs.registration import EnvSpec

from benchmarks.harness import in_new_process, peak_megabytes
from observerbench import Run, diff_runs, open_store, start_run

GAMES, SEEDS, ARMS = 57, 10, ("dqn", "ppo", "sac")
EPISODES = 200
STEPS = 5_000_000
_COPIES = 8
_ROUNDS = 3
_SCALARS = [f"train/loss{number}" for number in range(10)]


class Bandit(gymnasium.Env[int, int]):
    """Episodes of one step, whose reward is the action and some noise."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(len(ARMS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        return 0, action + self.np_random.normal(0, 10), True, False, {}


def measure(games: int = GAMES, steps: int = STEPS) -> Iterator[tuple[str, str]]:
    for episodes in (EPISODES, 10 * EPISODES):
        with tempfile.TemporaryDirectory() as folder:
            record_suite(Path(folder), games, episodes)
            case = f"{games} games × {SEEDS} seeds × {len(ARMS)} arms, with {episodes:,} episodes in each run"
            yield f"`compare --normalize` of {case}, against `ls`", time_compare(Path(folder))
    for copies, length in ((16, steps), (256, steps), (256, 10 * steps)):
        with tempfile.TemporaryDirectory() as folder:
            record_twins(Path(folder), copies, length)
            for other, kind in (("same", "equal runs"), ("late", "runs that part near the end")):
                case = f"two {kind}, of {length:,} steps in {copies} copies"
                yield f"`diff_runs` of {case}, against a Parquet scan", time_diff(Path(folder), other)
    for count in (steps // 5, 2 * steps):
        with tempfile.TemporaryDirectory() as folder:
            record_scalars(Path(folder), count)
            seconds, peak = in_new_process(_diff, Path(folder), "late")
            yield f"`diff_runs` of two runs with {count:,} scalars", f"{seconds:.2f} s, at a peak of {peak:,.0f} MB"


def record_suite(folder: Path, games: int, episodes: int) -> None:
    """Record a run for each game, seed and arm, and write the table that normalises their scores."""
    names = [f"Game{number}-v0" for number in range(games)]
    (folder / "ranges.csv").write_text("game,low,high\n" + "".join(f"{name},-1,2\n" for name in names))
    for (action, arm), (number, name), seed in product(enumerate(ARMS), enumerate(names), range(SEEDS)):
        config = {"algo": arm, "env_id": name, "seed": seed, "learning_rate": 3e-4}
        with start_run(name=f"{arm}-{name}-{seed}", config=config, store=folder / "store") as run:
            make = partial(gymnasium.make, EnvSpec(name, f"{__name__}:Bandit", disable_env_checker=True))
            envs = run.wrap(gymnasium.vector.SyncVectorEnv([make] * _COPIES, autoreset_mode="SameStep"))
            envs.reset(seed=_COPIES * (SEEDS * (games * action + number) + seed))
            for _ in range(episodes // _COPIES):
                envs.step(np.full(_COPIES, action))


def time_compare(folder: Path) -> str:
    """Time both commands whole, each in a process of its own."""

    def seconds(*words: str) -> float:
        start = time.perf_counter()
        command = [sys.executable, "-m", "observerbench", *words, "--store", str(folder / "store")]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start

    return _ratio(
        partial(seconds, "compare", "--all", "--normalize", str(folder / "ranges.csv")), lambda: seconds("ls")
    )


def record_twins(folder: Path, copies: int, steps: int) -> None:
    """Record the same random play of CartPole in three stores, of which `late` has other actions in its last hundredth.

    The episodes are short, which is the most work for a diff.
    """
    for name in ("first", "same", "late"):
        with start_run(name="run", store=folder / name) as run:
            envs, chance = run.wrap(gymnasium.make_vec("CartPole-v1", copies)), np.random.default_rng(0)
            envs.reset(seed=0)
            for step in range(0, steps, copies):
                envs.step(chance.integers(2, size=copies) ^ (name == "late" and step >= 0.99 * steps))


def record_scalars(folder: Path, count: int) -> None:
    """Record two runs that part in their one step, so that a diff then compares all of their scalars."""
    for action, name in enumerate(("first", "late")):
        with start_run(name="run", store=folder / name) as run:
            env, chance = run.wrap(gymnasium.make("CartPole-v1")), np.random.default_rng(0)
            env.reset(seed=0)
            env.step(action)
            for step in range(count // len(_SCALARS)):
                run.log_metrics(dict(zip(_SCALARS, chance.random(len(_SCALARS)).tolist(), strict=True)), step)


def time_diff(folder: Path, other: str) -> str:
    """Time both in CPU seconds, each in a new process, so that nothing is cached and threads give no advantage."""
    peaks = []

    def diffing() -> float:
        seconds, peak = in_new_process(_diff, folder, other)
        peaks.append(peak)
        return seconds

    return f"{_ratio(diffing, partial(in_new_process, _scan, folder, other))}, at a peak of {max(peaks):,.0f} MB"


def _diff(folder: Path, other: str) -> tuple[float, float]:
    start = time.process_time()
    runs = [Run(store.episode("run-0").run_id, store) for store in map(open_store, (folder / "first", folder / other))]
    if ((found := diff_runs(*runs)) is None) != (other == "same"):
        raise RuntimeError(f"The diff with {other} gave {found}.")
    return time.process_time() - start, peak_megabytes()


def _scan(folder: Path, other: str) -> float:
    start = time.process_time()
    for path in (path for name in ("first", other) for path in folder.glob(f"{name}/runs/*/*/*.parquet")):
        pq.ParquetFile(path).read(use_threads=False)
    return time.process_time() - start


def _ratio(work: Callable[[], float], baseline: Callable[[], float]) -> str:
    rounds = [(work(), baseline()) for _ in range(_ROUNDS)]
    own, base = map(statistics.median, zip(*rounds, strict=True))
    return f"{statistics.median(one / other for one, other in rounds):.2f}× ({own:.2f} s against {base:.2f} s)"


if __name__ == "__main__":
    for label, figure in measure(*map(int, sys.argv[1:])):
        print(f"| {label} | {figure} |", flush=True)
