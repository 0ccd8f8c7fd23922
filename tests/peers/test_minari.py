"""Minari exports of what Stable-Baselines3's wrappers and MuJoCo give."""

import gymnasium
import minari
import numpy as np
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from observerbench import export_episodes, import_dataset, open_store
from tests.datasets.helpers import recorded, stock
from tests.support.loops import sb3_loop
from tests.training.helpers import record_loop


def test_the_lives_of_one_game_are_exported_apart_with_their_extras():
    stock().close()
    episodes, kept = record_loop(VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", 1, seed=0), 4), sb3_loop, 70)
    done = export_episodes(episodes, "out", format="minari", dataset_id="lives-v0", observations="agent")
    dataset = minari.MinariDataset(done.path / "data")
    assert (done.episodes, done.steps) == (len(kept), 70)
    assert len(kept) > len(episodes)
    assert [metadata["part"] for metadata in dataset.storage.get_episode_metadata(range(2))] == [0, 1]
    for episode, live in zip(dataset, kept, strict=True):
        assert np.array_equal(episode.observations, live["observations"])
        assert episode.rewards.tolist() == live["rewards"]
        assert episode.terminations[-1] or episode.truncations[-1]
        assert episode.infos["obench_extras"]["value"][1:].tolist() == live["value"]


def test_the_infos_that_only_hoppers_steps_give_are_kept(store):
    (episode,) = recorded(gymnasium.make("Hopper-v5"), store, [0], steps=5, choose=lambda step: np.ones(3, np.float32))
    done = export_episodes([episode], "out", format="minari", dataset_id="hopper-v0")
    dataset = minari.MinariDataset(done.path / "data")
    env = dataset.recover_environment()
    env.reset(seed=0)
    speeds = [env.step(action)[4]["x_velocity"] for action in dataset[0].actions]
    assert np.array_equal(dataset[0].infos["x_velocity"], [np.nan, *speeds], equal_nan=True)
    assert "info['x_velocity']" in done.notes[0]
    assert import_dataset(done.path, store="back").notes == []
    assert open_store("back").episodes()[0].verify().ok
