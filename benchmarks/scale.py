"""Reads and bulk jobs on many short episodes and many runs, and the longest step of a recording."""

import contextlib
import io
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks.harness import in_new_process, peak_megabytes
from observerbench import RecordEpisodes, compact_store, open_store
from observerbench.cli.main import program
from observerbench.storage.row_groups import RECENT_GROUPS

Rows = Iterator[tuple[str, str]]
JOBS = ("Export", "Import", "Flat Parquet", "Verifying")


class Wide(gymnasium.Env[Any, Any]):
    """Observations of 100,000 floats that do not compress."""

    observation_space = gymnasium.spaces.Box(0, 1, (100_000,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.np_random.random(100_000, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.np_random.random(100_000, np.float32), 0.0, False, False, {}


def play(env: gymnasium.Env[Any, Any], episodes: int) -> None:
    with env:
        env.action_space.seed(0)
        for episode in range(episodes):
            env.reset(seed=None if episode else 0)
            while not any(env.step(env.action_space.sample())[2:4]):
                pass


def record_cartpole(store: Path, episodes: int, limit: int | None = None) -> None:
    play(RecordEpisodes(gymnasium.make("CartPole-v1", max_episode_steps=limit), store), episodes)


def obench(*arguments: object) -> float:
    """Run a command quietly, and give this process's peak megabytes."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
        if program(list(map(str, arguments)), standalone_mode=False):
            raise RuntimeError(f"obench {arguments} failed: {said.getvalue()}")
    return peak_megabytes()


def seconds(work: Callable[[], object]) -> float:
    RECENT_GROUPS.clear()
    start = time.process_time()
    work()
    return time.process_time() - start


def ratio(work: Callable[[], object], baseline: Callable[[], object], rounds: int = 5) -> str:
    """The median of interleaved pairs, after one that pays for the imports."""
    pairs = [(seconds(work), seconds(baseline)) for _ in range(rounds + 1)][1:]
    return f"{statistics.median(one / other for one, other in pairs):.2f}×"


def commands(store: Path, out: Path) -> dict[str, list[object]]:
    """In an order in which each finds what it needs."""
    place = ["--all", "--workers", 1, "--store", store]
    lines: list[list[object]] = [
        ["export", "--out", out / "archive", *place],
        ["import", out / "archive", "--store", out / "imported"],
        ["export", "--format", "parquet", "--out", out / "flat.parquet", *place],
        ["replay", "--verify", *place],
    ]
    return dict(zip(JOBS, lines, strict=True))


def bulk_jobs(folder: Path, episodes: int, rounds: int) -> Rows:
    record_cartpole(store := folder / "store", episodes)
    ratios: dict[str, list[float]] = {job: [] for job in JOBS}
    for turn in range(rounds):
        bare = seconds(lambda: play(gymnasium.make("CartPole-v1"), episodes))
        for job, command in commands(store, folder / str(turn)).items():
            ratios[job].append(seconds(partial(obench, *command)) / bare)
    for job, found in ratios.items():
        yield f"{job} of {episodes:,} CartPole episodes, over the bare loop", f"{statistics.median(found):.2f}×"


def bulk_memory(folder: Path, episodes: int) -> Rows:
    peaks = []
    for size in (episodes, 10 * episodes):
        record_cartpole(store := folder / f"store{size}", size)
        peaks.append([in_new_process(obench, *line) for line in commands(store, folder / str(size)).values()])
    for job, few, many in zip(JOBS, *peaks, strict=True):
        yield f"{job}: peak memory at {episodes:,} episodes and at {10 * episodes:,}", _growth(few, many)


def read_episode(store: Path, episode_id: str) -> float:
    open_store(store).episode(episode_id).arrays()
    return peak_megabytes()


def one_episode(folder: Path, episodes: int) -> Rows:
    reads = []
    for size in (episodes, episodes // 100):
        record_cartpole(store := folder / str(size), size, limit=10)
        reads.append(partial(read_episode, store, f"{next((store / 'runs').iterdir()).name}-{size // 2:04d}"))
    sizes = f"in a run of {episodes:,} episodes over one of {episodes // 100:,}"
    yield f"Opening one episode and reading its arrays, {sizes}", ratio(*reads, rounds=9)
    yield "The same: peak memory", _growth(*map(in_new_process, reversed(reads)))


def many_runs(folder: Path, runs: int) -> Rows:
    many, few = folder / "many", folder / "few"
    for number in range(runs):
        record_cartpole(many, 2)
        if number + 1 == runs // 10:
            shutil.copytree(many, few)
    lists = [partial(obench, "ls", "--store", store) for store in (many, few)]
    yield f"`ls` on {runs:,} runs, over {runs // 10:,}", ratio(*lists, rounds=3)
    yield "The same: peak memory", _growth(*map(in_new_process, reversed(lists)))


def step_times(env: gymnasium.Env[Any, Any], steps: int) -> Iterator[float]:
    """By the wall clock, as sealing runs on another thread."""
    env.reset(seed=0)
    action = env.action_space.sample()
    for _ in range(steps):
        start = time.perf_counter()
        if any(env.step(action)[2:4]):
            env.reset()
        yield time.perf_counter() - start


def open_journals(folder: Path, writers: int, steps: int) -> Rows:
    live, sealed = folder / "live", folder / "sealed"
    with contextlib.ExitStack() as stack:
        for _ in range(writers):
            env = stack.enter_context(RecordEpisodes(gymnasium.make("CartPole-v1"), live))
            max(step_times(env, steps))
        while len(list(live.glob("runs/*/*.journal"))) > writers:  # the last full ones are being sealed
            time.sleep(0.05)
        compact_store(shutil.copytree(live, sealed))
        lists = [partial(obench, "ls", "--store", store) for store in (live, sealed)]
        label = f"`ls` beside {writers} live runs of {steps:,} steps, over the same sealed"
        yield label, f"{ratio(*lists, rounds=3)}, {in_new_process(lists[0]):.0f} MB"


def longest_steps(folder: Path, steps: int) -> Rows:
    cases = ("Pendulum", gymnasium.make("Pendulum-v1"), steps), ("100,000 floats", Wide(), steps // 400)
    for name, bare, length in cases:
        with RecordEpisodes(bare, folder) as env:
            yield f"The longest step of {length:,}, {name}", f"{max(step_times(env, length)):.3f} s"


def measure(
    long_run: int = 100_000, episodes: int = 6_500, runs: int = 1_000, live_steps: int = 150_000, steps: int = 400_000
) -> list[tuple[str, str]]:
    parts: list[Callable[[Path], Rows]] = [
        partial(one_episode, episodes=long_run),
        partial(bulk_jobs, episodes=episodes, rounds=3),
        partial(bulk_memory, episodes=episodes // 2),
        partial(many_runs, runs=runs),
        partial(open_journals, writers=16, steps=live_steps),
        partial(longest_steps, steps=steps),
    ]
    rows: list[tuple[str, str]] = []
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            rows += part(Path(folder))
    return rows


def _growth(few: float, many: float) -> str:
    return f"{few:.0f} and {many:.0f} MB ({many / few - 1:+.0%})"
