"""Values that must never stall or end a training run: huge ones, endless ones, and those with no stored form."""

import contextlib
import dataclasses
import json
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from observerbench import InputError, RecordEpisodes, open_store, start_run, verify_episodes
from tests.support.environments import Counter
from tests.support.guests import (
    ALONE_OR_BATCHED,
    MARKER,
    Telling,
    action_for,
    lengths,
    notices,
    play,
    poles,
    stored_infos,
)

pytestmark = pytest.mark.usefixtures("watchdog")


# Values beyond the size of one journal record


class Camera(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, height=480, width=640):
        self.observation_space = spaces.Box(0, 255, (height, width, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        picture = np.full(self.observation_space.shape, self.np_random.integers(256), np.uint8)
        return picture, 1.0, True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("count", "mode"), [(64, AutoresetMode.SAME_STEP), (80, AutoresetMode.NEXT_STEP)])
def test_many_copies_of_large_pictures_are_recorded(count, mode):
    with start_run() as run:
        envs = run.wrap(SyncVectorEnv([Camera] * count, autoreset_mode=mode))
        first = envs.reset(seed=0)[0][-1].copy()
        observations, *_, infos = envs.step(action_for(envs))
    assert lengths(run) == [1] * count
    (last,) = run.store.episodes(where=f"env_index = {count - 1}")
    assert np.array_equal(last.arrays()["observations"], [first, infos.get("final_obs", observations)[-1]])


def test_large_extras_for_many_copies_are_recorded():
    with start_run() as run:
        envs = run.wrap(poles(9))
        envs.reset(seed=0)
        run.log(attention=np.ones((9, 2**20)))
        envs.step(action_for(envs))
    assert run.episodes[-1].extras()["attention"].sum() == 2**20


@pytest.mark.slow
@pytest.mark.parametrize(
    "video", [lambda: np.zeros((100, 480, 640, 3), np.uint8), lambda: bytes(92 * 10**6)], ids=["array", "bytes"]
)
@pytest.mark.parametrize("batched", [False, True])
def test_a_video_in_info_becomes_a_marker(video, batched):
    make = partial(Telling, video)
    with notices() as said, start_run() as run:
        play(run.wrap(SyncVectorEnv([make]) if batched else make()), 2)
    assert len(said) == 1 and "odd" in said[0]
    assert [(info["kept"], MARKER in info["odd"]) for info in stored_infos()] == [(1, True)] * 3
    assert all(verify_episodes(run.episodes, make_env=make))


# Values with no stored form


def dictionaries_that_refer_to_each_other():
    group = [{"name": name} for name in "abcd"]
    for one in group:
        one |= {other["name"]: other for other in group if other is not one}
    return group[0]


def list_that_holds_itself_thrice():
    items = []
    items += [items] * 3
    return items


def list_that_doubles_thirty_times():
    items = [0]
    for _ in range(30):
        items = [items, items]
    return items


@dataclasses.dataclass
class Node:
    others: list


def dataclasses_that_refer_to_each_other():
    nodes = [Node([]) for _ in range(4)]
    for node in nodes:
        node.others += nodes
    return nodes[0]


ENDLESS = pytest.mark.parametrize(
    "endless",
    [
        dictionaries_that_refer_to_each_other,
        list_that_holds_itself_thrice,
        list_that_doubles_thirty_times,
        dataclasses_that_refer_to_each_other,
    ],
)


@pytest.mark.slow
@ENDLESS
def test_an_endless_value_in_info_gets_a_marker(endless):
    with notices() as said, start_run() as run:
        play(run.wrap(Telling(endless)), 2)
    assert len(said) == 1
    assert [(info["kept"], MARKER in json.dumps(info["odd"])) for info in stored_infos()] == [(1, True)] * 3
    assert all(verify_episodes(run.episodes, make_env=partial(Telling, endless)))


@pytest.mark.slow
@ENDLESS
def test_an_endless_value_elsewhere_does_not_stall_training(endless):
    with notices(), start_run(config={"odd": endless(), "lr": 1}, labels={"odd": endless()}) as run:
        env = run.wrap(Counter())
        env.reset(seed=0, options={"odd": endless()})
        with contextlib.suppress(InputError):  # an extra that cannot be stored may be refused, at once
            run.log(odd=endless())
        env.step(0)
    assert lengths(run) == [1]
    assert run.store.sql("select config ->> 'lr' from runs")[0].to_pylist() == ["1"]


@dataclasses.dataclass
class HalfBuilt:
    done: int = 1
    pending: int = dataclasses.field(init=False)


class Sparse:
    """Refuses to become an array, as a sparse tensor does."""

    def __array__(self, dtype=None, copy=None):
        raise NotImplementedError("use to_dense")


class Hostile(dict):
    def items(self):
        raise OSError("the connection is closed")

    __iter__ = keys = __repr__ = items


ODD_VALUES = {
    "a dataclass with an unset field": HalfBuilt,
    "a value that refuses to be an array": Sparse,
    "a list with a mapping that raises": lambda: [Hostile(a=1)],
    "a huge integer": lambda: [10**5000],
    "a huge integer as a key": lambda: [{10**5000: 1}],
    "a set of huge integers": lambda: {10**5000, 1},
    "a lone surrogate": lambda: "\ud800",
    "a lone surrogate as a key": lambda: [{"\ud800": 1}],
    "a lone surrogate in NumPy's text": lambda: np.str_("\ud800"),
    "a lone surrogate in an array": lambda: np.array(["\ud800", "a"]),
    "NumPy's empty text": lambda: np.str_(""),
    "NumPy's empty bytes": lambda: np.bytes_(b""),
    "an empty array": lambda: np.zeros((0, 3)),
    "a long double": lambda: np.longdouble(1),
    "a date of NumPy's": lambda: np.datetime64("2026-01-02"),
}


@ALONE_OR_BATCHED
@pytest.mark.parametrize("odd", ODD_VALUES.values(), ids=list(ODD_VALUES))
def test_an_odd_value_in_info_leaves_the_rest_readable_and_matches(odd, build):
    make = partial(Telling, odd)
    with notices() as said, start_run() as run:
        play(run.wrap(build(make)), 2)
    assert len(said) <= 1
    assert {(info["kept"], "odd" in info) for info in stored_infos()} == {(1, True)}
    assert json.loads(run.episodes[0].step(1)["info_json"])["kept"] == 1
    assert [result for result in verify_episodes(run.episodes, make_env=make) if not result] == []


class Rewarding(Counter):
    def __init__(self, reward):
        super().__init__()
        self._reward = reward

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self._reward, *rest


@pytest.mark.parametrize("reward", [np.array([1.0, 2.0]), [1.0, 2.0], {"speed": 1.0}, None], ids=repr)
@pytest.mark.parametrize("recorder", ["start_run", "RecordEpisodes"])
def test_a_reward_that_is_no_number_leaves_the_rest_of_the_step_stored(reward, recorder):
    with notices() as said, contextlib.ExitStack() as stack:
        wrap = stack.enter_context(start_run()).wrap if recorder == "start_run" else RecordEpisodes
        results = play(stack.enter_context(wrap(Rewarding(reward))), 3)
    assert all(result[1] is reward for result in results)
    assert len(said) == 1 and "reward" in said[0]
    (episode,) = open_store().episodes()
    assert episode.arrays()["observations"].tolist() == [0, 1, 2, 3]
    assert not np.isfinite(episode.total_reward)  # no number may stand in for it
    assert episode.verify(make_env=partial(Rewarding, reward)).outcome in ("match", "cannot_verify")


@ALONE_OR_BATCHED
@pytest.mark.parametrize("option", [object(), print, Sparse()], ids=["object", "function", "sparse"])
def test_an_object_in_reset_options_is_never_called_diverged(option, build):
    class Led(Counter):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.count = 3 if options["task"] is option else 0
            return self.count, {}

    with notices() as said, start_run() as run:
        envs = run.wrap(build(Led))
        for _ in range(2):
            play(envs, 2, options={"task": option})
    assert len(said) == 1 and "task" in said[0]
    assert {tuple(episode.arrays()["observations"]) for episode in run.episodes} == {(3, 4, 5)}
    assert {result.outcome for result in verify_episodes(run.episodes, make_env=Led)} == {"cannot_verify"}


@pytest.mark.parametrize("best", [-np.inf, np.nan, np.float32("inf")])
def test_a_label_that_is_not_finite_is_kept_as_text(best):
    with notices() as said, start_run() as run:
        env = run.wrap(Counter())
        for _ in range(2):
            run.label(best=best)
            play(env, 1)
    assert len(said) == 1
    np.testing.assert_equal([float(episode.labels["best"]) for episode in run.episodes], [float(best)] * 2)
