"""What recording EnvPool costs, and logging whole rollouts, with memory at some length and at ten times that."""

import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import in_new_process, peak_megabytes
from benchmarks.loops import folder_bytes
from observerbench import start_run

_COPIES, _POOL_STEPS, _TURNS = 8, 2_400, 40
_ROLLOUT, _ROLLOUTS = (128, 4_096), 10
_ROUNDS = 3


def _pool_cost(steps: int, with_bare: bool = True) -> tuple[float, float, float]:
    """Return the CPU time over a bare pool's, the stored bytes of a step, and the peak megabytes.

    A pool steps in threads of its own, so the bare turns are timed for the whole process. A journal may be sealed
    during one, so this thread waits for that first, and the wait counts against the recording.
    """
    import envpool

    settings = {"num_envs": _COPIES, "episodic_life": True, "reward_clip": True, "seed": 0}
    with tempfile.TemporaryDirectory() as store, warnings.catch_warnings(action="ignore"):
        plain, recorded = (envpool.make_gymnasium("Breakout-v5", **settings) for _ in range(2))
        run, chance, bare = start_run(store=store), np.random.default_rng(0), 0.0
        plain.reset()
        run.wrap(recorded).reset()
        start = time.process_time()
        for _ in range(_TURNS):
            actions = chance.integers(4, size=(steps // _TURNS, _COPIES))
            if with_bare:
                _wait_until_idle()
                before = time.process_time()
                for batch in actions:
                    plain.step(batch)
                bare += time.process_time() - before
            for batch in actions:
                recorded.step(batch)
        run.close()
        seconds = time.process_time() - start - bare
        return seconds / (bare or 1), folder_bytes(Path(store)) / (steps * _COPIES), peak_megabytes()


def _wait_until_idle() -> None:
    while True:
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def _cartpole_rollouts(count: int) -> Iterator[dict[str, Any]]:
    """Yield rollouts of random play, each as the arguments of `log_rollout`."""
    _, copies = _ROLLOUT
    envs, chance = gymnasium.make_vec("CartPole-v1", copies), np.random.default_rng(0)
    seen, ended = envs.reset(seed=0)[0], np.zeros(copies, bool)
    names = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations", "valid")
    for _ in range(count):
        rows = []
        for actions in chance.integers(2, size=_ROLLOUT, dtype=np.int32):
            after, rewards, terminated, truncated, _ = envs.step(actions)
            rows.append((seen, actions, rewards.astype(np.float32), after, terminated, truncated, ~ended))
            seen, ended = after, terminated | truncated
        yield dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def _write_parquet(rollout: dict[str, Any], path: Path) -> None:
    columns = {
        name: pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[2]) if array.ndim == 3 else array.ravel()
        for name, array in rollout.items()
    }
    pq.write_table(pa.table(columns), path, compression="zstd")


def _rollout_cost(count: int) -> tuple[float, float, float, float]:
    """Return the CPU time over pyarrow's with sealing and without, a call's milliseconds, and the peak megabytes."""
    with tempfile.TemporaryDirectory() as store:
        run, aside, plain, calls = start_run(store=store), 0.0, 0.0, 0.0
        rollouts, start = _cartpole_rollouts(count), time.process_time()
        for _ in range(count):
            times = [time.thread_time()]
            rollout = next(rollouts)
            times.append(time.thread_time())
            _write_parquet(rollout, Path(store, "plain.parquet"))
            times.append(time.thread_time())
            run.log_rollout(**rollout, env_id="CartPole-v1")
            aside, plain = aside + times[2] - times[0], plain + times[2] - times[1]
            calls += time.thread_time() - times[2]
        run.close()
        return (time.process_time() - start - aside) / plain, calls / plain, calls / count * 1000, peak_megabytes()


def _medians(function: Any, size: int) -> Iterator[float]:
    return map(statistics.median, zip(*(in_new_process(function, size) for _ in range(_ROUNDS)), strict=True))


def measure() -> Iterator[tuple[str, str]]:
    ratio, size, memory = _medians(_pool_cost, _POOL_STEPS)
    longer = in_new_process(_pool_cost, 10 * _POOL_STEPS, False)[-1]
    yield (
        f"{_COPIES} per-life Breakouts in EnvPool",
        f"{ratio:.2f}×, {size:.0f} B a step, {memory:.0f} MB; {longer:.0f} MB at ten times the steps",
    )
    ratio, in_call, milliseconds, memory = _medians(_rollout_cost, _ROLLOUTS)
    longer = in_new_process(_rollout_cost, 10 * _ROLLOUTS)[-1]
    yield (
        "log_rollout of 128 × 4,096 CartPole steps, over writing them as Parquet",
        f"{ratio:.2f}×, of which the call is {in_call:.2f}× or {milliseconds:.0f} ms, {memory:.0f} MB; "
        f"{longer:.0f} MB at ten times the steps",
    )
