"""What `obench exec` adds to the CPU time of Stable-Baselines3's PPO, from the launch to the sealed run.

The machine's speed drifts by more than the difference. So the two trainers run at once, and take turns: each waits for
the other after every rollout and every update. Their times include their start, and that of `obench` itself.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from observerbench import open_store

STEPS = {"CartPole-v1": 40_960, "Hopper-v5": 30_720, "BreakoutNoFrameskip-v4": 6_144}

_TRAINER = """
import sys
import ale_py
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

class TakingTurns(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_start(self):
        print("waiting", flush=True)
        input()

    _on_rollout_end = _on_rollout_start

torch.set_num_threads(1)
name, steps = sys.argv[1], int(sys.argv[2])
if "NoFrameskip" in name:  # the zoo's settings
    envs = VecFrameStack(make_atari_env(name, 8, seed=0), 4)
    model = PPO("CnnPolicy", envs, n_steps=128, n_epochs=4, batch_size=256, seed=0, device="cpu")
else:  # SB3's own defaults
    envs = make_vec_env(name, 1, seed=0)
    model = PPO("MlpPolicy", VecNormalize(envs) if "Hopper" in name else envs, seed=0, device="cpu")
model.learn(steps, TakingTurns())
"""


def cpu_seconds(env_id: str, steps: int) -> list[float]:
    """Return the CPU time of a trainer alone, and of the same one under `obench exec`, with all their processes."""
    trainer = [sys.executable, "-c", _TRAINER, env_id, str(steps)]
    with tempfile.TemporaryDirectory() as store:
        launcher = [sys.executable, "-m", "observerbench", "exec", "--store", store, "--"]
        processes, seconds = [], []
        for command in (trainer, [*launcher, *trainer]):
            pipe = subprocess.PIPE
            processes.append(process := subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, cwd=store))
            process.stdout.readline()
        going = processes
        while going:
            going = [process for process in going if _take_turn(process)]
        for process in processes:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            assert process.returncode == 0, f"{env_id} failed"
            seconds.append(usage.ru_utime + usage.ru_stime)
        recorded = open_store(store).sql("select max(global_step) from episodes")[0][0].as_py()
        assert recorded >= steps, f"only {recorded} steps of {env_id} were recorded"
    return seconds


def _take_turn(process: subprocess.Popen[bytes]) -> bool:
    """Let a trainer go on until it waits again. Return False if it has ended."""
    process.stdin.write(b"\n")
    return bool(process.stdout.readline())


def measure() -> Iterator[tuple[str, str]]:
    for env_id, steps in STEPS.items():
        bare, recorded = cpu_seconds(env_id, steps)
        label = f"SB3's PPO under `obench exec` over its unrecorded CPU time, {steps:,} steps of {env_id}"
        yield label, f"{recorded / bare:.3f}× ({recorded:.1f} s and {bare:.1f} s)"
