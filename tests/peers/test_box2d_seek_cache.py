"""BipedalWalker's world outlives a reset, so some episodes need their order. Some pictures need those before them."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.box2d.bipedal_walker import BipedalWalker

from observerbench import start_run
from observerbench.replay.values.cache import clear_seek_caches
from tests.support.pictures import play


def walk(env, episodes):
    """Play at random, and yield the episode's number before each step."""
    env.action_space.seed(0)
    for number in range(episodes):
        env.reset(seed=None if number else 0)
        yield number
        while not any(env.step(env.action_space.sample())[2:4]):
            yield number


def test_many_pictures_of_a_walker_that_needs_its_order_cost_one_replay_of_the_history(monkeypatch):
    with start_run() as run:
        list(walk(run.wrap(gymnasium.make("BipedalWalker-v3", max_episode_steps=60)), 16))
    episodes = run.episodes
    late = max(number for number, episode in enumerate(episodes) if "in order" in (episode.verify().detail or ""))
    bare = gymnasium.make("BipedalWalker-v3", max_episode_steps=60, render_mode="rgb_array")
    pictures = [bare.render() for number in walk(bare, late + 1) if number == late]
    steps, step = [], BipedalWalker.step
    monkeypatch.setattr(BipedalWalker, "step", lambda self, action: steps.append(1) or step(self, action))
    assert np.array_equal(episodes[late].frame(20), pictures[20])
    assert len(steps) > sum(map(len, episodes[:late]))
    steps.clear()
    for before in (1, 30, 2, 25):
        assert np.array_equal(episodes[late].frame(before), pictures[before])
    assert len(steps) == 10
    clear_seek_caches()


@pytest.mark.parametrize("name", ["LunarLander-v3", "BipedalWalker-v3", "Taxi-v4"])
def test_a_picture_after_a_seek_is_that_of_a_loop_that_drew_every_step(name, store):
    for seed in (3, 4):
        episode, _ = play(gymnasium.make(name), store, 40, seed)
        _, pictures = play(gymnasium.make(name, render_mode="rgb_array"), store, 40, seed)
        for step in (20, 5, 30, 31, len(episode)):
            assert np.array_equal(episode.frame(step), pictures[step])
    for step in range(len(pictures)):
        clear_seek_caches()
        assert np.array_equal(episode.frame(step), pictures[step])
    clear_seek_caches()


@pytest.mark.parametrize("name", ["LunarLander-v3", "BipedalWalker-v3", "Taxi-v4"])
def test_a_branch_that_repeats_its_parent_has_the_same_pictures(name, store):
    parent, pictures = play(gymnasium.make(name, render_mode="rgb_array"), store, 40)
    actions = iter(parent.arrays()["actions"][30:])
    (branch,) = parent.branch(30, lambda observation: next(actions), max_steps=3).episodes
    assert all(np.array_equal(branch.frame(step), pictures[30 + step]) for step in range(4))
    clear_seek_caches()
