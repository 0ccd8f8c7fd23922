"""The recorder as a guest in a training loop: odd values, wrong calls, labels and extras, exits and kills."""

import argparse
import datetime
import enum
import errno
import json
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from observerbench import InputError, RecordEpisodes, StorageError, open_store, start_run, verify_episodes
from observerbench.recorder.atari.emulator import ale_py
from tests.support.environments import Counter
from tests.support.loops import gymnasium_loop, single_loop


class Telling(Counter):
    def __init__(self, info):
        super().__init__()
        self._info = info

    def step(self, action):
        return *super().step(action)[:4], self._info()


def poles(count=2):
    return gymnasium.make_vec("CartPole-v1", count, "sync")


def test_odd_values_in_info_are_stored_as_their_plain_equivalents(obench):
    def info():
        return {
            "set": {3, 1, 20},
            "deque": deque([1, 2]),
            "enum": enum.Enum("Colour", {"red": "r"}).red,
            "when": datetime.date(2026, 1, 2),
            "path": Path("a/b"),
            "objects": np.array([None, "x"], object),
            "jax": jnp.arange(2),
            (1, 2): "\ud800",
        }

    with RecordEpisodes(Telling(info)) as env:
        env.reset()
        env.step(jnp.array(1))
    (row,) = obench.rows("select info_json, requested_action from steps")
    expected = {"set": [1, 3, 20], "deque": [1, 2], "enum": "r", "when": "2026-01-02", "path": "a/b"}
    assert json.loads(row["info_json"]) == expected | {"objects": [None, "x"], "jax": [0, 1], "(1, 2)": "\\ud800"}
    assert row["requested_action"] == 1
    assert open_store().episodes()[0].verify(make_env=lambda: Telling(info))


def test_what_has_no_equivalent_gets_a_marker_and_one_warning(obench):
    with pytest.warns(UserWarning, match=r"info\['handle'\] is a object") as said, start_run() as run:
        single_loop(run.wrap(Telling(lambda: {"handle": object(), "kept": 1})), 15)
    assert len(said) == 1
    assert obench.rows("select distinct info_json from steps") == [
        {"info_json": '{"handle":"<not stored: object>","kept":1}'}
    ]


def test_a_custom_space_and_a_key_that_its_space_lacks_are_kept():
    class Mission(Counter):
        observation_space = spaces.Dict(mission=type("Mystery", (gymnasium.Space,), {})())

        def reset(self, **arguments):
            return {"mission": "go", "more": super().reset(**arguments)[0]}, {}

        def step(self, action):
            count, *rest = super().step(action)
            return {"mission": "go", "more": count}, *rest

    with RecordEpisodes(Mission()) as env:
        env.reset()
        env.step(0)
    seen = open_store().episodes()[0].arrays()["observations"]
    assert (seen["mission"].tolist(), seen["more"].tolist()) == (["go", "go"], [0, 1])


def test_an_automatic_reset_inside_the_recorder_starts_an_episode():
    def make():
        return wrappers.NormalizeObservation(wrappers.Autoreset(gymnasium.make("CartPole-v1")))

    with RecordEpisodes(make()) as env:
        env.reset(seed=0)
        rewards = [env.step(0)[1] for _ in range(30)]
    episodes = open_store().episodes()
    assert [episode.end_reason for episode in episodes] == ["terminated", "terminated", "interrupted"]
    assert sum(map(len, episodes)) == sum(rewards) == 28
    assert all(episode.verify() for episode in episodes)


def test_config_labels_and_extras_are_in_sql_show_and_archives(obench):
    config = argparse.Namespace(lr=np.float32(0.5), layers=(64, 64), activation=np.tanh)
    with start_run(policy="ppo", config=config, labels={"sweep": "lr", "checkpoint": -1}) as run:
        envs = run.wrap(poles())
        envs.reset(seed=5)
        for update in range(3):
            run.label(checkpoint=np.int64(update))
            for _ in range(15):
                run.log(value=jnp.array([1.5, 2.5]), logits=np.ones((2, 3), np.float32))
                run.log(said=["left", {"why": {1}}])
                envs.step(np.zeros(2, int))
    obench("export", "--out", "archive")
    for place in ([], ["--store", "archive"]):
        (row,) = obench.rows("select config ->> 'lr' as lr, labels ->> 'sweep' as sweep, copies from runs", *place)
        assert row == {"lr": "0.5", "sweep": "lr", "copies": 2}
        found = obench.rows("select distinct labels ->> 'checkpoint' as at, split from episodes order by 1", *place)
        assert found == [{"at": str(update), "split": "train"} for update in range(3)]
        assert obench.rows("select count(*) = 3 * (select count(*) from steps) as whole from extras", *place)[0][
            "whole"
        ]
    second = run.episodes[1]
    extras = second.extras()
    assert (extras["logits"].shape, extras["logits"].dtype) == ((len(second), 3), np.float32)
    assert (extras["value"].tolist(), extras["said"][0]) == ([2.5] * len(second), {"why": [1]})
    assert second.labels == {"sweep": "lr", "checkpoint": 0}
    assert obench("show", second.episode_id, "--step", 0, "--json").json()["extras"]["value"] == 2.5
    assert obench("show", second.episode_id, "--json").json()["config"]["layers"] == [64, 64]


def test_record_episodes_has_them_too(obench):
    with RecordEpisodes(Counter(), config={"lr": 1}, labels={"a": 1}) as env:
        env.label(b=True)
        env.reset()
        env.step(0)
        env.log(q=[1, 2], thought="wait")
        env.step(0)
    (episode,) = open_store().episodes()
    assert episode.labels == {"a": 1, "b": True}
    assert episode.extras()["thought"].tolist() == [None, "wait"]
    np.testing.assert_array_equal(episode.extras()["q"], [[np.nan, np.nan], [1, 2]])


def test_a_learning_curve_is_one_query(obench):
    with start_run(split="test") as run:
        kept = gymnasium_loop(run.wrap(poles(3)), 80)
    curve = obench.rows(
        "select global_step, total_reward, split from episodes where finished order by global_step, episode_id"
    )
    expected, steps, returns = [], 0, np.zeros(3)
    for _, rewards, terminated, _ in kept.returned:
        steps, returns = steps + 3, returns + rewards
        expected += [(steps, returns[copy]) for copy in np.flatnonzero(terminated)]
        returns[terminated] = 0
    assert sorted((row["global_step"], row["total_reward"]) for row in curve) == sorted(expected)
    assert {row["split"] for row in curve} == {"test"}
    assert all(verify_episodes(run.episodes))


def test_a_training_and_an_evaluation_environment_share_a_run(obench):
    with start_run() as run:
        train, evaluate = run.wrap(poles()), run.wrap(gymnasium.make("Pendulum-v1"))
        train.reset(seed=0)
        evaluate.reset(seed=0)
        run.log(value=7.0)
        evaluate.step(np.zeros(1, np.float32))
        run.log(value=[1, 2])
        train.step(np.zeros(2, int))
    rows = obench.rows("select env_index, game, number from episodes join extras using (episode_id) order by 1")
    assert [list(row.values()) for row in rows] == [[0, "CartPole-v1", 1], [1, "CartPole-v1", 2], [2, "Pendulum-v1", 7]]
    assert all(verify_episodes(run.episodes))


def test_a_wrong_call_fails_at_once_by_name_and_loses_nothing():
    with pytest.raises(InputError, match="Unknown split 'valid'"):
        start_run(split="valid")
    with start_run() as run:
        envs = run.wrap(poles())
        for call, message in (
            (lambda: run.wrap(envs), "already"),
            (lambda: run.wrap("CartPole-v1"), "found str"),
            (lambda: run.log(fine=[1, 2], value=np.zeros(3)), "value has 3 items, and needs one for each of the 2"),
            (lambda: run.log(value=0.5), "value is one value"),
            (lambda: run.label(**{"": 1}), "label's name must be"),
        ):
            with pytest.raises(InputError, match=message):
                call()
        with pytest.raises(gymnasium.error.ResetNeeded):
            envs.step(np.zeros(2, int))
        envs.reset(seed=0)
        envs.step(np.zeros(2, int))
    envs.step(np.zeros(2, int))
    assert [(len(episode), episode.extras()) for episode in run.episodes] == [(1, {})] * 2
    with pytest.raises(InputError, match="has ended"):
        run.wrap(poles())


def test_an_attribute_that_is_no_data_does_not_stop_the_recording():
    made = Counter()
    made.dtype, made.kind = np.float32, np.ndarray
    with start_run() as run:
        single_loop(run.wrap(made), 3)
    assert run.episodes[0].verify(make_env=lambda: made)


def test_the_wrapped_object_is_what_its_library_made():
    with start_run() as run:
        envs = run.wrap(made := poles())
        envs.reset(seed=0)
        assert envs is made and isinstance(envs, gymnasium.vector.SyncVectorEnv)
        assert isinstance(poles(), type(envs)) and not isinstance(envs.envs[0], type(envs))
        assert run.wrap(gymnasium.make("CartPole-v1")).spec.make().spec == gymnasium.make("CartPole-v1").spec
        assert type(pickle.loads(pickle.dumps(envs.envs[0]))) is wrappers.TimeLimit
        assert pickle.loads(pickle.dumps(run.wrap)).__self__.run_id == run.run_id
    assert type(envs) is gymnasium.vector.SyncVectorEnv


@pytest.mark.parametrize("make", [poles, lambda: gymnasium.make_vec("ALE/Breakout-v5", 2)])
def test_a_full_disk_raises_and_keeps_every_finished_step(make, monkeypatch):
    def full(descriptor, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    ale_py()
    with start_run() as run:
        envs = run.wrap(make())
        envs.reset(seed=0)
        for _ in range(3):
            envs.step(np.ones(2, int))
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="disk is full"):
            patch.setattr(os, "write", full)
            envs.step(np.ones(2, int))
    assert run.store.sql("select count(*) from steps where by_agent")[0][0].as_py() == 6
    assert all(verify_episodes(run.episodes))


PROGRAM = """
import gymnasium, numpy, os, signal, sys, observerbench
run = observerbench.start_run()
inside = run.wrap if sys.argv[1] == "inside" else lambda env: env
envs = gymnasium.vector.AsyncVectorEnv([lambda: inside(gymnasium.make("Pendulum-v1", max_episode_steps=7))] * 2)
envs = envs if sys.argv[1] == "inside" else run.wrap(envs)
envs.reset(seed=0)
for tick in range(20):
    run.log(tick=[tick, tick])
    envs.step(numpy.zeros((2, 1), "float32"))
if sys.argv[2] == "worker":
    os.kill(envs.processes[1].pid, signal.SIGKILL)
    envs.processes[1].join()
os.killpg(0, signal.SIGKILL) if sys.argv[2] == "trainer" else envs.step(numpy.zeros((2, 1), "float32"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["trainer", "worker"])
@pytest.mark.parametrize("where", ["inside", "outside"])
def test_a_kill_loses_no_finished_step_of_any_copy(where, victim, obench):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, where, victim], capture_output=True, start_new_session=True, timeout=100
    )
    assert done.returncode == (-signal.SIGKILL if victim == "trainer" else 1)
    found = obench.rows(
        "select list(number order by number) as ticks from extras join episodes using (episode_id) group by env_index"
    )
    assert [row["ticks"] for row in found] == [[tick for tick in range(20) if tick % 8 != 7]] * 2
    assert obench.rows("select status from runs") == [{"status": "crashed" if victim == "trainer" else "error"}]
    obench("replay", "--verify")


@pytest.mark.parametrize("daemon", [True, False])
def test_a_child_process_that_is_never_closed_keeps_its_steps(daemon, obench):
    """Its parent kills a daemon with SIGTERM, which the recorder leaves alone."""
    program = f"""
import gymnasium, multiprocessing, time, observerbench
def child(stepped):
    global env
    env = observerbench.RecordEpisodes(gymnasium.make("CartPole-v1"))
    env.reset(); env.step(0); stepped.set()
    time.sleep(60 * {daemon})
context = multiprocessing.get_context("fork")
context.Process(target=child, args=[stepped := context.Event()], daemon={daemon}).start()
stepped.wait()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=50)
    assert obench.rows("select status, steps from runs join episodes using (run_id)") == [
        {"status": "crashed" if daemon else "finished", "steps": 1}
    ]


def test_lost_lives_are_events(obench):
    ale_py()
    with start_run() as run:
        env = run.wrap(gymnasium.make("ALE/Breakout-v5", obs_type="ram"))
        env.reset(seed=0)
        lives = [env.step(1)[4]["lives"] for _ in range(60)]
    lost = [step for step in range(1, 60) if lives[step] < lives[step - 1]]
    assert (
        [row["step"] for row in obench.rows("select step from events where event = 'life_lost' order by 1")]
        == lost
        != []
    )
