"""`observations="agent"` is what a live loop got."""

import gymnasium
import pytest
from gymnasium import wrappers

from observerbench.recorder.atari.emulator import ale_py
from tests.support.loops import gymnasium_loop, single_loop
from tests.training.helpers import check_parts, record_loop

ale_py()


def breakout(**settings):
    env = gymnasium.make("ALE/Breakout-v5", frameskip=1)
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env, **settings), 4)


def normalised():
    envs = gymnasium.make_vec("Pendulum-v1", 2, "sync", max_episode_steps=9)
    return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(envs))


@pytest.mark.parametrize(
    ("make", "loop"),
    [
        (lambda: breakout(terminal_on_life_loss=True), single_loop),
        (lambda: gymnasium.make_vec("ALE/Breakout-v5", 1, episodic_life=True), gymnasium_loop),
        (normalised, gymnasium_loop),
    ],
    ids=["gymnasium", "ale", "values"],
)
def test_every_read_equals_what_the_loop_kept(make, loop):
    check_parts(*record_loop(make(), loop, 70))
