"""A method that the user has replaced on an environment itself is heard as any other is."""

import gymnasium
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation

from tests.support.loops import check_recording, gymnasium_loop


def with_own_step(env):
    step = env.step
    env.step = lambda action: step(action)
    return env


def pole():
    return gymnasium.make("CartPole-v1", max_episode_steps=9)


def pole_with_own_core():
    with_own_step((env := pole()).unwrapped)
    return NormalizeObservation(env)


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_own_step(SyncVectorEnv([pole] * 2)),
        lambda: SyncVectorEnv([lambda: with_own_step(NormalizeObservation(pole()))] * 2),
        lambda: SyncVectorEnv([pole_with_own_core] * 2),
    ],
    ids=["the vector", "a copy", "the unwrapped environment"],
)
def test_its_steps_are_recorded(make):
    run = check_recording(lambda wrap: make(), gymnasium_loop, 25)
    assert all(episode.total_reward == len(episode) for episode in run.episodes)
