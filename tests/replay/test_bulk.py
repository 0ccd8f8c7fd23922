"""Verifying values in bulk: arrays prove what is sound, and whatever is not is still caught and explained."""

import shutil
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import vector as vector_wrappers

from observerbench import RecordEpisodes, open_store, start_run, verify_episodes
from observerbench.replay.comparers.values import ValueComparer
from observerbench.replay.replayers.values import ValuesReplayer
from observerbench.schemas.values import encode
from tests.support.stores import alter, rewrite


def record_vector(envs, store=None, ticks=14):
    with start_run(store=store) as run:
        envs = run.wrap(envs)
        envs.reset(seed=0)
        for tick in range(ticks):
            envs.step((np.arange(envs.num_envs) + tick // 3) % 2)
    return run.episodes


def record_single(store):
    with RecordEpisodes(gymnasium.make("CartPole-v1", max_episode_steps=5), store) as env:
        for seed in (0, 1, None):
            env.reset(seed=seed)
            for _ in range(5):
                env.step(1)


def record_whole(store):
    record_vector(gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=5), store)


@pytest.mark.parametrize(
    "wrap", [lambda envs: envs, vector_wrappers.RecordEpisodeStatistics, vector_wrappers.NormalizeObservation]
)
def test_a_sound_wide_run_is_verified_with_no_work_for_each_step_or_episode_alone(wrap, monkeypatch):
    episodes = record_vector(wrap(gymnasium.make_vec("CartPole-v1", 32)), ticks=60)
    monkeypatch.delattr(ValueComparer, "step")
    monkeypatch.setattr(ValuesReplayer, "checks", None)
    results = verify_episodes(episodes)
    assert len(results) > 64 and all(results)
    assert [result.steps_checked for result in results] == list(map(len, episodes))
    assert [result.finished for result in results] == [episode.end_reason != "interrupted" for episode in episodes]


def in_env(**changes):
    return lambda row: row["env"].update(changes)


def setting(**changes):
    return lambda row: row.update(changes)


ALTERATIONS = [
    ("env_steps", 2, setting(action=None), "damaged", None),
    ("env_steps", 2, setting(position=9), "damaged", None),
    ("env_steps", 2, setting(step=9), "damaged", None),
    ("env_steps", 0, setting(observation=[0.0] * 4), "diverged", "observation"),
    ("env_steps", 2, setting(observation=[0.0] * 4), "diverged", "observation"),
    ("env_steps", 2, setting(next_observation=[0.0] * 4), "diverged", "observation"),
    ("env_steps", 4, setting(next_observation=[0.0] * 4), "diverged", "observation"),
    ("env_steps", 2, setting(reward=2.0), "diverged", "rewards"),
    ("env_steps", 2, setting(agent_reward=2.0), "diverged", "rewards"),
    ("env_steps", 2, setting(terminated=True), "diverged", "terminated"),
    ("env_steps", 4, setting(truncated=False), "diverged", "truncated"),
    ("env_steps", 2, setting(info=encode({"a": 1}), info_json='{"a":1}'), "diverged", "info"),
    ("env_steps", 2, setting(info=encode({}), info_json='{"a":1}'), "diverged", "info"),
    ("episode_starts", None, setting(split="test"), "diverged", "start"),
    ("episode_starts", None, in_env(observation=encode(np.zeros(4, np.float32))), "diverged", "observation"),
    ("episode_starts", None, in_env(info=encode({"a": 1}), info_json='{"a":1}'), "diverged", "info"),
    ("episode_starts", None, in_env(info_json='{"a":1}'), "diverged", "info"),
    ("episode_ends", None, setting(total_reward=9.0), "diverged", "end"),
    ("episode_ends", None, setting(raw_frames=3), "diverged", "end"),
    ("episode_ends", None, setting(reason="terminated"), "diverged", "end"),
    ("episode_ends", None, setting(steps=6), "damaged", None),
    ("episode_ends", None, setting(final_vector=[0.0] * 4), "diverged", "observation"),
]


@pytest.mark.parametrize("record", [record_single, record_whole])
def test_each_altered_value_is_caught_in_its_channel(record, tmp_path):
    record(sound := tmp_path / "sound")
    target = open_store(sound).episodes()[1].episode_id
    for number, (table, step, edit, outcome, channel) in enumerate(ALTERATIONS):
        store = shutil.copytree(sound, tmp_path / str(number))
        alter(store, table, edit, episode_id=target, **({} if step is None else {"step": step}))
        first, result, *others = verify_episodes(open_store(store).episodes())
        assert (result.outcome, result.channel) == (outcome, channel), number
        if outcome == "diverged" or record is record_single:  # a whole vector cannot be played past a hole
            assert first.ok and all(others), number


def test_a_hole_in_an_earlier_episode_does_not_keep_a_later_one_from_being_read(store):
    with RecordEpisodes(gymnasium.make("CartPole-v1")) as env:
        for seed in range(3):
            env.reset(seed=seed)
            for _ in range(3):
                env.step(0)
    holed, altered, _ = (episode.episode_id for episode in open_store().episodes())
    rewrite(store, "env_steps", lambda rows: rows.slice(1))
    alter(store, "env_steps", setting(reward=0.0), episode_id=altered, step=1)
    results = verify_episodes(open_store().episodes())
    assert [(result.outcome, result.step) for result in results] == [
        ("damaged", None),
        ("diverged", 1),
        ("match", None),
    ]
    assert holed in results[0].detail


def test_results_come_in_the_order_given_whatever_the_runs_and_repeats():
    one, other = (record_vector(gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=limit)) for limit in (3, 5))
    given = [one[3], other[1], one[0], one[3], other[0]]
    results = verify_episodes(given)
    assert [(result.episode_id, result.steps_checked) for result in results] == [
        (episode.episode_id, len(episode)) for episode in given
    ]
    saved = open_store().sql("select episode_id from verifications where outcome = 'match'")["episode_id"].to_pylist()
    assert Counter(saved) == Counter(episode.episode_id for episode in given)
