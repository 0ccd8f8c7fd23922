"""Reading what an Atari agent got from wrappers that give it other spaces than a game has."""

import gymnasium
import minari
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces, wrappers

from observerbench import TransitionDataset, export_episodes, transition_batches
from tests.support.ledger import stacked
from tests.support.loops import single_loop
from tests.training.helpers import assert_equal, record_loop

SHARES = spaces.Box(0, 1, (128,), np.float32)


def scaled(env):
    return wrappers.TransformObservation(env, lambda ram: np.float32(ram / 255), SHARES)


def steered(env):
    env = wrappers.TransformAction(env, lambda push: 2 + int(push[0] > 0), spaces.Box(-1, 1, (2,), np.float32))
    space = spaces.Dict(paddle=spaces.Box(0, 255, (1,), np.uint8), shares=SHARES)
    return wrappers.TransformObservation(
        env, lambda ram: {"paddle": ram[72:73], "shares": np.float32(ram / 255)}, space
    )


@pytest.mark.parametrize("wrap", [scaled, steered])
def test_every_read_has_the_agents_own_spaces(wrap):
    episodes, (kept,) = record_loop(wrap(gymnasium.make("ALE/Breakout-v5", obs_type="ram")), single_loop, 9)
    whole = {"observations": stacked(kept["observations"]), "actions": stacked(kept["actions"])}
    transitions = whole | {"observations": stacked(kept["observations"][:-1])}
    assert len(episodes[0].arrays("ram")["observations"]) == 10
    assert_equal(episodes[0].arrays("agent"), whole)
    assert_equal(TransitionDataset(episodes, "agent")[:], transitions)
    (batch,) = transition_batches(episodes, observations="agent")
    assert_equal({"actions": batch["actions"][batch["steps"].argsort()]}, {"actions": whole["actions"]})
    rows = pq.read_table(export_episodes(episodes, "flat.parquet", format="parquet", observations="agent").path)
    np.testing.assert_equal(stacked(rows["observation"].to_pylist()), transitions["observations"])
    done = export_episodes(episodes, ".", format="minari", dataset_id="tied-v0", observations="agent")
    assert_equal(vars(minari.MinariDataset(done.path / "data")[0]), whole)
