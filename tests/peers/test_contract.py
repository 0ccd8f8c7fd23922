"""The contract of `tests/support/contract.py`, over Stable-Baselines3's vector environments and EnvPool."""

import ale_py
import envpool
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.vector import NormalizeReward
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from observerbench import open_store, start_run, verify_episodes
from tests.support.contract import LiveContract, Wrapped
from tests.support.loops import gymnasium_loop, sb3_loop

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
gymnasium.register_envs(ale_py)


def pole():
    return Monitor(gymnasium.make("CartPole-v1", max_episode_steps=14))


def skiing():
    env = Monitor(gymnasium.make("SkiingNoFrameskip-v4", max_num_frames_per_episode=70))
    return AtariWrapper(env, noop_max=0, terminal_on_life_loss=False, clip_reward=False)


def forked(makers):
    return SubprocVecEnv(makers, "fork")


def stacked(envs):
    return VecTransposeImage(VecFrameStack(envs, 2))


def vector(kind, make, top=lambda envs: envs, inside=False, **options):
    def make_envs(wrap):
        return wrap(top(kind([(lambda: wrap(make())) if inside else make] * 2)))

    return Wrapped(make_envs, sb3_loop, **options)


WAYS = {
    "DummyVecEnv": vector(DummyVecEnv, pole),
    "SubprocVecEnv": vector(forked, pole),
    "VecNormalize": vector(DummyVecEnv, pole, VecNormalize, true_reward=1),
    "VecFrameStack over subprocesses": vector(forked, pole, lambda envs: VecFrameStack(envs, 3)),
    "Atari": vector(DummyVecEnv, skiing, stacked, compact=True),
    "Atari in workers": vector(forked, skiing, stacked, inside=True, compact=True),
}


@pytest.fixture(scope="class")
def way(request):
    return request.param


@pytest.mark.parametrize("way", WAYS.values(), ids=list(WAYS), indirect=True)
class TestSb3(LiveContract):
    pass


def pool(task, top=lambda envs: envs, **options):
    def make_envs(wrap):
        envs = VectorWrapper(wrap(top(envpool.make_gymnasium(task, num_envs=2, max_episode_steps=14))))
        envs.action_space = batch_space(envs.single_action_space, 2)  # a pool has only that of one copy
        return envs

    return Wrapped(make_envs, gymnasium_loop, **options)


POOLS = {
    "CartPole": pool("CartPole-v1"),
    "under a wrapper": pool("CartPole-v1", NormalizeReward, true_reward=1),
    "Atari": pool("Skiing-v5"),
}


@pytest.mark.filterwarnings("ignore:.*seeds are fixed", "ignore:.*precision lowered")
@pytest.mark.parametrize("way", POOLS.values(), ids=list(POOLS), indirect=True)
class TestEnvPool(LiveContract):
    def test_an_error_ends_every_open_episode_and_keeps_its_steps(self, way, store):
        """A pool refuses no action of the right shape, so the error comes while the loop waits for its answer."""

        def fail():
            raise MemoryError

        with start_run() as run:
            envs = way.make(run.wrap)
            envs.reset()
            for _ in range(3):
                envs.step(np.zeros(2, int))
            envs.unwrapped._recv = fail
            with pytest.raises(MemoryError):
                envs.step(np.zeros(2, int))
        assert [(len(one), one.end_reason) for one in run.episodes] == [(3, "error")] * 2
        assert all(verify_episodes(open_store(store).episodes()))
