"""Reads and bulk jobs on many short episodes and many runs, and the longest step of a recording.

python -m benchmarks.scale [episode] [episodes] [bulk] [memory] [runs] [journals] [steps] [--size 0.1]
"""

import contextlib
import io
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import gymnasium
import numpy as np

from benchmarks.harness import in_new_process, peak_megabytes
from observerbench import RecordEpisodes, compact_store, open_store
from observerbench.cli.main import program
from observerbench.storage.journal import JournalReader
from observerbench.storage.row_groups import RECENT_GROUPS
from observerbench.storage.writer import JOURNAL_EVENTS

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
    """Return the median ratio of interleaved pairs, after one that pays for the imports."""
    pairs = [(seconds(work), seconds(baseline)) for _ in range(rounds + 1)][1:]
    return f"{statistics.median(one / other for one, other in pairs):.2f}×"


def commands(store: Path, out: Path) -> dict[str, list[object]]:
    """Return the commands in an order in which each finds what it needs."""
    place = ["--all", "--workers", 1, "--store", store]
    lines: list[list[object]] = [
        ["export", "--out", out / "archive", *place],
        ["import", out / "archive", "--store", out / "imported"],
        ["export", "--format", "parquet", "--out", out / "flat.parquet", *place],
        ["replay", "--verify", *place],
    ]
    return dict(zip(JOBS, lines, strict=True))


def bulk_jobs(folder: Path, episodes: int, rounds: int = 5) -> Rows:
    """Measure each bulk job against the bare loop, which is timed just before and just after it."""
    record_cartpole(store := folder / "store", episodes)
    ratios: dict[str, list[float]] = {job: [] for job in JOBS}
    bare = partial(seconds, lambda: play(gymnasium.make("CartPole-v1"), episodes))
    after = bare()
    for turn in range(rounds):
        for job, command in commands(store, folder / str(turn)).items():
            before, spent, after = after, seconds(partial(obench, *command)), bare()
            ratios[job].append(2 * spent / (before + after))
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


def read_episodes(store: Path, episodes: int, count: int = 15) -> float:
    """Open `count` episodes from all over the store's one run, each on its own, and return the peak megabytes."""
    run_id = next((store / "runs").iterdir()).name
    for number in np.linspace(0, episodes - 1, count, dtype=int):
        read_episode(store, f"{run_id}-{number:04d}")
    return peak_megabytes()


def several_episodes(folder: Path, episodes: int) -> Rows:
    reads = []
    for size in (episodes, episodes // 100):
        record_cartpole(store := folder / str(size), size, limit=3)
        reads.append(partial(read_episodes, store, size))
    sizes = f"of {episodes:,} three-step ones, over the same of {episodes // 100:,}"
    yield f"Opening 15 different episodes {sizes}", ratio(*reads, rounds=9)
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
    """Time each step by the wall clock, as sealing runs on another thread."""
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        action, start = env.action_space.sample(), time.perf_counter()
        if any(env.step(action)[2:4]):
            env.reset()
        yield time.perf_counter() - start


def _nearly_full(run: Path) -> bool:
    with (path := max(run.glob("*.journal"))).open("rb") as file:
        return sum(len(events) for records, _ in JournalReader(file, path) for events in records) > 0.9 * JOURNAL_EVENTS


def open_journals(folder: Path, steps: int, writers: int = 16) -> Rows:
    """Measure `ls` beside live runs. Each goes on until its journal is nearly full, which is the worst case."""
    live, sealed = folder / "live", folder / "sealed"
    with contextlib.ExitStack() as stack:
        for _ in range(writers):
            env = stack.enter_context(RecordEpisodes(gymnasium.make("CartPole-v1"), live))
            for step, _ in enumerate(step_times(env, steps + 2 * JOURNAL_EVENTS)):
                if step >= steps and step % 1000 == 0 and _nearly_full(live / "runs" / env.run_id):
                    break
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


PARTS: dict[str, tuple[Callable[[Path, int], Rows], int]] = {
    "episode": (one_episode, 100_000),
    "episodes": (several_episodes, 100_000),
    "bulk": (bulk_jobs, 6_500),
    "memory": (bulk_memory, 3_250),
    "runs": (many_runs, 1_000),
    "journals": (open_journals, 150_000),
    "steps": (longest_steps, 400_000),
}


def measure(parts: Iterable[str] = PARTS, size: float = 1.0) -> Rows:
    for part, usual in map(PARTS.__getitem__, parts):
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder), round(usual * size))


def _growth(few: float, many: float) -> str:
    return f"{few:.0f} and {many:.0f} MB ({many / few - 1:+.0%})"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--size", default=1.0, help="This share of the usual numbers of episodes, runs and steps.")
def main(parts: tuple[str, ...], size: float) -> None:
    for label, figure in measure(parts or PARTS, size):
        click.echo(f"| {label} | {figure} |")


if __name__ == "__main__":
    main()
