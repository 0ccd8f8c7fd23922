"""Real set-ups record the environment's own returns beneath any wrappers, in any process, and verify with no flag."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from observerbench import CannotVerifyError, start_run, verify_episodes
from tests.support.loops import gymnasium_loop, sb3_loop, single_loop
from tests.support.stacks import Randomised, Repeat, check_beneath, cleanrl_continuous

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

hopper = partial(gymnasium.make, "Hopper-v5", max_episode_steps=18)
WAYS = {
    "one": (lambda make: make(), single_loop),
    "Sync": (lambda make: SyncVectorEnv([make] * 2), gymnasium_loop),
    "Async": (lambda make: AsyncVectorEnv([make] * 2), gymnasium_loop),
    "DummyVecEnv": (lambda make: DummyVecEnv([make] * 2), sb3_loop),
    "SubprocVecEnv": (lambda make: SubprocVecEnv([make] * 2, "fork"), sb3_loop),
}


@pytest.mark.parametrize("stack", [cleanrl_continuous, Repeat, Randomised])
@pytest.mark.parametrize("way", WAYS)
def test_each_stack_in_each_way(way, stack):
    together, loop = WAYS[way]
    check_beneath(together, hopper, stack, loop, 45)


@pytest.mark.parametrize("stack", [Monitor, lambda env: Monitor(Repeat(Randomised(env)))], ids=["plain", "own"])
@pytest.mark.parametrize("way", ["DummyVecEnv", "SubprocVecEnv"])
def test_sb3s_stacks(way, stack):
    run = check_beneath(lambda make: VecFrameStack(VecNormalize(WAYS[way][0](make)), 2), hopper, stack, sb3_loop, 45)
    with pytest.raises(CannotVerifyError, match='observations="env"'):
        run.episodes[-1].env_at(0)


def test_returns_equal_those_of_sb3s_monitor_in_spawned_workers():
    def make():
        return gymnasium.wrappers.NormalizeReward(Monitor(gymnasium.make("Pendulum-v1", max_episode_steps=9)))

    with start_run() as run:
        envs = run.wrap(VecNormalize(SubprocVecEnv([make], "spawn")))
        envs.reset()
        for _ in range(27):
            envs.step(np.ones((1, 1), np.float32))
        (returns,) = envs.env_method("get_episode_rewards")
        envs.close()
    assert [episode.total_reward for episode in run.episodes] == returns and len(returns) == 3
    assert all(verify_episodes(run.episodes))


def test_masses_that_were_changed_before_the_wrap_and_a_state_that_was_set_after_a_reset_replay():
    env = hopper()
    env.unwrapped.model.body_mass[2] = 9.0
    with start_run() as run:
        env = run.wrap(env)
        for _ in range(2):
            env.reset()
            env.unwrapped.set_state(env.unwrapped.init_qpos + 0.01, env.unwrapped.init_qvel)
            seen = [env.step(np.ones(3, np.float32))[0] for _ in range(4)]
    last = run.episodes[-1]
    assert last.verify().ok and "model.body_mass" in last.verify().detail
    np.testing.assert_array_equal(last.env_at(0).step(np.ones(3, np.float32))[0], seen[0])


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "LunarLanderContinuous-v3"])
def test_a_planner_in_the_environment_itself_is_never_a_divergence(env_id):
    with start_run() as run:
        env = run.wrap(gymnasium.wrappers.ClipAction(gymnasium.make(env_id)))
        env.reset(seed=0)
        action, total = np.full(env.action_space.shape, 0.3, np.float32), 0.0
        for _ in range(5):
            env.unwrapped.step(-action)
            total += env.step(action)[1]
    (episode,) = run.episodes
    assert (len(episode), episode.total_reward) == (5, total)
    result = episode.verify()
    assert result.ok or ("Lunar" in env_id and result.outcome == "cannot_verify" and "step" in result.detail)


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "MountainCarContinuous-v0"])
@pytest.mark.parametrize("way", ["one", "Sync", "Async"])
def test_a_tensor_as_the_action_matches(way, env_id):
    with start_run() as run:
        envs = run.wrap(WAYS[way][0](partial(gymnasium.make, env_id, disable_env_checker=True)))
        envs.reset(seed=0)
        for action in torch.rand(40, *envs.action_space.shape, generator=torch.manual_seed(0)):
            envs.step(action)
        envs.close()
    assert {result.outcome for result in verify_episodes(run.episodes)} == {"match"}


def test_minigrid_under_its_wrapper_matches_and_has_pictures():
    with start_run() as run:
        make = partial(gymnasium.make, "MiniGrid-DoorKey-5x5-v0", max_episode_steps=8)
        gymnasium_loop(run.wrap(AsyncVectorEnv([lambda: ImgObsWrapper(make())] * 2)), 30)
    last = run.episodes[-1]
    assert last.verify().ok and "in order" not in last.verify().detail
    assert last.frame(1).shape == (160, 160, 3)
    assert "mission" in last.env_at(0, observations="env").current_observation
