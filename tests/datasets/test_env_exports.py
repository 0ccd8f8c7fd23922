"""Exports of `env`, against what a ledger beneath the wrappers kept, and the `env_spec` of each view."""

import json

import gymnasium
import minari
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import wrappers

from observerbench import RecordEpisodes, export_episodes, import_dataset, open_store, start_run
from tests.support.atari_wrappers import overhear
from tests.support.ledger import STACKS, expected_transitions, record_beside_a_ledger, stacked
from tests.support.loops import single_loop
from tests.training.helpers import assert_equal


def to_minari(episodes, observations, **options):
    done = export_episodes(
        episodes, format="minari", dataset_id=f"{observations}-v0", observations=observations, **options
    )
    return minari.MinariDataset(done.path / "data"), done


def check_import(done, obench):
    imported = import_dataset(done.path, store="imported")
    assert len(imported.added) == done.episodes
    assert f"{done.episodes} match" in obench("replay", "--verify", "--all", "--store", "imported").err


@pytest.mark.parametrize("stack", ["normalised", "uneven repeat", "marathon", "flattened", "shrunk marathon"])
def test_flat_parquet_has_a_row_for_each_of_the_environments_steps(stack, obench):
    _, truths = record_beside_a_ledger(*STACKS[stack])
    said = obench("export", "--all", "--format", "parquet", "--observations", "env", "--out", "env.parquet").err
    assert ("the environment took none" in said) == (stack == "uneven repeat")
    rows, (expected, values) = pq.read_table("env.parquet"), expected_transitions(truths)
    for name in ("observation", "next_observation", "action", "reward"):
        np.testing.assert_equal(stacked(rows[name].to_pylist()), expected[f"{name}s"])
    assert rows["terminated"].to_pylist() == expected["terminations"].tolist()
    assert rows["truncated"].to_pylist() == expected["truncations"].tolist()
    assert rows["step"].to_pylist() == [None if step < 0 else step for step in expected["steps"]]
    assert [one["value"] for one in rows["extras"].to_pylist()] == [None if np.isnan(one) else one for one in values]
    parts = [[number for number, part in enumerate(truth) for _ in part["steps"]] for truth in truths]
    assert rows["env_episode"].to_pylist() == [number for some in parts for number in some]
    assert rows["env_step"].to_pylist() == [step for some in parts for step in range(len(some))]
    assert "agent_reward" not in rows.column_names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stack", "vector"),
    [
        ("bare", None),
        ("no-ops", "sync"),
        ("uneven repeat", None),
        ("marathon", None),
        ("flattened", None),
        ("shrunk", None),
    ],
)
def test_a_minari_dataset_is_of_the_bare_environment_and_verifies_when_imported(stack, vector, obench):
    episodes, truths = record_beside_a_ledger(*STACKS[stack], vector)
    dataset, done = to_minari(episodes, "env")
    assert (dataset.env_spec.id, dataset.env_spec.max_episode_steps) == ("tests/Drift-v0", 14)
    assert not dataset.env_spec.additional_wrappers
    assert any("obench_generator" in note for note in done.notes) == (
        stack not in ("bare", "uneven repeat", "flattened", "shrunk")
    )
    parts = [part for truth in truths for part in truth]
    _, values = expected_transitions(truths)
    for written, part in zip(dataset, parts, strict=True):
        names = ("observations", "actions", "rewards", "terminations", "truncations")
        assert_equal(vars(written), {name: stacked(part[name]) for name in names})
        logged, values = np.split(values, [len(part["steps"])])
        if not np.isnan(logged).all():
            np.testing.assert_array_equal(written.infos["obench_extras"]["value"], [np.nan, *logged])
        # An info is with the observation that it came with, which the environment's own count shows.
        present = written.infos.get("obench_present", {}).get("count", np.ones(len(written) + 1, bool))
        assert written.infos["count"][present].tolist() == np.flatnonzero(present).tolist()
        assert present.sum() >= len(set(part["steps"]) - {-1}) - 2 * (stack == "marathon")
    check_import(done, obench)


def test_a_game_is_exported_frame_by_frame_and_verifies_when_imported(obench):
    def game():
        return gymnasium.make("ALE/Breakout-v5", frameskip=1, obs_type="grayscale")

    heard = overhear(bare := game())
    single_loop(wrappers.AtariPreprocessing(bare), 8)
    with start_run() as run:
        single_loop(run.wrap(wrappers.AtariPreprocessing(game())), 8, run.log)
    (truth,), (dataset, done) = heard, to_minari(run.episodes, "env")
    np.testing.assert_array_equal(dataset[0].observations, truth["observations"])
    assert dataset[0].infos["hold_frames"].tolist() == [0] + [1] * len(truth["actions"])
    assert dataset[0].infos["obench_extras"]["value"][-32::4].tolist() == list(range(8))
    assert dataset.recover_environment().observation_space == bare.observation_space
    check_import(done, obench)
    rows = pq.read_table(export_episodes(run.episodes, "env.parquet", format="parquet", observations="env").path)
    assert rows["action"].to_pylist() == truth["actions"]
    assert [one["value"] for one in rows["extras"].to_pylist() if one["value"] is not None] == list(range(8))
    assert "executed_actions" not in rows.column_names


@pytest.mark.parametrize("observations", [None, "agent", "env"])
def test_no_spec_is_written_for_an_environment_that_was_changed(observations):
    env = wrappers.ClipAction(gymnasium.make("Pendulum-v1", max_episode_steps=5))
    env.unwrapped.g = 3.0
    with start_run() as run:
        single_loop(run.wrap(env), 12)
    dataset, done = to_minari(run.episodes, observations)
    assert dataset.env_spec is None
    assert any("no env_spec" in note for note in done.notes)


def test_no_spec_is_written_if_a_wrapper_drew_on_the_generator_between_steps():
    dataset, done = to_minari(record_beside_a_ledger(*STACKS["shrunk marathon"])[0], "env")
    assert dataset.env_spec is None
    assert "from its resets and actions alone" in done.notes[0]


def pendulum():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    return wrappers.ClipReward(wrappers.NormalizeObservation(wrappers.ClipAction(env)), -1, 0)


@pytest.mark.parametrize("observations", [None, "agent", "env"])
@pytest.mark.parametrize("way", ["wrap", "RecordEpisodes"])
def test_the_spec_of_each_view_gives_its_dataset(way, observations):
    if way == "wrap":
        with start_run() as run:
            single_loop(run.wrap(pendulum()), 12)
    else:
        single_loop(RecordEpisodes(pendulum()), 12)
    dataset, _ = to_minari(open_store().episodes(), observations)
    env, is_clipped = (
        dataset.recover_environment(),
        observations == "agent" or (observations, way) == (None, "RecordEpisodes"),
    )
    assert (min(episode.rewards.min() for episode in dataset) == -1) == is_clipped
    for episode in dataset:
        np.testing.assert_array_equal(env.reset(seed=None if episode.id else 0)[0], episode.observations[0])
        for action, observation, reward in zip(episode.actions, episode.observations[1:], episode.rewards, strict=True):
            np.testing.assert_equal(env.step(action)[:2], (observation, reward))


class Doubled(gymnasium.RewardWrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env):
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def reward(self, reward):
        return 2 * reward


def test_a_wrapper_that_changes_rewards_is_only_in_the_spec_of_the_agents_view():
    def make():
        return Doubled(gymnasium.make("CartPole-v1"))

    with start_run() as run:
        single_loop(run.wrap(make()), 30)
    specs = {kind: to_minari(run.episodes, kind, make_env=make)[0].env_spec for kind in (None, "agent", "env")}
    assert specs[None] is None
    assert [one.name for one in specs["agent"].additional_wrappers] == ["Doubled"]
    assert not specs["env"].additional_wrappers


def test_a_wrapper_that_cannot_be_made_again_leaves_only_the_environments_view_a_spec():
    env = gymnasium.make("Pendulum-v1", g=4.0)
    with start_run() as run:
        single_loop(run.wrap(wrappers.TransformObservation(env, lambda seen: -seen, None)), 5)
    assert to_minari(run.episodes, None)[0].env_spec is to_minari(run.episodes, "agent")[0].env_spec is None
    spec = json.loads(to_minari(run.episodes, "env")[0].env_spec.to_json())
    assert (spec["entry_point"], spec["kwargs"]) == (env.spec.entry_point, {"g": 4.0})
