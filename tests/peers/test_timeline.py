"""The timeline of a real SB3 job, and scalars from torch."""

import math
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from observerbench import open_store, start_run
from tests.support.cli import ROOT
from tests.support.event_files import scalars_in

JOB = """
import os, signal, sys
from pathlib import Path

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env

import observerbench

attempt, killed_at = map(int, sys.argv[1:])


class Preemptible(BaseCallback):
    def _on_rollout_start(self):
        if self.num_timesteps % 256 == 0:
            self.model.save("checkpoint")

    def _on_step(self):
        run.log_last(self.training_env, timesteps=[self.num_timesteps] * 2)
        with open("returns.txt", "a") as file:
            for info in self.locals["infos"]:
                if "episode" in info:
                    print(attempt, self.num_timesteps, info["episode"]["r"], file=file)
        if self.num_timesteps == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return True


envs = make_vec_env("CartPole-v1", 2, seed=attempt)
if Path("checkpoint.zip").exists():
    model = PPO.load("checkpoint", envs)
else:
    model = PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0, tensorboard_log="board")
with observerbench.start_run(name="ppo", resume=True, step=model.num_timesteps, sync_tensorboard=True) as run:
    model.set_env(run.wrap(envs))
    evaluation = EvalCallback(run.wrap(make_vec_env("CartPole-v1"), split="development"), None, None, 1, 64, verbose=0)
    callbacks = [evaluation, Preemptible()]
    model.learn(1024 - model.num_timesteps, callbacks, tb_log_name=f"attempt{attempt}", reset_num_timesteps=False)
"""


def rows(query):
    return [tuple(row.values()) for row in open_store().sql(query).to_pylist()]


def test_a_job_that_is_killed_twice_gives_one_run_with_each_step_once(obench):
    Path("job.py").write_text(JOB)
    for attempt, killed_at in enumerate((450, 700, -1)):
        done = subprocess.run([sys.executable, "job.py", str(attempt), str(killed_at)], capture_output=True, text=True)
        assert done.returncode == (0 if attempt == 2 else -signal.SIGKILL), done.stderr
    assert rows("select run_name, status from runs") == [("ppo", "finished")]
    assert rows("select first_step, attempt_status from attempts") == [
        (0, "crashed"),
        (256, "crashed"),
        (512, "finished"),
    ]

    monitored, kept_until = np.loadtxt("returns.txt").tolist(), (256, 512, 1024)
    expected = [(*row, row[1] > kept_until[int(row[0])]) for row in monitored]
    episodes = "select attempt, global_step, total_reward, superseded from episodes where finished and split = 'train'"
    assert sorted(rows(episodes)) == sorted(expected) and {row[-1] for row in expected} == {False, True}

    each_rollout = [(step,) for step in range(128, 1025, 128)]
    for name in ("rollout/ep_rew_mean", "eval/mean_reward"):
        assert (
            rows(f"select global_step from scalars where name = '{name}' and not superseded order by 1") == each_rollout
        )
    evaluated = "from episodes where split = 'development' and finished and not superseded order by 1"
    logged = "from scalars where name = 'eval/mean_reward' and not superseded order by 1"
    assert rows(f"select global_step, total_reward {evaluated}") == rows(f"select global_step, value {logged}")
    last = rows("select name, global_step, value::float from scalars where attempt = 2")
    assert sorted(last) == sorted(scalars_in(Path("board/attempt2_0")))

    ends = "from extras x join episodes e using (episode_id) where finished and x.step = e.steps - 1"
    assert rows(f"select count(*), bool_and(number = global_step) {ends}") == [(len(monitored), True)]
    obench("replay", "ppo", "--verify")


def test_torchs_numbers_are_scalars():
    loss = (torch.ones(2, requires_grad=True) * 1.5).sum()
    with start_run() as run:
        values = {"a": loss, "b": torch.tensor([0.5], dtype=torch.bfloat16), "c": torch.tensor(math.inf)}
        run.log_metrics(values, torch.tensor(7))
    assert rows("select global_step, value from scalars order by name") == [(7, 3), (7, 0.5), (7, math.inf)]


def test_jaxs_numbers_are_scalars():
    numpy = pytest.importorskip("jax.numpy")
    with start_run() as run:
        run.log_metrics({"a": numpy.ones(2).sum(), "b": numpy.array([0.5], numpy.bfloat16)}, numpy.int32(7))
    assert rows("select global_step, value from scalars order by name") == [(7, 2), (7, 0.5)]


def test_the_guides_callback_logs_a_value_for_every_step():
    (example,) = re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs" / "timeline.md").read_text(), re.M | re.S)
    exec(compile(example, "timeline.md", "exec"), {"__name__": "__main__"})
    assert rows("select count(number), count(*) from steps left join extras using (episode_id, step)") == [(256, 256)]
    assert rows("select global_step from scalars where name = 'time/fps' order by 1") == [(128,), (256,)]
