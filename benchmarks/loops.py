"""The loops whose time, size and memory are compared. Each plays Pong and ticks off its raw frames."""

import os
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks.harness import Tick
from observerbench import RecordEpisodes
from observerbench.collect.api import record_run
from observerbench.collect.settings import RecordSettings
from observerbench.inspection.selection import select
from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.jobs.execution import Execution
from observerbench.replay.verify import verify_logs
from observerbench.storage.sources.opening import open_source

HOLD = 4
GAMES = 3  # of track, which come to 11,005 decisions
Loop = Callable[[Tick], object]
"""Set-up is done. Calling it does the measured work."""


def ours(folder: Path, **settings: Any) -> Loop:
    chosen = RecordSettings(**{"task": "atari_pong", "episodes": GAMES, "store": str(folder), **settings})
    return lambda tick: record_run(chosen, None, ticking(lambda steps: tick(steps * HOLD)))


def ticking(told: Tick) -> Execution:
    """Runs a job here, and tells of its progress."""
    return Execution(bar=lambda *what: nullcontext(told))


def verify(folder: Path) -> Loop:
    def loop(tick: Tick) -> None:
        results = verify_logs(select(open_source(folder)).whole(), ticking(lambda steps: tick(steps * HOLD)))
        if not all(result.ok for result in results):
            raise RuntimeError("the recording did not verify")

    return loop


def stock(
    folder: Path, decisions: int, wrap: Callable[[Any], Any] = lambda env: env, env_id: str = "ALE/Pong-v5"
) -> Loop:
    """Random play. Only the first reset is seeded, and it is set-up, because it loads the ROM."""
    ale_py()
    env = wrap(gymnasium.make(env_id))
    actions = np.random.default_rng(0).integers(env.action_space.n, size=decisions).tolist()
    env.reset(seed=0)

    def loop(tick: Tick) -> None:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            tick(HOLD)
            if terminated or truncated:
                env.reset(**({"options": {"minari_autoseed": False}} if hasattr(env, "create_dataset") else {}))
        if hasattr(env, "create_dataset"):
            with warnings.catch_warnings(action="ignore"):
                env.create_dataset("benchmark/pong-v0")
        env.close()

    return loop


def wrapped(folder: Path, decisions: int, env_id: str = "ALE/Pong-v5") -> Loop:
    return stock(folder, decisions, partial(RecordEpisodes, store=folder), env_id)


def minari(folder: Path, decisions: int, *, data_format: str, jpeg: bool) -> Loop:
    from minari import DataCollector

    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    return stock(folder, decisions, partial(DataCollector, data_format=data_format, jpeg_encoding=jpeg))


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
