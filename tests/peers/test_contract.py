"""The contract of `tests/support/contract.py`, over Stable-Baselines3's vector environments."""

import ale_py
import gymnasium
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from tests.support.contract import LiveContract, Wrapped
from tests.support.loops import sb3_loop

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
