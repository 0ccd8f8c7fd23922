"""What `start_run` adds to a loop whose copies are in subprocesses, with the workers' time and sealing counted."""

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
from observerbench import open_store, start_run
from observerbench.recorder.atari.emulator import ale_py

_COPIES = 8
_TURNS = 40


def sb3_breakouts() -> Any:
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

    forked = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    envs = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", _COPIES, **forked), 4)
    envs.seed(0)
    return envs


def own_breakouts() -> Any:
    """Return CleanRL's Atari stack. It has its own copies of SB3's wrappers, for which subclasses stand here."""
    from stable_baselines3.common import atari_wrappers

    def make() -> Any:
        env: Any = wrappers.RecordEpisodeStatistics(gymnasium.make("BreakoutNoFrameskip-v4"))
        for name in ("NoopResetEnv", "MaxAndSkipEnv", "EpisodicLifeEnv", "FireResetEnv", "ClipRewardEnv"):
            env = type(name, (getattr(atari_wrappers, name),), {"__module__": __name__})(env)
        env = wrappers.GrayscaleObservation(wrappers.ResizeObservation(env, (84, 84)))
        return wrappers.FrameStackObservation(env, 4)

    return gymnasium.vector.AsyncVectorEnv([make] * _COPIES, context="fork")


def hoppers() -> Any:
    def make() -> Any:
        env: Any = wrappers.ClipAction(wrappers.RecordEpisodeStatistics(gymnasium.make("Hopper-v5")))
        env = wrappers.NormalizeObservation(env)
        env = wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), env.observation_space)
        return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))

    return gymnasium.vector.AsyncVectorEnv([make] * _COPIES, context="fork")


def _buttons(chance: np.random.Generator, steps: int) -> Any:
    return chance.integers(4, size=(steps, _COPIES))


def _torques(chance: np.random.Generator, steps: int) -> Any:
    return chance.standard_normal((steps, _COPIES, 3), np.float32)


# Each is long enough to fill a journal, so that it is sealed on the way, as in any real run.
LOOPS: dict[str, tuple[Callable[[], Any], Callable[[np.random.Generator, int], Any], int]] = {
    "8 Breakouts in subprocesses, under SB3's wrappers": (sb3_breakouts, _buttons, 2_400),
    "8 Breakouts in subprocesses, under a project's own wrappers": (own_breakouts, _buttons, 2_400),
    "8 Hoppers in subprocesses, under CleanRL's continuous stack": (hoppers, _torques, 12_000),
}


def _workers_seconds(envs: Any) -> float:
    """Return the CPU time that the workers of a vector environment have used, in all their threads."""
    ticks = 0
    for process in envs.unwrapped.processes:
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def _reset(envs: Any) -> None:
    if isinstance(envs, gymnasium.vector.VectorEnv):
        envs.reset(seed=0)
    else:
        envs.reset()


def side_by_side(label: str, steps: int, bare: bool = True) -> tuple[float, float, float]:
    """Return the CPU time over the bare loop's, the bytes for each decision, and this process's peak megabytes."""
    ale_py()
    make, choose, _ = LOOPS[label]
    with tempfile.TemporaryDirectory() as store, warnings.catch_warnings(action="ignore"):
        plain, recorded, run = make(), make(), start_run(store=store)
        for envs in (plain, run.wrap(recorded)):
            _reset(envs)
        chance, bare_seconds = np.random.default_rng(0), -_workers_seconds(plain)
        start, own_bare_seconds = time.process_time() + _workers_seconds(recorded), 0.0
        for _ in range(_TURNS):
            actions = choose(chance, steps // _TURNS)
            before = time.thread_time()  # or a seal in the background would count as the bare loop's
            if bare:
                for batch in actions:
                    plain.step(batch)
            own_bare_seconds += time.thread_time() - before
            for batch in actions:
                recorded.step(batch)
        run.close()
        seconds = time.process_time() + _workers_seconds(recorded) - start - own_bare_seconds
        bare_seconds += _workers_seconds(plain) + own_bare_seconds
        memory, size = peak_megabytes(), folder_bytes(Path(store))
        plain.close()
        recorded.close()
        decisions = open_store(store).sql("select count(*) from steps where by_agent")[0][0].as_py()
        return seconds / bare_seconds, size / decisions, memory


def measure(rounds: int = 3) -> list[tuple[str, str]]:
    rows = []
    for label, (_, _, steps) in LOOPS.items():
        found = [in_new_process(side_by_side, label, steps) for _ in range(rounds)]
        ratio, size, memory = map(statistics.median, zip(*found, strict=True))
        longer = in_new_process(side_by_side, label, 10 * steps, False)[2]
        span = f"{min(found)[0]:.2f}–{max(found)[0]:.2f}"
        memories = f"{memory:.0f} MB; {longer:.0f} MB at ten times the steps"
        rows.append((label, f"{ratio:.2f}× ({span}), {size:.0f} B a decision, {memories}"))
    return rows
