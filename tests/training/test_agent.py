"""`observations="agent"` is what a live loop got."""

import gymnasium
import pytest
from gymnasium import wrappers

from tests.support.loops import gymnasium_loop, single_loop
from tests.training.helpers import check_arrays, check_batches, check_dataset, lives, record_loop


def normalised():
    envs = gymnasium.make_vec("Pendulum-v1", 2, "sync", max_episode_steps=9)
    return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(envs))


@pytest.mark.parametrize(
    ("make", "loop"),
    [
        (lives, single_loop),
        (lambda: gymnasium.make_vec("ALE/Breakout-v5", 1, episodic_life=True), gymnasium_loop),
        (normalised, gymnasium_loop),
    ],
    ids=["gymnasium", "ale", "values"],
)
def test_every_read_equals_what_the_loop_kept(make, loop):
    episodes, kept = record_loop(make(), loop, 70)
    assert len(kept) > 1
    for check in (check_arrays, check_dataset, check_batches):
        check(episodes, kept)
