"""One axis of steps for a whole run, and values on the right step of the right environment."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from observerbench import InputError, open_store, start_run, verify_episodes
from tests.recorder.test_contract import LIVE_WAYS
from tests.support.contract import Wrapped
from tests.support.stores import alter, small_segments

POLE = partial(gymnasium.make, "CartPole-v1", max_episode_steps=5)
LOOPS = {name: way for name, way in LIVE_WAYS.items() if type(way) is Wrapped}


def rows(query):
    return [tuple(row.values()) for row in open_store().sql(query).to_pylist()]


def vector(run, kind=SyncVectorEnv, mode=AutoresetMode.NEXT_STEP, *, inside=False, split=None):
    wrap = partial(run.wrap, split=split)
    envs = kind([lambda: wrap(POLE()) if inside else POLE()] * 2, autoreset_mode=mode)
    envs = envs if inside else wrap(envs)
    envs.reset(seed=0)
    return envs


def play(envs, steps):
    for _ in range(steps):
        envs.step(np.zeros(2, np.int64))


VECTORS = pytest.mark.parametrize(
    ("kind", "inside"), [(SyncVectorEnv, False), (SyncVectorEnv, True), (AsyncVectorEnv, True)]
)


@pytest.mark.slow
@VECTORS
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_global_step_is_the_trainers_and_evaluation_adds_nothing(kind, inside, mode):
    with start_run(step=1000) as run:
        train = vector(run, kind, mode, inside=inside)
        play(train, 1)
        evaluate = vector(run, kind, mode, inside=inside, split="development")
        for calls in (14, 27):
            play(train, 13)
            play(evaluate, 6)
            run.log_metrics({"trainers": 1000 + 2 * calls})
        train.close(), evaluate.close()
    assert rows("select global_step, value from scalars order by 1") == [(1028, 1028), (1054, 1054)]
    ends = "select distinct global_step from episodes where finished and split = 'development' order by 1"
    assert rows(ends) == [(1028,), (1054,)]
    groups = [0, 1, 2, 3] if inside else [0, 0, 1, 1]
    splits = ["train"] * 2 + ["development"] * 2
    expected = list(zip(range(4), groups, splits, strict=True))
    assert rows("select distinct env_index, env_group, split from episodes order by 1") == expected
    assert all(verify_episodes(run.episodes))


def test_a_loops_own_resets_are_no_steps():
    with start_run() as run:
        envs = [run.wrap(POLE()) for _ in range(2)]
        for _ in range(3):
            for env in envs:
                env.reset()
            for _ in range(5):
                for env in envs:
                    env.step(0)
        run.log_metrics({"steps": 30})
    assert rows("select global_step from scalars") == [(30,)]


def test_a_changed_split_holds_from_the_next_episode_and_an_altered_one_is_caught(store):
    with start_run() as run:
        envs = vector(run, mode=AutoresetMode.SAME_STEP)
        (group,) = run._owned.groups
        for split in ("train", "development", "train"):
            group.set_split(split)
            play(envs, 5)
    found = rows("select split, global_step from episodes where env_index = 0")
    assert found == [("train", 10), ("development", 10), ("train", 20)]
    assert all(verify_episodes(run.episodes))
    alter(store, "episode_starts", lambda row: row.update(split="train"), index=2)
    assert [result.ok for result in verify_episodes(run.episodes)].count(False) == 1


def test_an_unknown_split_is_refused():
    with start_run() as run, pytest.raises(InputError, match="Unknown split 'eval'"):
        run.wrap(POLE(), split="eval")


@pytest.mark.slow
@pytest.mark.parametrize("way", LOOPS.values(), ids=list(LOOPS))
def test_log_and_log_last_name_the_same_step_in_every_way_of_recording(way):
    """The contract holds an unnamed `log` to the bare loop, so the other calls are held to that."""
    with small_segments(25), start_run() as run:
        envs, given = way.make(run.wrap), []

        def log(value):
            given.append(value)
            run.log(value=value)
            run.log(envs, named=value)

        way.loop(envs, 30, log, after_step=lambda kept: run.log_last(envs, last=given[-1]))
        envs.close()
    check_same_extras(run, "value", "named", "last")


def check_same_extras(run, first, *others):
    query = "select episode_id, step, number from extras where name = '{}' order by all"
    expected = rows(query.format(first))
    assert len(expected) == rows("select count(*) from steps where by_agent")[0][0] > 0
    for name in others:
        assert rows(query.format(name)) == expected
        for extras in (episode.extras() for episode in run.episodes):
            np.testing.assert_array_equal(extras[name], extras[first])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"batch_size": 2, "continuous": True}])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_log_last_follows_the_rows_of_ales_answers(options, mode):
    made = gymnasium.make_vec(
        "ALE/Breakout-v5", 3, max_num_frames_per_episode=60, noop_max=0, autoreset_mode=mode, **options
    )
    with start_run() as run:
        envs = run.wrap(made)
        envs.reset(seed=0)
        for _ in range(40):
            run.log(envs, before=np.zeros(envs.batch_size))
            info = envs.step(envs.action_space.sample()[: envs.batch_size])[-1]
            run.log_last(copy=info["env_id"])
    found = rows("select number, env_index from extras join episodes using (episode_id) where name = 'copy'")
    assert len(found) == rows("select count(*) from steps where by_agent")[0][0] > 0
    assert all(logged == copy for logged, copy in found)


@VECTORS
def test_two_vectors_of_one_size_each_get_their_own(kind, inside):
    with start_run() as run:
        first = vector(run, kind, inside=inside)
        play(first, 1)
        second = vector(run, kind, inside=inside)
        for _ in range(8):
            run.log(first, copy=[0, 1]), run.log(second, copy=[2, 3])
            play(second, 1), play(first, 1)
            run.log_last(second, last=[2, 3]), run.log_last(first, last=[0, 1])
        for envs, copies in ((second, [2, 3]), (first, [0, 1])):
            run.log(next=copies)
            play(envs, 1)
        run.log(unclear=[0, 1])
        for call in (run.log, run.log_last):
            with pytest.raises(InputError, match=rf"first argument: run.{call.__name__}\(envs, unclear="):
                call(unclear=[2, 3])
        first.close(), second.close()
    found = "select name, count(*), bool_and(number = env_index) from extras join episodes using (episode_id)"
    assert rows(f"{found} group by 1 order by 1") == [("copy", 28, True), ("last", 28, True), ("next", 4, True)]


@pytest.mark.parametrize("size", [None, 2])
def test_four_threads_with_an_environment_each_get_their_own(size):
    together = Barrier(4)

    def train(number):
        env = run.wrap(POLE() if size is None else SyncVectorEnv([POLE] * size))
        env.reset(seed=100 * number)
        for _ in range(5):
            together.wait()
            run.log(seed=100 * number if size is None else 100 * number + np.arange(size))
            together.wait()
            env.step(env.action_space.sample())
        return env

    with start_run() as run, ThreadPoolExecutor(4) as pool:
        list(pool.map(train, range(4)))
    found = rows("select count(*), bool_and(number = seed) from extras join episodes using (episode_id)")
    assert found == [(20 * (size or 1), True)]


def test_a_call_that_names_no_recorded_step_is_refused():
    with start_run() as run:
        envs = vector(run)
        for call, message in [
            (lambda: run.log_last(value=[1, 2]), "no step to log for yet"),
            (lambda: run.log_last(envs, value=[1, 2]), "no step to log for yet"),
            (lambda: run.log(envs, value=[1, 2, 3]), "has 3 items, and needs one for each of the 2 copies"),
            (lambda: run.log({"value": 1}), "The first argument must be a Gymnasium Env"),
            (lambda: run.log(POLE(), value=1), "is not recording the environment"),
            (lambda: run.log(SyncVectorEnv([POLE]), value=[1]), "is not recording the environment"),
            (lambda: run.log(gymnasium.make_vec("CartPole-v1", 1), value=[1]), "is not recording the environment"),
        ]:
            with pytest.raises(InputError, match=message):
                call()
        run.log(envs=[1, 2])
        play(envs, 1)
    assert rows("select name, number from extras order by 2") == [("envs", 1), ("envs", 2)]
