"""Stable-Baselines3's runs, on their way out of the store."""

import pytest
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from observerbench import export_episodes, import_dataset, open_store, start_run, verify_episodes
from tests.datasets.helpers import all_rows, checked_agent_episodes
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
