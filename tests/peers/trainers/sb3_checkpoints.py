"""SB3's PPO, which goes on from its checkpoint and is killed at the step that it is given."""

import os
import signal
import sys
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

TOTAL = 512


class Preempted(BaseCallback):
    def _on_rollout_start(self):
        if self.num_timesteps == 256:
            self.model.save("checkpoint")

    def _on_step(self):
        if self.num_timesteps == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        return True


envs = make_vec_env("CartPole-v1", 2, seed=0)
if Path("checkpoint.zip").exists():
    model = PPO.load("checkpoint", envs)
else:
    model = PPO("MlpPolicy", envs, n_steps=32, n_epochs=1, seed=0)
before, _ = evaluate_policy(model, envs, 2, return_episode_rewards=True)
model.learn(TOTAL - model.num_timesteps, Preempted(), reset_num_timesteps="--count-anew" in sys.argv)
after, _ = evaluate_policy(model, envs, 2, return_episode_rewards=True)
print(*before, *after)
