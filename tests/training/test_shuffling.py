"""`transition_batches` mixes early and late steps in every environment, within its bytes."""

import tracemalloc

import gymnasium
import numpy as np
import pytest

from observerbench import open_store, record, transition_batches
from tests.support.loops import single_loop
from tests.support.stores import alter
from tests.training.helpers import Camera, assert_equal, record_loop


def trend(batches):
    """The correlation of a transition's batch number with its step."""
    pairs = [(number, step) for number, batch in enumerate(batches) for step in batch["steps"]]
    return abs(np.corrcoef(np.transpose(pairs))[0, 1])


@pytest.mark.slow
def test_sixteen_long_episodes_of_values_do_not_come_in_the_order_played():
    episodes, _ = record_loop(gymnasium.make("Pendulum-v1", max_episode_steps=1000), single_loop, 16_000)
    assert trend(transition_batches(episodes)) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize(("game", "kind"), [("ms_pacman", "gray84"), ("amidar", "gray84")], ids=["cut", "whole"])
def test_the_screens_of_other_games_than_pong_do_not_either(game, kind):
    episodes = record("atari", game=game, policy="random", episodes=6, max_steps=200).episodes
    assert trend(transition_batches(episodes, observations=kind, buffer_size=64)) < 0.35


def test_a_checkpoint_that_fails_its_digests_is_passed_over(store):
    (episode,) = record("atari", game="breakout", policy="random", max_steps=200, seed=1).episodes
    seen, states = episode.arrays("gray84")["observations"], []
    alter(store, "checkpoints", lambda row: states.append(row["state"]) or row.update(state=states[0]))
    assert len(states) > 1
    (batch,) = transition_batches(open_store().episodes(), 200, observations="gray84")
    assert sorted(batch["steps"]) == list(range(len(episode)))
    assert_equal(batch, {"observations": seen[batch["steps"]], "next_observations": seen[batch["steps"] + 1]})


def test_the_buffer_holds_about_as_many_bytes_as_it_is_given():
    episodes, _ = record_loop(Camera([100] * 12), single_loop, 1200)

    def held(limit):
        tracemalloc.start()
        batches = transition_batches(episodes, 4, frame_stack=4, buffer_size=None, buffer_bytes=limit)
        most = max(tracemalloc.get_traced_memory()[0] for _ in batches)
        tracemalloc.stop()
        return most

    assert 0.8 < (held(7_000_000) - held(2_000_000)) / 5_000_000 < 1.2
