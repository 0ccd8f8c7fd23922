"""Stable-Baselines3's runs, on their way out of the store."""

import ast
import re

import d3rlpy
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from observerbench import export_episodes, import_dataset, open_store, start_run, verify_episodes
from tests.datasets.helpers import all_rows, checked_agent_episodes
from tests.support.cli import ROOT
from tests.support.loops import sb3_loop


def lives():
    return VecFrameStack(make_atari_env("ale_py:BreakoutNoFrameskip-v4", 1, wrapper_kwargs={"screen_size": 24}), 4)


@pytest.mark.parametrize("make", [lives, lambda: VecNormalize(make_vec_env("CartPole-v1", 2))], ids=["atari", "pole"])
def test_a_run_travels_in_an_archive_and_verifies(make, store):
    with start_run(config={"lr": 0.5}, labels={"sweep": "lr"}) as run:
        sb3_loop(run.wrap(make()), 40, run.log)
    import_dataset(export_episodes(run.episodes, "out.zip").path, store="new")
    assert all_rows("new") == all_rows(store)
    assert all(verify_episodes(open_store("new").episodes()))


def test_the_lives_of_one_game_are_apart_in_flat_parquet():
    with start_run() as run:
        kept = sb3_loop(run.wrap(lives()), 70, run.log)
    done = export_episodes(run.episodes, "out.parquet", format="parquet", observations="agent")
    first = run.episodes[0].episode_id
    assert checked_agent_episodes(done.path, kept.of(0))[:3] == [(first, 0), (first, 1), (first, 2)]
    assert done.steps == 70


def d3rlpy_recipe():
    """Return the guide's function, without running the training around it."""
    code = re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs/training.md").read_text(), re.M | re.S)[-1]
    (function,) = (node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef))
    namespace = {"d3rlpy": d3rlpy, "np": np}
    exec(ast.unparse(function), namespace)
    return namespace[function.name]


def test_the_d3rlpy_recipe_gives_every_transition_and_end_that_the_agent_got():
    with start_run() as run:
        played = sb3_loop(run.wrap(lives()), 200).of(0)
    episodes = list(d3rlpy_recipe()(run.episodes, lambda frames: frames.transpose(0, 3, 1, 2)))
    assert len(episodes) == len(played) > len(run.episodes)
    assert {episode.terminated for episode in episodes} == {True, False}
    pick = d3rlpy.dataset.BasicTransitionPicker()
    for episode, expected in zip(episodes, played, strict=True):
        seen, actions, rewards, ends, _ = expected.values()
        frames = np.transpose(seen, (0, 3, 1, 2))
        assert episode.transition_count == len(actions)
        for step, (terminated, _) in enumerate(ends):
            found = pick(episode, step)
            assert (found.action[0], found.reward[0], found.terminal) == (actions[step], rewards[step], terminated)
            assert np.array_equal(found.observation, frames[step])
            assert terminated or np.array_equal(found.next_observation, frames[step + 1])
