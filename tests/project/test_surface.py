"""What was released keeps working, unless the changelog gives an upgrade step. surface.txt lists it."""

import re
import shutil
import tomllib
from dataclasses import replace

import gymnasium
import pytest
from gymnasium.envs.registration import WrapperSpec

from observerbench import Observer, RecordEpisodes, compare_runs, open_store
from observerbench.tasks import CurrentGap, FixedDirection, evaluate_atari_pong_observer
from tests.project.surface import CHANGELOG, PINNED, surface, without_a_step
from tests.support.cli import ROOT

RELEASED = set(PINNED.read_text().splitlines())


def test_every_released_name_parameter_flag_and_column_is_still_there_or_has_an_upgrade_step():
    assert {"observerbench.record", "obench replay --verify", "view steps.reward double"} <= RELEASED
    assert without_a_step(RELEASED, surface(), CHANGELOG.read_text()) == []


@pytest.mark.parametrize(
    ("lost", "step", "too_vague"),
    [
        ("observerbench.save_video", "`save_video` is gone.", "save_video is gone."),
        ("observerbench.Episode.arrays(observations=", "`Episode.arrays(observations=)`", "`Episode.arrays`"),
        ("obench replay --verify", "`obench replay` has no\n  `--verify`.", "`obench replay`\n- `--verify`"),
        ("obench export --format minari", "`obench export --format minari`", "`obench export --format`"),
        ("obench cache", "`obench cache`", "`cache`"),
        ("view steps.reward ", "`steps.reward`", "`steps.rewards`"),
    ],
)
def test_a_loss_needs_an_upgrade_step_that_names_it(lost, step, too_vague):
    gone = sorted(line for line in RELEASED if line.startswith(lost))
    now = RELEASED.difference(gone)
    assert gone
    assert without_a_step(RELEASED, now, f"### Upgrading\n\n- {step}\n") == []
    assert without_a_step(RELEASED, now, f"### Upgrading\n\n- {too_vague}\n") == gone
    assert without_a_step(RELEASED, now, f"### Upgrading\n\n### New\n\n- {step}\n") == gone


def test_the_changelog_begins_with_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.search(r"^## (\S+)", CHANGELOG.read_text(), re.M)[1] == version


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
