"""Holding each way of reading `agent` against what a live loop kept."""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from observerbench import TransitionDataset, start_run, transition_batches
from observerbench.recorder.atari.emulator import ale_py

ale_py()


class Scripted(gymnasium.Env):
    """Episodes of the given lengths, which terminate and are truncated by turns. No two steps are alike."""

    observation_space = spaces.Box(0, 1000, (2,), np.float32)
    action_space = spaces.Discrete(5)

    def __init__(self, lengths):
        self.lengths, self.number = lengths, -1

    def observe(self):
        return np.float32([self.number + 1, self.count + 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.count = self.number + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        over, odd = self.lengths[self.number : self.number + 1] == [self.count], self.number % 2 == 1
        return self.observe(), float(20 * self.number + self.count), over and not odd, over and odd, {}


class Camera(Scripted):
    observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)

    def observe(self):
        return self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8)


def lives():
    """Breakout, with an episode for each life."""
    env = wrappers.AtariPreprocessing(gymnasium.make("ALE/Breakout-v5", frameskip=1), terminal_on_life_loss=True)
    return wrappers.FrameStackObservation(env, 4)


def record_loop(envs, loop, steps, store=None):
    """The run's episodes, copy by copy, and the agent's episodes in the same order."""
    with start_run(store=store) as run:
        kept = loop(run.wrap(envs), steps, run.log)
    copies = range(getattr(envs, "num_envs", 1))
    episodes = [one for copy in copies for one in run.store.episodes(run.run_id, where=f"env_index = {copy}")]
    return episodes, [one for copy in copies for one in kept.of(copy)]


def transitions_kept(kept):
    def joined(name, part=slice(None)):
        return np.array([item for episode in kept for item in episode[name][part]])

    terminations, truncations = joined("ends").T
    return {
        "observations": joined("observations", slice(-1)),
        "next_observations": joined("observations", slice(1, None)),
        "actions": joined("actions"),
        "rewards": joined("rewards"),
        "terminations": terminations,
        "truncations": truncations,
    }


def assert_equal(found, expected):
    """In values, shapes and dtypes, for each of the keys expected."""
    for name, value in expected.items():
        if isinstance(value, dict):
            assert found[name].keys() == value.keys()
            assert_equal(found[name], value)
        elif isinstance(value, tuple):
            assert_equal(found[name], dict(enumerate(value)))
        else:
            np.testing.assert_array_equal(found[name], value, str(name), strict=True)


def check_dataset(episodes, kept):
    batch = TransitionDataset(episodes, "agent", extras=["value"])[:]
    assert_equal(batch, transitions_kept(kept))
    assert batch["extras"]["value"].tolist() == [value for episode in kept for value in episode["value"]]
    return batch


def check_arrays(episodes, kept):
    arrays, expected = [episode.arrays("agent") for episode in episodes], transitions_kept(kept)
    for one in arrays:
        one["next_observations"] = one["observations"][1:].copy()
        one["next_observations"][np.cumsum(one["episode_lengths"]) - 1] = one["final_observations"]
        one["observations"] = one["observations"][:-1]
    assert_equal({name: np.concatenate([one[name] for one in arrays]) for name in expected}, expected)


def check_batches(episodes, kept):
    (batch,) = transition_batches(episodes, 10**6, observations="agent")
    ids, expected = [episode.episode_id for episode in episodes], transitions_kept(kept)
    order = np.lexsort([batch["steps"], [ids.index(name) for name in batch["episode_ids"]]])
    assert_equal({name: batch[name][order] for name in expected}, expected)
