"""Recording thousands of copies in `CartPoleVectorEnv`, and the jobs that read five million such steps.

python -m benchmarks.wide [recording] [dataset] [verify] [archive] [parquet] [minari] [--size 0.1]
"""

import contextlib
import io
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import click
import gymnasium
import numpy as np

from benchmarks.harness import in_new_process, peak_megabytes
from benchmarks.loops import folder_bytes
from observerbench import TrainingRun, TransitionDataset, open_store, start_run
from observerbench.cli.main import program

Rows = Iterator[tuple[str, str]]
RECORDED_STEPS = 2_000_000  # enough to seal several journals on the way
STORED_STEPS = 5_000_000
MINARI_STEPS = 500_000  # each episode is an HDF5 group, so one export of STORED_STEPS takes about half an hour
STORED_COPIES = 1024
_TURNS = 20


class Loop:
    """Random play of so many CartPoles. An `annotated` loop has episode statistics, and logs two extras to its run."""

    def __init__(self, copies: int, annotated: bool = False, run: TrainingRun | None = None) -> None:
        envs: Any = gymnasium.make_vec("CartPole-v1", copies, "vector_entry_point")
        if annotated:
            envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
        self._envs = run.wrap(envs) if run else envs
        self._log = run.log if run and annotated else None
        self._envs.reset(seed=0)
        # The draws are made once and used in a cycle, so that the bare loop's time is the environment's alone.
        chance = np.random.default_rng(0)
        self._actions = chance.integers(2, size=(61, copies))
        self._extras = chance.standard_normal((61, 2, copies), np.float32)
        self._calls = 0

    def play(self, steps: int) -> None:
        """Take about `steps` steps, counted over all copies."""
        for _ in range(max(1, round(steps / self._envs.num_envs))):
            self._calls += 1
            place = self._calls % len(self._actions)
            if self._log:
                self._log(value=self._extras[place, 0], log_prob=self._extras[place, 1])
            self._envs.step(self._actions[place])

    def seconds(self, steps: int) -> float:
        """Play, and return this thread's CPU time, which leaves out any sealing in the background."""
        start = time.thread_time()
        self.play(steps)
        return time.thread_time() - start


class RecordingCost(NamedTuple):
    ratio: float
    bytes_a_step: float
    megabytes: float


def recording_cost(copies: int, annotated: bool, steps: int) -> RecordingCost:
    """Play a recorded loop and a bare one in turns, and measure the first, its sealing included."""
    with tempfile.TemporaryDirectory() as folder:
        with start_run(store=Path(folder, "first")) as run:  # this pays for the imports
            Loop(copies, annotated, run).play(30 * copies)
        bare, bare_seconds = Loop(copies, annotated), 0.0
        with start_run(store=Path(folder, "store")) as run:
            recorded = Loop(copies, annotated, run)
            start = time.process_time()
            for _ in range(_TURNS):
                bare_seconds += bare.seconds(steps // _TURNS)
                recorded.play(steps // _TURNS)
        seconds, megabytes = time.process_time() - start - bare_seconds, peak_megabytes()
        stored = run.store.sql("select sum(steps)::bigint from episodes")[0][0].as_py()
        return RecordingCost(seconds / bare_seconds, folder_bytes(Path(folder, "store")) / stored, megabytes)


def recording(steps: int, rounds: int) -> Rows:
    for annotated in (False, True):
        for copies in (1024, 4096):
            costs = [in_new_process(recording_cost, copies, annotated, steps) for _ in range(rounds)]
            ratio, size, memory = map(statistics.median, zip(*costs, strict=True))
            longer = in_new_process(recording_cost, copies, annotated, 10 * steps).megabytes
            how = " under `RecordEpisodeStatistics`, with two extras" if annotated else ""
            yield (
                f"Recording {copies:,} CartPoles{how}",
                f"{ratio:.1f}× ({min(costs).ratio:.1f}–{max(costs).ratio:.1f}), {size:.0f} B a step, "
                f"{memory:.0f} MB; {longer:.0f} MB at ten times the steps",
            )


class Terminal(io.StringIO):
    """Stands in for the terminal that a job draws its progress on, and notes when it first does."""

    first_write: float | None = None

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if self.first_write is None:
            self.first_write = time.perf_counter()
        return super().write(text)


def _command(*words: str) -> Callable[[Path], object]:
    def run(store: Path) -> None:
        if program([*words, "--all", "--workers", "1", "--store", str(store)], standalone_mode=False):
            raise RuntimeError(f"obench {' '.join(words)} failed")

    return run


JOBS: dict[str, tuple[str, Callable[[Path], object]]] = {
    "dataset": ("Building a `TransitionDataset`", lambda store: TransitionDataset(open_store(store).episodes())),
    "verify": ("Verifying", _command("replay", "--verify")),
    "archive": ("Exporting an archive", _command("export", "--out", "out")),
    "parquet": ("Exporting flat Parquet", _command("export", "--format", "parquet", "--out", "out.parquet")),
    "minari": ("Exporting to Minari", _command("export", "--format", "minari", "--out", ".", "--dataset-id", "a-v0")),
}


class JobCost(NamedTuple):
    ratio: float
    megabytes: float
    seconds_to_progress: float
    """By the wall clock. A job that draws nothing takes its whole time."""


def record_store(store: Path, steps: int) -> None:
    with start_run(store=store) as run:
        Loop(STORED_COPIES, run=run).play(steps)


def job_cost(job: str, store: Path, steps: int) -> JobCost:
    """Run a job on a copy of the store with an empty cache, between two plays of the bare loop."""
    for module in ("duckdb", "pandas", "pyarrow.compute", "pyarrow.parquet", "rich.progress"):
        import_module(module)  # start-up is left out of every figure
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["OBENCH_CACHE"] = str(Path(folder, "cache"))
        copy, terminal = shutil.copytree(store, Path(folder, "store")), Terminal()
        before = Loop(STORED_COPIES).seconds(steps)
        began, start = time.perf_counter(), time.process_time()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(terminal):
            JOBS[job][1](copy)
        seconds, shown = time.process_time() - start, terminal.first_write or time.perf_counter()
        after = Loop(STORED_COPIES).seconds(steps)
    return JobCost(2 * seconds / (before + after), peak_megabytes(), shown - began)


def jobs(chosen: Sequence[str], steps: int, rounds: int) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large"), Path(folder, "small")
        in_new_process(record_store, large, steps)
        in_new_process(record_store, small, steps // 10)
        for job in chosen:
            costs = [in_new_process(job_cost, job, large, steps) for _ in range(rounds)]
            ratio, memory, wait = map(statistics.median, zip(*costs, strict=True))
            shorter = in_new_process(job_cost, job, small, steps // 10).megabytes
            yield (
                f"{JOBS[job][0]}, of {steps:,} steps of {STORED_COPIES:,} copies",
                f"{ratio:.1f}×, progress after {wait:.2f} s, {memory:.0f} MB; {shorter:.0f} MB at a tenth of the steps",
            )


PARTS = ("recording", *JOBS)


def measure(parts: Sequence[str] = PARTS, size: float = 1.0, rounds: int = 3) -> Rows:
    if "recording" in parts:
        yield from recording(round(RECORDED_STEPS * size), rounds)
    if chosen := [part for part in parts if part in JOBS and part != "minari"]:
        yield from jobs(chosen, round(STORED_STEPS * size), rounds)
    if "minari" in parts:
        yield from jobs(["minari"], round(MINARI_STEPS * size), rounds)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--size", default=1.0, help="This share of the usual numbers of steps.")
@click.option("--rounds", default=3, help="Each figure is the median of so many.")
def main(parts: tuple[str, ...], size: float, rounds: int) -> None:
    for label, figure in measure(parts or PARTS, size, rounds):
        click.echo(f"| {label} | {figure} |")


if __name__ == "__main__":
    main()
