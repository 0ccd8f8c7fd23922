"""Small loops and environments for the tests of what must never stall or end a training run."""

import contextlib
import json
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from observerbench import open_store
from tests.support.environments import Counter

MARKER = "<not stored"


@contextlib.contextmanager
def notices():
    """Yield a list that holds the text of each of our warnings once the block has ended."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += [str(one.message) for one in caught if one.category.__module__.startswith("observerbench")]


def poles(count=2):
    return gymnasium.make_vec("CartPole-v1", count, "sync")


def action_for(envs):
    return np.zeros(envs.num_envs, int) if hasattr(envs, "num_envs") else 0


def play(envs, steps, **reset):
    envs.reset(seed=0, **reset)
    return [envs.step(action_for(envs)) for _ in range(steps)]


def lengths(run):
    return [len(episode) for episode in run.episodes]


class Telling(Counter):
    """Puts `make()` in the info of each reset and step, beside a plain value."""

    def __init__(self, make):
        super().__init__()
        self._make = make

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"odd": self._make(), "kept": 1}

    def step(self, action):
        return *super().step(action)[:4], {"odd": self._make(), "kept": 1}


def stored_infos():
    table = open_store().sql("select info_json from steps union all select reset_info_json from episodes")
    return [json.loads(text) for text in table[0].to_pylist()]


ALONE_OR_BATCHED = pytest.mark.parametrize(
    "build", [lambda make: make(), lambda make: SyncVectorEnv([make] * 2)], ids=["alone", "batched"]
)
