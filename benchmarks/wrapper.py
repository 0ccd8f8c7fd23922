"""What `RecordEpisodes` adds to a user's own loop, sealing included."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from observerbench import RecordEpisodes
from observerbench.recorder.atari.emulator import ale_py


def _play(env: Any, actions: list[int]) -> tuple[float, int]:
    start, episodes = time.process_time(), 0
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            episodes += 1
            env.reset()
    return time.process_time() - start, episodes


def side_by_side(env_id: str, turns: int, steps: int) -> tuple[float, float, int, int]:
    """Seconds a step unwrapped and wrapped, taking turns at the same actions; then episodes and files."""
    with tempfile.TemporaryDirectory() as store:
        envs = gymnasium.make(env_id), RecordEpisodes(gymnasium.make(env_id), store)
        seconds, episodes = [0.0, 0.0], 0
        for env in envs:
            env.reset(seed=0)
        for actions in np.random.default_rng(0).integers(envs[0].action_space.n, size=(turns, steps)).tolist():
            for index, env in enumerate(envs):
                spent, ended = _play(env, actions)
                seconds[index] += spent
            episodes += ended
        start = time.process_time()
        envs[1].close()
        seconds[1] += time.process_time() - start
        files = sum(path.is_file() for path in Path(store).rglob("*"))
    return seconds[0] / (turns * steps), seconds[1] / (turns * steps), episodes, files


def measure() -> list[tuple[str, str]]:
    ale_py()
    side_by_side("CartPole-v1", 1, 100)  # imports
    pong = [side_by_side("ALE/Pong-v5", 100, 100) for _ in range(3)]
    pole = [side_by_side("CartPole-v1", 225, 2000) for _ in range(5)]
    added, plain = sorted((b - a, a) for a, b, *_ in pole)[len(pole) // 2]
    return [
        (
            "`RecordEpisodes` over the unwrapped `ALE/Pong-v5` loop",
            f"{statistics.median(b / a for a, b, *_ in pong):.2f}×",
        ),
        (f"`RecordEpisodes`, added to a CartPole step of {plain * 1e6:.0f} µs", f"{added * 1e6:.0f} µs"),
        (f"Files for {pole[0][2]:,} CartPole episodes", str(pole[0][3])),
    ]
