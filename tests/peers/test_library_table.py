"""The table in docs/libraries.md says what really works with each library."""

import re
from contextlib import closing
from functools import partial

import envpool
import gymnasium
import numpy as np
import pytest
import supersuit
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from observerbench import CannotVerifyError, TransitionDataset, open_store, start_run
from observerbench.inspection.episode import log_of
from observerbench.recorder.atari.emulator import ale_py
from observerbench.replay.episodes.kind import Form, kind_of
from tests.support.cli import ROOT
from tests.support.loops import gymnasium_loop, sb3_loop, single_loop
from tests.support.multi_agent import make_game, play
from tests.support.vectors import Walks

STEPS = 30


def wrapped(make, loop):
    ale_py()
    return "`run.wrap`", lambda run: loop(run.wrap(make()))


def zeros(envs):
    envs.reset()
    for _ in range(STEPS):
        envs.step(np.zeros(envs.num_envs, int))


def log_arrays(run):
    seen, flags = np.arange(8.0).reshape(4, 2), np.zeros((3, 2), bool)
    run.log_rollout(
        observations=seen[:3], actions=flags, rewards=seen[:3], next_observations=seen[1:], terminations=flags
    )


single, vector, sb3 = (partial(loop, steps=STEPS) for loop in (single_loop, gymnasium_loop, sb3_loop))
poles, spread = partial(gymnasium.make_vec, "CartPole-v1", 2), partial(make_game, "parallel", "mpe/simple_spread")
SET_UPS = {
    "Gymnasium, one environment": wrapped(partial(gymnasium.make, "CartPole-v1"), single),
    "Gymnasium, `SyncVectorEnv`": wrapped(partial(poles, "sync"), vector),
    "Gymnasium, `AsyncVectorEnv`": wrapped(partial(poles, "async"), vector),
    "Gymnasium, a NumPy vector such as `CartPoleVectorEnv`": wrapped(poles, vector),
    "ALE, one game": wrapped(partial(gymnasium.make, "ALE/Breakout-v5"), single),
    "ALE, `AtariVectorEnv`": wrapped(partial(gymnasium.make_vec, "ALE/Breakout-v5", 2), vector),
    "Stable-Baselines3, `DummyVecEnv`": wrapped(partial(make_vec_env, "CartPole-v1", 2, vec_env_cls=DummyVecEnv), sb3),
    "Stable-Baselines3, `SubprocVecEnv`": wrapped(
        partial(make_vec_env, "CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}), sb3
    ),
    "EnvPool": wrapped(partial(envpool.make_gymnasium, "CartPole-v1", num_envs=2), zeros),
    "PettingZoo, parallel": wrapped(spread, play),
    "PettingZoo, turn-based": wrapped(partial(make_game, "aec", "classic/tictactoe"), play),
    "SuperSuit's vectors": wrapped(lambda: supersuit.pettingzoo_env_to_vec_env_v1(spread()), zeros),
    "A `VecEnv` of your own": wrapped(Walks, sb3),
    "Arrays from JAX, torch or NumPy": ("`run.log_rollout`", log_arrays),
}
TEXT = (ROOT / "docs" / "libraries.md").read_text()
TABLE = {row[0]: row[1:] for row in re.findall(r"^\| (.+) \| (.+) \| (yes|no) \| (yes|no) \| (yes|no) \|$", TEXT, re.M)}


def restores(episode):
    try:
        with closing(episode.env_at(1)) as env:
            return env.current_observation is not None
    except CannotVerifyError:
        return False


def test_the_table_has_these_rows():
    assert list(TABLE) == list(SET_UPS)


@pytest.mark.parametrize("library", SET_UPS)
def test_each_row_is_true(library):
    method, record = SET_UPS[library]
    with start_run() as run:
        record(run)
    episode = [one for one in run.episodes if len(one) > 1][-1]
    dataset = TransitionDataset(run.episodes, observations="agent", agent=next(iter(episode.agents), None))
    found = episode.verify().ok, restores(episode), len(dataset[:]["rewards"]) == len(dataset) > 0
    assert TABLE[library] == (method, *("yes" if works else "no" for works in found))


@pytest.mark.parametrize(
    ("form", "set_up"),
    [
        (Form.POOL_GAME, wrapped(partial(envpool.make_gymnasium, "Pong-v5"), zeros)),
        (Form.VECTOR_COPY, SET_UPS["EnvPool"]),
        (Form.MULTI_AGENT, SET_UPS["PettingZoo, parallel"]),
        (Form.OUTSIDE, SET_UPS["SuperSuit's vectors"]),
    ],
)
def test_a_recording_has_its_form(form, set_up):
    with start_run() as run:
        set_up[1](run)
    assert {kind_of(log_of(episode)).form for episode in run.episodes} == {form}


@pytest.mark.parametrize("number", range(3))
def test_the_examples_run(number):
    code = re.findall(r"^```py\n(.*?)^```$", TEXT, re.M | re.S)[number]
    exec(compile(code, "libraries.md", "exec"), {"__name__": "__main__"})
    assert open_store().episodes()
