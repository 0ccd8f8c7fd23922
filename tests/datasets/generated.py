"""Generated spaces, infos, options and seeds, and an environment that plays them."""

from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

NAMES = st.sampled_from(["a", "b", "ü x", "_c", "%41"])
ODD_NAMES = NAMES | st.sampled_from(["", ".", "a/b", 3, "obench_present"])
SEEDS = st.none() | st.integers(0, 2**64 - 1) | st.sampled_from([0, 2**63, 2**64 - 1])

_SHAPES = st.sampled_from([(), (1,), (3,), (2, 3), (2, 1, 2)])
_DTYPES = st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64, np.uint8, np.uint64, np.bool_])
_TEXT = st.text("ab é\n", max_size=3)
_SCALARS = [st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(), _TEXT]

_LEAF_SPACES = st.one_of(
    st.builds(spaces.Box, st.just(0), st.just(100), _SHAPES, st.sampled_from([np.float32, np.float64, np.int16])),
    st.builds(spaces.Box, st.just(0), st.just(255), st.sampled_from([(32, 32), (32, 33, 3)]), st.just(np.uint8)),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(spaces.MultiDiscrete, st.sampled_from([[2, 3], [[2, 3], [4, 5]]])),
    st.builds(spaces.MultiBinary, st.sampled_from([3, (2, 2)])),
    st.builds(spaces.Text, st.just(4), min_length=st.just(0), charset=st.just("ab é")),
)
SPACES = st.recursive(
    _LEAF_SPACES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)
        | st.dictionaries(NAMES, inner, min_size=1, max_size=2).map(spaces.Dict)
    ),
    max_leaves=3,
)

_KINDS = st.sampled_from(_SCALARS) | st.builds(arrays.arrays, _DTYPES, _SHAPES.filter(len))
"""Strategies for the values of one regular column."""
_ANYTHING = st.one_of(
    *_SCALARS,
    st.sampled_from(
        [None, b"\0", "a\0", 2**64, 2**64 - 1, 2**53 + 1, 1j, {}, [], [1, [2]], [2**53 + 1, 0.5], [1, "a"]]
    ),
    st.sampled_from([["a", "b"], (1, 2), {"a": 1}, np.zeros((2, 0)), np.datetime64(1, "s"), np.array(["a", "bc"])]),
    arrays.arrays(_DTYPES, _SHAPES),
)


def _trees(names, leaves):
    return st.dictionaries(names, leaves | st.dictionaries(names, leaves, min_size=1, max_size=2), max_size=3)


REGULAR_OPTIONS = st.none() | _trees(NAMES, _KINDS.flatmap(lambda kind: kind))
ANY_OPTIONS = st.none() | _trees(ODD_NAMES, _ANYTHING)


def regular_infos(count):
    """As Minari takes them: a list for each key."""
    return _trees(NAMES, _KINDS.flatmap(lambda kind: st.lists(kind, min_size=count, max_size=count)))


@st.composite
def any_infos(draw, count):
    """A dictionary for the reset and each step. A key keeps to one kind of value or not, and may be missing."""
    kinds = draw(_trees(ODD_NAMES, _KINDS | st.just(_ANYTHING)))
    gaps = draw(st.booleans())

    def info(tree):
        kept = (key for key in tree if not (gaps and draw(st.booleans())))
        return {key: info(tree[key]) if isinstance(tree[key], dict) else draw(tree[key]) for key in kept}

    return [info(kinds) for _ in range(count)]


class Script(NamedTuple):
    seed: object
    options: object
    observations: list
    actions: list
    rewards: list
    terminated: bool
    infos: object


@st.composite
def scripts(draw, observation_space, action_space, options, infos):
    steps = draw(st.integers(1, 3))
    for space in (observation_space, action_space):
        space.seed(draw(st.integers(0, 999)))
    return Script(
        draw(SEEDS),
        draw(options),
        [observation_space.sample() for _ in range(steps + 1)],
        [action_space.sample() for _ in range(steps)],
        draw(st.lists(st.floats(), min_size=steps, max_size=steps)),
        draw(st.booleans()),
        draw(infos(steps + 1)),
    )


@st.composite
def datasets(draw, options, infos):
    """Two spaces, and the scripts of some episodes in them."""
    pair = draw(SPACES), draw(SPACES)
    return *pair, draw(st.lists(scripts(*pair, options, infos), min_size=1, max_size=2))


class Scripted(gymnasium.Env):
    def __init__(self, observation_space, action_space, episodes):
        self.observation_space, self.action_space, self._episodes = observation_space, action_space, iter(episodes)

    def reset(self, *, seed=None, options=None):
        self._script, self._step = next(self._episodes), 0
        return self._script.observations[0], self._script.infos[0]

    def step(self, action):
        script, self._step = self._script, self._step + 1
        last = self._step == len(script.actions)
        ends = last and script.terminated, last and not script.terminated
        return script.observations[self._step], script.rewards[self._step - 1], *ends, script.infos[self._step]
