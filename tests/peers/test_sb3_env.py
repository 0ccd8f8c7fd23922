"""The environment's own steps, and its infos, under Stable-Baselines3's vector environments."""

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from observerbench import start_run
from tests.support.ledger import Ledger, Repeat
from tests.support.loops import sb3_loop


def repeated():
    return Repeat(gymnasium.make("tests/Drift-v0"), (1, 2))


@pytest.mark.parametrize("vectorise", [DummyVecEnv, lambda makers: SubprocVecEnv(makers, "fork")])
def test_each_copy_gives_its_own_steps_and_infos(vectorise):
    ledgers = [Ledger(gymnasium.make("tests/Drift-v0")) for _ in range(2)]
    for ledger in ledgers:
        ledger.episodes.append([])
    sb3_loop(DummyVecEnv([lambda ledger=ledger: Repeat(ledger, (1, 2)) for ledger in ledgers]), 25)
    with start_run() as run:
        sb3_loop(run.wrap(VecNormalize(vectorise([repeated] * 2))), 25)
    for copy, ledger in enumerate(ledgers):
        parts = [part for part in ledger.episodes[0] if part["rows"]]
        for episode, part in zip(run.store.episodes(where=f"env_index = {copy}"), parts, strict=True):
            own, (actions, rewards, *_) = episode.arrays("env"), zip(*part["rows"], strict=True)
            np.testing.assert_array_equal(own["observations"], part["observations"])
            np.testing.assert_array_equal(own["actions"], actions)
            np.testing.assert_array_equal(own["rewards"], rewards)
            assert episode.infos()["count"].tolist() == np.bincount(own["steps"]).cumsum().tolist()
