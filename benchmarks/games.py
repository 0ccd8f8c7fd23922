"""What recording a PettingZoo game costs, and its memory at some length and at ten times that."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import in_new_process, peak_megabytes
from benchmarks.loops import folder_bytes
from benchmarks.memory import obench_peak
from observerbench import open_store, start_run, transition_batches

STEPS = 20_000
_ROUNDS = 3
_SLICE_GAMES = 4

Play = Callable[[Any, int], int]
"""Plays the game of a seed, and returns its steps."""


def _simple_spread() -> Any:
    from mpe2.simple_spread.simple_spread import parallel_env

    return parallel_env()


def _connect_four() -> Any:
    import pettingzoo

    return pettingzoo.make("aec", "classic/connect_four-v3")


def _play_parallel(env: Any, seed: int) -> int:
    env.reset(seed=seed)
    steps, chance = 0, np.random.default_rng(seed)
    while env.agents:
        env.step(dict(zip(env.agents, chance.integers(5, size=len(env.agents)).tolist(), strict=True)))
        steps += 1
    return steps


def _play_turns(env: Any, seed: int) -> int:
    env.reset(seed=seed)
    steps, chance = 0, np.random.default_rng(seed)
    for _ in env.agent_iter():
        observation, _, terminated, truncated, _ = env.last()
        legal = np.flatnonzero(observation["action_mask"])
        env.step(None if terminated or truncated else int(legal[chance.integers(len(legal))]))
        steps += 1
    return steps


GAMES: dict[str, tuple[Callable[[], Any], Play]] = {
    "simple_spread, in parallel": (_simple_spread, _play_parallel),
    "Connect Four, in turns": (_connect_four, _play_turns),
}


def _cost(make: Callable[[], Any], play: Play, steps: int) -> tuple[float, float, float]:
    """Play the same games with and without recording, a few at a time. Starting and sealing the run count too.

    Return the ratio of the CPU times, and for one step the bare microseconds and the stored bytes.
    """
    with tempfile.TemporaryDirectory() as store:
        bare_env, env, bare, taken, first = make(), make(), 0.0, 0, 0
        start = time.process_time()
        with start_run(store=store) as run:
            run.wrap(env)
            while taken < steps:
                seeds, first = range(first, first + _SLICE_GAMES), first + _SLICE_GAMES
                aside = time.thread_time()  # a journal that is sealed meanwhile counts against the recording
                taken += sum(play(bare_env, seed) for seed in seeds)
                bare += time.thread_time() - aside
                for seed in seeds:
                    play(env, seed)
        recorded = time.process_time() - start - bare
        if (stored := run.store.sql("select sum(steps) from episodes where finished")[0][0].as_py()) != taken:
            raise RuntimeError(f"The store has {stored} of the {taken:,} steps.")
        return recorded / bare, bare / taken * 1e6, folder_bytes(Path(store)) / taken


def _record_peak(store: str, steps: int) -> float:
    with start_run(store=store) as run:
        env, taken = run.wrap(_simple_spread()), 0
        while taken < steps:
            taken += _play_parallel(env, taken)
    return peak_megabytes()


def _read_peak(store: str) -> float:
    for _ in transition_batches(open_store(store).episodes(), 256, agent="agent_0"):
        pass
    return peak_megabytes()


def measure(steps: int = STEPS) -> Iterator[tuple[str, str]]:
    for name, (make, play) in GAMES.items():
        _cost(make, play, 100)  # for the imports
        ratio, bare, size = map(
            statistics.median, zip(*(_cost(make, play, steps) for _ in range(_ROUNDS)), strict=True)
        )
        yield f"{name}: recording, against bare steps of {bare:.0f} µs", f"{ratio:.2f}×"
        yield f"{name}: stored bytes of a step", f"{size:.0f}"
    peaks = []
    for length in (steps, 10 * steps):
        with tempfile.TemporaryDirectory() as store:
            recording = in_new_process(_record_peak, store, length)
            verifying = in_new_process(obench_peak, "replay", "--verify", "--store", store, "--workers", "1")
            peaks.append((recording, verifying, in_new_process(_read_peak, store)))
    for doing, short, long in zip(("recording", "verifying", "reading one agent of"), *peaks, strict=True):
        label = f"Peak memory {doing} simple_spread, at {steps:,} steps and at {10 * steps:,}"
        yield label, f"{short:.0f} and {long:.0f} MB ({long / short - 1:+.0%})"
