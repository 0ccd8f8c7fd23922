"""What `start_run` adds to a vector loop, taking turns with the same loop unrecorded. Sealing is included."""

import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from benchmarks.harness import in_new_process, peak_megabytes
from benchmarks.loops import folder_bytes
from observerbench import RecordEpisodes, open_store, start_run, verify_episodes
from observerbench.recorder.atari.emulator import ale_py

_TURNS = 40


def cartpoles(wrap: Callable[[Any], Any] = lambda env: env) -> Any:
    return gymnasium.vector.SyncVectorEnv([lambda: wrap(gymnasium.make("CartPole-v1"))] * 16)


def breakouts(wrap: Callable[[Any], Any] = lambda env: env) -> Any:
    def make() -> Any:
        env = wrappers.AtariPreprocessing(gymnasium.make("BreakoutNoFrameskip-v4"))
        return wrap(wrappers.FrameStackObservation(env, 4))

    return gymnasium.vector.SyncVectorEnv([make] * 8)


def ales_own() -> Any:
    return gymnasium.make_vec("ALE/Breakout-v5", 8)


# Each is long enough to fill a journal, so that it is sealed on the way, as in any real run.
LOOPS: dict[str, tuple[Callable[..., Any], int]] = {
    "16 CartPoles, sync": (cartpoles, 12_000),
    "8 Breakouts under `AtariPreprocessing` and a frame stack": (breakouts, 2_400),
    "8 Breakouts in ALE's own environment": (ales_own, 2_400),
}


def _play(envs: Any, actions: Any) -> float:
    start = time.process_time()
    for batch in actions:
        envs.step(batch)
    return time.process_time() - start


def side_by_side(label: str, steps: int, recorder: str = "start_run", bare: bool = True) -> tuple[float, float, float]:
    """Return the time over the bare loop's, the bytes for each decision, and the peak megabytes."""
    ale_py()
    make = LOOPS[label][0]
    with tempfile.TemporaryDirectory() as store, warnings.catch_warnings(action="ignore"):
        recorded, finish = (_ours if recorder == "start_run" else _minari)(make, store)
        plain, seconds = make(), [1e-9, 0.0]
        for envs in (plain, recorded):
            envs.reset(seed=0)
        chance = np.random.default_rng(0)
        for _ in range(_TURNS):
            actions = chance.integers(plain.single_action_space.n, size=(steps // _TURNS, plain.num_envs))
            # This thread's own time, or a seal in the background would count as the bare loop's.
            total, own = time.process_time(), time.thread_time()
            spent = _play(plain, actions) if bare else 0.0
            aside = time.process_time() - total - (time.thread_time() - own) if make is not ales_own else 0.0
            seconds[0] += spent - aside
            seconds[1] += _play(recorded, actions) + aside
        start = time.process_time()
        finish()
        seconds[1] += time.process_time() - start
        memory, size = peak_megabytes(), folder_bytes(Path(store))
        decisions = steps * plain.num_envs
        if recorder == "start_run":
            decisions = open_store(store).sql("select max(global_step) from episodes")[0][0].as_py()
        return seconds[1] / seconds[0], size / decisions, memory


def _ours(make: Callable[..., Any], store: str) -> tuple[Any, Callable[[], None]]:
    run = start_run(store=store)
    return run.wrap(make()), run.close


def _minari(make: Callable[..., Any], store: str) -> tuple[Any, Callable[[], None]]:
    from minari import DataCollector

    os.environ["MINARI_DATASETS_PATH"] = store
    envs = make(DataCollector)

    def finish() -> None:
        for number, collector in enumerate(envs.envs):
            collector.create_dataset(f"benchmark/copy{number}-v0")

    return envs, finish


def _order_seconds(store: str, episodes: int) -> float:
    chosen = open_store(store).episodes()[:episodes]
    start = time.process_time()
    if not all(verify_episodes(chosen)):
        raise RuntimeError("the recording did not verify")
    return time.process_time() - start


def in_order_growth(episodes: int = 200, rounds: int = 3) -> float:
    """Return how much longer ten times as many episodes take to verify, in an environment that keeps state."""
    with tempfile.TemporaryDirectory() as store:
        with RecordEpisodes(wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")), store) as env:
            env.action_space.seed(0)
            for episode in range(10 * episodes):
                env.reset(seed=None if episode else 0)
                while not any(env.step(env.action_space.sample())[2:4]):
                    pass
        _order_seconds(store, 10)
        return statistics.median(
            _order_seconds(store, 10 * episodes) / _order_seconds(store, episodes) for _ in range(rounds)
        )


def measure(rounds: int = 3) -> list[tuple[str, str]]:
    rows = []
    for label, (make, steps) in LOOPS.items():
        found = [in_new_process(side_by_side, label, steps) for _ in range(rounds)]
        ratio, size, memory = map(statistics.median, zip(*found, strict=True))
        longer = in_new_process(side_by_side, label, 10 * steps, "start_run", False)[2]
        span = f"{min(found)[0]:.2f}–{max(found)[0]:.2f}"
        rows.append(
            (
                label,
                f"{ratio:.2f}× ({span}), {size:.0f} B a decision, {memory:.0f} MB; {longer:.0f} MB at ten times the "
                "steps",
            )
        )
        if make is not ales_own:
            ratio, size, _ = in_new_process(side_by_side, label, steps // 10, "Minari")
            rows.append(("The same with Minari's collector in each copy", f"{ratio:.2f}×, {size:,.0f} B a decision"))
    return [*rows, ("Verifying 2,000 episodes in order, over 200", f"{in_order_growth():.1f}×")]
