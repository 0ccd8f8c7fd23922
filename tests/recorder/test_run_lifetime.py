"""Training goes on whatever happens around its run: signals, errors, a run that has ended, and an odd machine."""

import contextlib
import copy
import gc
import itertools
import pickle
import shutil
import signal
import sys
import tempfile
import tracemalloc
import weakref
from functools import partial
from multiprocessing.reduction import ForkingPickler

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from observerbench import InputError, open_store, start_run, verify_episodes
from tests.support.environments import Counter
from tests.support.guests import (
    ALONE_OR_BATCHED,
    action_for,
    lengths,
    notices,
    play,
    poles,
)

pytestmark = [pytest.mark.usefixtures("watchdog"), pytest.mark.filterwarnings("ignore:.*fork")]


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
@pytest.mark.parametrize("every_line", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_a_signal_handler_can_close_at_any_moment(build, closed, every_line):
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

    lines = np.arange(trial(()))
    for line in lines if every_line else np.union1d(lines[:: len(lines) // 8], lines[-26::2]):  # the write comes last
        trial([line])
    assert all(verify_episodes(open_store().episodes(), make_env=Counter))


# Environments that raise, outlive their run, or are dropped before it ends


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
