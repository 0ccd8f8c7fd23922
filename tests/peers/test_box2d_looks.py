"""BipedalWalker's world outlives a reset, so some of its episodes need their order."""

import gymnasium
import numpy as np
from gymnasium.envs.box2d.bipedal_walker import BipedalWalker

from observerbench import start_run
from observerbench.replay.values.looks import forget_looks


def test_many_pictures_of_a_walker_that_needs_its_order_cost_one_replay_of_the_history(monkeypatch):
    pictures = []
    with start_run() as run:
        env = run.wrap(gymnasium.make("BipedalWalker-v3", max_episode_steps=60, render_mode="rgb_array"))
        env.action_space.seed(0)
        for number in range(16):
            env.reset(seed=None if number else 0)
            pictures.append([env.render()])
            while not any(env.step(env.action_space.sample())[2:4]):
                if len(pictures[-1]) < 4:
                    pictures[-1].append(env.render())
    steps = []
    number = max(number for number, episode in enumerate(run.episodes) if "in order" in (episode.verify().detail or ""))
    step = BipedalWalker.step
    monkeypatch.setattr(BipedalWalker, "step", lambda self, action: steps.append(1) or step(self, action))
    assert np.array_equal(run.episodes[number].frame(2), pictures[number][2])
    assert len(steps) > sum(map(len, run.episodes[:number]))
    steps.clear()
    for before in (1, 3, 2):
        assert np.array_equal(run.episodes[number].frame(before), pictures[number][before])
    assert len(steps) == 1
    forget_looks()
