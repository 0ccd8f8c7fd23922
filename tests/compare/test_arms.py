"""Which runs `compare` pools, pairs and leaves out, and what it says of them."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest

from observerbench import Observer, ObserverLog, RecordEpisodes, compare_runs, open_store, record
from observerbench.schemas.events.observers import component_traits
from observerbench.tasks import FixedDirection, ProportionalController
from tests.support.agents import Steps, Talker
from tests.support.cli import ROOT
from tests.support.policies import Constant
from tests.support.stores import copy_store


def labels(comparison):
    return [(arm.label, len(arm.run_ids)) for arm in comparison.arms]


def pong(policy, seed=0, **settings):
    return record("atari_pong", policy=policy, seed=seed, max_steps=2, **settings).run_id


def scored(estimator, seed, value=1.0):
    observer = Observer("mine", estimator, FixedDirection(1))
    with ObserverLog("toy", observer, ProportionalController(), config={"seed": seed}) as log:
        log.finish({"score": value})


def cartpole(env, seeds, action=0):
    with env:
        for seed in seeds:
            env.reset(seed=seed)
            while not env.step(action)[2]:
                pass


def test_a_config_key_does_not_hide_the_setting_of_its_name():
    policy = Talker()
    policy.config["frame_stack"] = "any"
    for seed, frames in enumerate([2, 3, 2]):
        pong(policy, seed, frame_stack=frames)
    assert labels(compare_runs()) == [("talker frame_stack=2", 2), ("talker frame_stack=3", 1)]


def test_policies_of_one_name_are_told_apart_and_labelled_by_their_configs():
    preamble = "You are playing a game of Pong, and must always "
    for seed, prompt in enumerate(["go up", "go down", "go up"]):
        pong(Talker(preamble + prompt), seed)
    assert labels(compare_runs()) == [("talker prompt=…up", 2), ("talker prompt=…down", 1)]


def test_observers_of_one_name_are_told_apart_by_their_parameters():
    for seed, weight in enumerate([1, 100, 1]):
        scored(Steps(weight), seed)
    assert labels(compare_runs()) == [("mine weight=1", 2), ("mine weight=100", 1)]


@pytest.mark.parametrize("config", [None, {"network": object()}, {"parts": [lambda: 0]}])
def test_pooling_runs_that_could_be_of_different_agents_is_said(config):
    pong("random")
    for seed in (0, 1):
        (policy := Constant(seed)).config = config
        pong(policy, seed)
    assert any("constant: 2 runs are pooled that may be" in note for note in compare_runs().notes)


def test_a_deadband_labels_its_arm_and_the_page_claims_only_the_tasks_settings(obench):
    ids = [pong("track", deadband=deadband) for deadband in (2, 12)]
    assert labels(compare_runs(*ids)) == [("track deadband=2", 1), ("track deadband=12", 1)]
    obench("compare", *ids, "--html", "page.html")
    assert "The runs record no difference in the task's settings" in Path("page.html").read_text()


def test_repeats_are_no_samples_and_are_named():
    cartpole(RecordEpisodes(gymnasium.make("CartPole-v1")), [0] * 10)
    comparison = compare_runs()
    assert (comparison.arms[0].finished, comparison.scores[0].n, comparison.scores[0].low) == (10, 1, None)
    assert any("9 repeat the seed, actions and scores" in note for note in comparison.notes)


def test_unseeded_episodes_and_missing_values_are_named():
    for action in (0, 1):
        cartpole(RecordEpisodes(gymnasium.make("CartPole-v1"), policy=f"push-{action}"), [0, None, None], action)
    comparison = compare_runs()
    assert (comparison.scores[1].n, comparison.scores[1].pairs) == (3, 1)
    assert "push-1: 2 without a seed, and in no difference." in comparison.notes
    for seed, value in enumerate([1.0, float("nan")]):
        scored(SimpleNamespace(name="e", estimate=float), seed, value)
    ids = open_store().sql("select run_id from runs where task = 'toy'")[0].to_pylist()
    assert any("1 without a finite score" in note for note in compare_runs(*ids).notes)


def test_one_game_is_paired_across_record_and_a_wrapper():
    (episode,) = record("atari", game="breakout", seed=4).episodes
    with RecordEpisodes(gymnasium.make("ALE/Breakout-v5")) as env:
        env.reset(seed=4)
        for action in episode.arrays("ram")["actions"]:
            env.step(action)
    comparison = compare_runs()
    assert comparison.comparable and (comparison.scores[1].pairs, comparison.scores[1].difference) == (1, 0)


def test_one_setting_is_paired_across_the_sweep_and_the_single_task(obench):
    Path("one.yaml").write_text("n_train: 50\nn_test: 50\ngamma: 0.5\n")
    Path("sweep.yaml").write_text(
        "n_train: 50\nn_test: 50\ngammas: [0.5]\nnuisance_interaction_weights: [0]\nseeds: [0]\n"
    )
    for task, config in (("ctl1_analytic", "one.yaml"), ("ctl1_sweep", "sweep.yaml")):
        obench("run", task, "--config", config, "--store", "data/store")
    ids = open_store().sql("select run_id from runs where policy = 'first_order'")[0].to_pylist()
    comparison = compare_runs(*ids, metrics="observer_r2")
    assert comparison.comparable and (comparison.scores[1].pairs, comparison.scores[1].difference) == (1, 0)


def test_an_observer_run_of_the_first_release_is_one_arm_with_the_same_observer_now(obench, store):
    copy_store(ROOT / "tests/golden/format1/store", store)
    Path("more.yaml").write_text("seed: 1\nmax_steps: 70\n")
    obench("run", "atari_pong", "--config", "more.yaml", "--store", store)
    comparison = compare_runs(
        *open_store().sql("select run_id from runs where policy like '%_gap' order by policy")[0].to_pylist()
    )
    assert comparison.comparable and labels(comparison) == [("current_gap", 2), ("intercept_gap", 2)]


def test_a_config_that_the_first_release_stored_as_an_attribute_identifies_the_same_component():
    old = {"class": "__main__.Mine", "parameters": {"config": {"w": 2}, "calls": 7}}
    assert component_traits(old) == component_traits(old | {"config": {"w": 2}}) == {"class": "Mine", "w": 2}
