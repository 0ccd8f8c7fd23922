"""Inputs that must never stall or end a training run: huge values, odd ones, signals, and a run that is gone."""

import contextlib
import copy
import dataclasses
import gc
import itertools
import json
import pickle
import shutil
import signal
import sys
import tempfile
import tracemalloc
import warnings
import weakref
from functools import partial
from multiprocessing.reduction import ForkingPickler

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from observerbench import InputError, RecordEpisodes, open_store, start_run, verify_episodes
from tests.support.environments import Counter

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
MARKER = "<not stored"


@pytest.fixture(autouse=True)
def watchdog():
    """Turn a hang into a failure. Several of these inputs once made the recorder wait or recurse for ever."""

    def fail(number, frame):
        signal.alarm(5)  # clean-up may hang too
        pytest.fail("The recorder did not return.")

    before = signal.signal(signal.SIGALRM, fail)
    signal.alarm(90)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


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


# Signal handlers, which run between any two lines of the recorder


@contextlib.contextmanager
def sigterm_at(lines, handler):
    """Raise SIGTERM before those of the package's own lines whose numbers, counted as they run, are in `lines`.

    It yields a counter whose next value is the number of lines that ran.
    """
    count = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith("observerbench"):
            return None
        if event == "line" and next(count) in lines:
            signal.raise_signal(signal.SIGTERM)
        return trace

    before, tracing = signal.signal(signal.SIGTERM, lambda number, frame: handler()), sys.gettrace()
    sys.settrace(trace)
    try:
        yield count
    finally:
        sys.settrace(tracing)
        signal.signal(signal.SIGTERM, before)


def log_and_step(run, envs):
    run.log(value=np.ones(envs.num_envs) if hasattr(envs, "num_envs") else 1.0)
    run.label(phase="training")
    envs.step(action_for(envs))


@ALONE_OR_BATCHED
def test_a_signal_handler_can_label_at_any_moment(build):
    with start_run() as run:
        envs = run.wrap(build(Counter))
        envs.reset(seed=0)
        with sigterm_at(range(10**9), lambda: run.label(preempted=True)):
            for _ in range(3):
                log_and_step(run, envs)
        play(envs, 1)
    assert set(lengths(run)) == {3, 1} and run.episodes[-1].labels["preempted"]
    assert run.episodes[0].extras()["value"].tolist() == [1, 1, 1]
    assert all(verify_episodes(run.episodes, make_env=Counter))


@pytest.mark.slow
@ALONE_OR_BATCHED
@pytest.mark.parametrize("closed", ["envs", "run"])
def test_a_signal_handler_can_close_at_any_moment(build, closed):
    def trial(lines):
        with contextlib.suppress(SystemExit), start_run() as run:
            envs = run.wrap(build(Counter))
            play(envs, 2)

            def close_and_exit():
                (envs if closed == "envs" else run).close()
                sys.exit()

            with sigterm_at(lines, close_and_exit) as count:
                log_and_step(run, envs)
        assert set(lengths(run)) <= {2, 3} and {episode.end_reason for episode in run.episodes} == {"interrupted"}
        return next(count)

    for line in np.unique(np.linspace(0, trial(()) - 1, 16, dtype=int)):
        trial([line])
    assert all(verify_episodes(open_store().episodes(), make_env=Counter))


# Environments that outlive their run, or are dropped before it ends


@pytest.mark.parametrize(
    "make",
    [
        lambda wrap: wrap(Counter()),
        lambda wrap: wrap(SyncVectorEnv([Counter] * 2)),
        lambda wrap: SyncVectorEnv([lambda: wrap(Counter())] * 2),
        lambda wrap: AsyncVectorEnv([lambda: wrap(Counter())] * 2),
    ],
    ids=["alone", "vector", "inside sync", "inside async"],
)
def test_an_environment_first_reset_after_its_run_goes_on_unrecorded(make):
    with start_run() as run:
        envs = make(run.wrap)
    assert np.all(play(envs, 3)[-1][0] == 3)
    envs.close()
    assert run.episodes == []


@pytest.mark.parametrize("clone", [lambda envs: pickle.loads(pickle.dumps(envs)), copy.deepcopy])
@pytest.mark.parametrize("store_is_gone", [False, True])
def test_an_environment_from_a_checkpoint_goes_on_unrecorded(clone, store_is_gone, store):
    with start_run() as run:
        play(env := run.wrap(Counter()), 2)
        restored = clone(env)
    if store_is_gone:
        shutil.rmtree(store)
    with notices():
        assert restored.step(0)[0] == 3
        assert play(restored, 1)[0][0] == 1
    restored.close()
    assert not store.exists() if store_is_gone else lengths(run) == [2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "count"),
    [(Counter, 250), (partial(SyncVectorEnv, [Counter]), 250), pytest.param(Counter, 4500, marks=pytest.mark.sweep)],
)
def test_evaluation_environments_that_are_dropped_unclosed_are_let_go(make, count):
    def evaluate(times):
        for _ in range(times):
            play(envs := run.wrap(make()), 1)
            alive.add(envs.unwrapped)
        gc.collect()

    alive = weakref.WeakSet()
    with start_run() as run:
        evaluate(count - 200)
        tracemalloc.start()
        try:
            evaluate(200)
            kept_bytes = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert len(alive) <= 1 and kept_bytes < 200 * 2000
    rows = run.store.sql("select count(*) as episodes, sum(steps)::int as steps, end_reason from episodes group by all")
    assert rows.to_pylist() == [{"episodes": count, "steps": count, "end_reason": "interrupted"}]


@pytest.mark.parametrize(
    "make",
    [poles, Counter, partial(gymnasium.make_vec, "CartPole-v1", 2), lambda: wrappers.vector.NormalizeReward(poles())],
    ids=["copies", "alone", "whole", "vector wrapper"],
)
@pytest.mark.parametrize("first_is_closed", [False, True])
def test_a_new_run_takes_over_an_environment(make, first_is_closed):
    """This is a notebook's cell that is run again."""
    with start_run() as first:
        play(envs := first.wrap(make()), 2)
        if first_is_closed:
            first.close()
        with start_run() as second:
            play(envs := second.wrap(envs), 3)
            with pytest.raises(InputError, match="already"):
                second.wrap(envs)
            first.close()
            envs.step(action_for(envs))
    assert (set(lengths(first)), set(lengths(second))) == ({2}, {4})
    assert {episode.end_reason for episode in open_store().episodes()} == {"interrupted"}
    assert all(verify_episodes(open_store().episodes(), make_env=Counter if make is Counter else None))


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


@ALONE_OR_BATCHED
def test_steps_after_a_caught_exception_go_on_and_the_next_episode_is_sound(build):
    make = partial(Counter, "raises")
    with notices() as said, start_run() as run:
        envs = run.wrap(build(make))
        play(envs, 7)
        for _ in range(getattr(envs, "num_envs", 1)):  # each copy raises once
            with pytest.raises(RuntimeError, match="stalled"):
                envs.step(action_for(envs))
        assert np.min(envs.step(action_for(envs))[0]) == 9
        play(envs, 2)
    assert len(said) == 1
    first, last = run.episodes[0], run.episodes[-1]
    assert (len(first), first.end_reason, len(last)) == (7, "error", 2)
    assert first.verify(make_env=make) and last.verify(make_env=make)
    assert {result.outcome for result in verify_episodes(run.episodes, make_env=make)} <= {"match", "cannot_verify"}


# The machine and the program around the run


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before the run", "before the workers", "in mid-run"])
@pytest.mark.parametrize("inside", [False, True])
def test_the_temporary_folder_plays_no_part(when, inside, tmp_path, monkeypatch):
    """Once it is gone nothing can be written there, as when it is full."""

    def reach(moment):
        if moment == when:
            shutil.rmtree(folder)

    (folder := tmp_path / "temporary").mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("TMPDIR", str(folder))
        patch.setattr(tempfile, "tempdir", str(folder))
        reach("before the run")
        with start_run() as run:
            reach("before the workers")
            envs = AsyncVectorEnv([(lambda: run.wrap(Counter())) if inside else Counter] * 2, shared_memory=False)
            envs = envs if inside else run.wrap(envs)
            envs.reset(seed=0)
            log_and_step(run, envs)
            reach("in mid-run")
            log_and_step(run, envs)
            envs.close()
    assert [(one.extras()["value"].tolist(), one.labels) for one in run.episodes] == [
        ([1, 1], {"phase": "training"})
    ] * 2


@pytest.mark.parametrize("name", ["train", "train_vec_env", "my_vector_env", "project.vec_env"])
def test_the_name_of_the_users_module_plays_no_part(name):
    program = "env = run.wrap(Counter()); env.reset(seed=0); run.log(value=0.5); env.step(0)"
    with start_run() as run:
        exec(compile(program, f"{name}.py", "exec"), {"__name__": name, "run": run, "Counter": Counter})
    assert run.episodes[0].extras()["value"].tolist() == [0.5]


class Inspecting(Counter):
    def pickling(self):
        """Return how this process pickles each type that multiprocessing treats specially."""
        return {repr(kind): repr(reducer) for kind, reducer in ForkingPickler._extra_reducers.items()}


def test_a_users_worker_pickles_as_it_did():
    with start_run() as run, contextlib.closing(AsyncVectorEnv([Inspecting], context="fork")) as envs:
        before = envs.call("pickling")
        play(run.wrap(envs), 1)
        assert envs.call("pickling") == before
