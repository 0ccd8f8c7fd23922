"""What was released keeps working. surface.txt lists it, and may only grow."""

import shutil
from dataclasses import replace

import gymnasium
import pytest
from gymnasium.envs.registration import WrapperSpec

from observerbench import Observer, RecordEpisodes, compare_runs, open_store
from observerbench.tasks import CurrentGap, FixedDirection, evaluate_atari_pong_observer
from tests.project.surface import PINNED, broken
from tests.support.cli import ROOT

JOINED = "runs join episodes using (run_id) join verifications using (episode_id)"


def test_every_released_name_parameter_flag_and_column_is_still_there():
    released = set(PINNED.read_text().splitlines())
    assert {"observerbench.record", "obench replay --verify", "view steps.reward double"} <= released
    assert sorted(broken(released)) == []


def test_an_observer_run_of_the_first_release_forms_one_arm_with_the_same_observer_now(store):
    shutil.copytree(ROOT / "tests/golden/format1/store", store)
    rows = open_store().sql("select policy, run_id from runs where policy like '%_gap'").to_pylist()
    old = {row["policy"]: row["run_id"] for row in rows}
    observer = Observer("current_gap", CurrentGap(), FixedDirection(1.0, "down"), {"implementation": "bundled"})
    evaluate_atari_pong_observer(observer, config={"seed": 1, "max_steps": 70, "store": store}, outdir="out")
    (new,) = open_store().episodes(where="policy = 'current_gap' and seed = 1")
    arms = compare_runs(old["current_gap"], old["intercept_gap"], new.run_id).arms
    assert [arm.run_ids for arm in arms] == [[old["current_gap"], new.run_id], [old["intercept_gap"]]]


def test_a_spec_that_names_the_wrapper_by_its_released_path_still_makes():
    entry_point = "observerbench.recorder.wrapper.record_episodes:RecordEpisodes"
    wrapper = WrapperSpec("RecordEpisodes", entry_point, {"store": "named"})
    with gymnasium.make(replace(gymnasium.spec("CartPole-v1"), additional_wrappers=(wrapper,))) as env:
        assert isinstance(env, RecordEpisodes)
        env.reset(seed=3)
        env.step(0)
    assert [(episode.seed, len(episode)) for episode in open_store("named").episodes()] == [(3, 1)]


@pytest.mark.parametrize(
    ("query", "spelt_out"),
    [
        ("select episode_id from episodes NATURAL join runs", "select episode_id from episodes"),
        ("select outcome from verifications natural join episodes", "select outcome from verifications"),
        (
            f"select ended_at, finished, labels from {JOINED}",
            f"select runs.ended_at, verifications.finished, episodes.labels from {JOINED}",
        ),
        (
            "select ended_at from episodes where run_id in (select run_id from runs) and 'natural' != ''",
            "select ended_at from episodes",
        ),
    ],
)
def test_a_join_keeps_its_released_meaning_where_a_later_column_shares_a_name(query, spelt_out):
    store = open_store(ROOT / "tests/golden/format1/store")
    found, expected = (store.sql(f"{text} order by all") for text in (query, spelt_out))
    assert len(found) > 1 and found == expected
