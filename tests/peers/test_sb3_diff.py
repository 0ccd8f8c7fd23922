"""Is my training reproducible? `obench diff` on runs of Stable-Baselines3's PPO."""

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper

from observerbench import diff_runs, start_run

COPIES, FLIPPED_AT = 4, 332


class FlipOneBit(VecEnvWrapper):
    """Flips the last bit of copy 2's action, in the step that brings the model's own count to `FLIPPED_AT`."""

    model = None

    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        if self.model is not None and self.model.num_timesteps + COPIES == FLIPPED_AT:
            actions = actions.copy()
            actions.view(np.uint32)[2] ^= 1
        self.venv.step_async(actions)

    def step_wait(self):
        return self.venv.step_wait()


def train(name, flip=False, rate=3e-4):
    with start_run(name=name, config={"rate": rate}, sync_tensorboard=True) as run:
        envs = FlipOneBit(run.wrap(make_vec_env("Pendulum-v1", COPIES, env_kwargs={"max_episode_steps": 30})))
        model = PPO("MlpPolicy", envs, rate, n_steps=64, n_epochs=2, seed=1, tensorboard_log=name, device="cpu")
        envs.model = model if flip else None
        model.learn(512)


def test_seeded_runs_are_the_same_until_a_bit_or_a_setting_changes(obench):
    train("a"), train("b"), train("flipped", flip=True), train("faster", rate=1e-3)
    told = obench("diff", "a", "b").out
    assert "All 512 steps are the same" in told and "time/fps" in told and "first scalar" not in told

    found = diff_runs("a", "flipped")
    assert (found.global_step, found.env_index, found.channel, found.moved_first) == (FLIPPED_AT, 2, "action", "agent")
    assert (found.a.view(np.uint32) ^ found.b.view(np.uint32)).tolist() == [1]
    assert f"part at global step {FLIPPED_AT}, in copy 2" in obench("diff", "a", "flipped", status=1).out

    found = diff_runs("a", "faster")  # its first update comes after one rollout
    assert (found.global_step, found.moved_first, found.settings["config.rate"]) == (260, "agent", (3e-4, 1e-3))
    assert found.scalar.global_step == 512
