"""Loops whose rewards pass through wrappers. `test_reward_source.py` runs this file on the release and on today's code.

Each Pendulum plays the same episode, so the environment's own return is the same in all of them.
"""

import warnings
from functools import partial

import ale_py
import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from observerbench import RecordEpisodes, import_arrays, start_run

gymnasium.register_envs(ale_py)
STEPS = 5


class Doubled(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, 2 * reward, *rest


def pendulum(*layers):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=STEPS)
    for layer in layers:
        env = layer(env)
    return env


def lives():
    env = gymnasium.make("BreakoutNoFrameskip-v4", obs_type="ram", max_episode_steps=STEPS)
    return Doubled(env)  # nothing tells it from a wrapper that ends an episode at a lost life


def play(env):
    env.reset(seed=0)
    for _ in range(STEPS):
        env.step(np.zeros(env.action_space.shape, env.action_space.dtype))
    env.close()


def train(name, make):
    with start_run(policy=name) as run:
        play(run.wrap(make()))


def main():
    stacks = {"plain": (), "actions": (wrappers.ClipAction,), "scaled": (wrappers.NormalizeReward,), "own": (Doubled,)}
    for name, layers in stacks.items():
        make = partial(pendulum, *layers)
        play(RecordEpisodes(make(), policy=f"wrapper {name}"))
        train(f"lone {name}", make)
        train(f"sync {name}", partial(SyncVectorEnv, [make]))
        train(f"async {name}", partial(AsyncVectorEnv, [make]))
    train("vector scaled", lambda: wrappers.vector.NormalizeReward(AsyncVectorEnv([pendulum])))
    train("whole", lambda: wrappers.vector.NormalizeReward(gymnasium.make_vec("CartPole-v1")))
    train("lives", lives)
    train("compact", lambda: wrappers.ClipReward(gymnasium.make("ALE/Pong-v5"), 0, 1))
    arrays = {"observations": np.zeros((2, 3), np.float32), "actions": np.zeros((1, 1), np.float32), "rewards": [1.0]}
    import_arrays([arrays | {"terminations": [True], "truncations": [False]}], policy="import")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
