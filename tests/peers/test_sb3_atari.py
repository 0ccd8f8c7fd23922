"""Atari in Stable-Baselines3's vectors, under wrappers that no replay can follow."""

from functools import partial

import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from observerbench import open_store, start_run, verify_episodes
from tests.support.atari_wrappers import Scores, check_games, own_wrappers, short_game
from tests.support.loops import check_recording, sb3_loop
from tests.support.stores import alter

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
VECTORS = {
    "dummy": DummyVecEnv,
    "forked": partial(SubprocVecEnv, start_method="fork"),
    "spawned": partial(SubprocVecEnv, start_method="spawn"),
}


def scored(wrappers, scores, copy):
    return wrappers(Scores(short_game(), scores, copy))


def normalised(envs):
    return VecNormalize(VecTransposeImage(VecFrameStack(envs, 2)))


@pytest.mark.parametrize("vector", VECTORS)
@pytest.mark.parametrize(
    ("wrappers", "top"),
    [(own_wrappers, partial(VecFrameStack, n_stack=4)), (AtariWrapper, normalised)],
    ids=["own", "normalised"],
)
def test_an_episode_is_a_whole_game_with_the_agents_values(wrappers, top, vector, obench, tmp_path):
    makers = [partial(scored, wrappers, tmp_path, copy) for copy in range(2)]
    check_recording(lambda wrap: top(VECTORS[vector](makers)), sb3_loop, 330)
    check_games(obench, tmp_path, 2)
    assert obench.rows("select count(*) as n from extras") == [{"n": 2 * 330}]


@pytest.mark.parametrize("vector", ["dummy", "forked"])
@pytest.mark.parametrize(
    "wrappers", [partial(AtariWrapper, terminal_on_life_loss=False), lambda env: own_wrappers(env)]
)
def test_a_reset_by_env_method_is_heard(wrappers, vector):
    with start_run() as run:
        envs = run.wrap(VECTORS[vector]([lambda: wrappers(short_game())] * 2))
        envs.reset()
        envs.step(np.array([1, 1]))
        ((first, _),) = envs.env_method("reset", indices=[1])
        after = envs.step(np.array([2, 2]))[0][1]
        envs.close()
    arrays = run.store.episodes(run.run_id, where="env_index = 1")[-1].arrays("agent")
    np.testing.assert_array_equal(arrays["observations"][-2:], [first, after])
    assert len(run.episodes) == (3 if isinstance(wrappers, partial) else 2)  # with lives as episodes, the game goes on
    assert all(verify_episodes(run.episodes))


def test_a_stack_keeps_the_frames_from_before_a_reset_by_env_method(store):
    with start_run() as run:
        copy = partial(AtariWrapper, short_game(), terminal_on_life_loss=False)
        envs = run.wrap(VecFrameStack(DummyVecEnv([copy]), 4))
        envs.reset()
        for _ in range(40):
            envs.step(np.array([1]))
        envs.env_method("reset")
        seen = [envs.step(np.array([2]))[0][0].copy() for _ in range(6)]
    np.testing.assert_array_equal(run.episodes[1].arrays("agent")["observations"][1:], seen)
    assert all(verify_episodes(run.episodes))
    alter(store, "atari_steps", lambda row: row.update(agent_observation=None))
    assert [result.outcome for result in verify_episodes(open_store().episodes())] == ["match", "diverged"]
