"""`reward_source` tells the environment's own returns from wrapped ones, and nothing averages the two together."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from observerbench import compare_runs, import_arrays, open_store
from tests.golden import reward_loops
from tests.golden.make import FOLDER
from tests.support.cli import ROOT
from tests.support.release import environment_for, unpack_release
from tests.support.server import drawn_returns


def recorded_by(checkout, folder):
    variables = environment_for(checkout) | {"OBENCH_STORE": str(folder)}
    subprocess.run([sys.executable, "-P", reward_loops.__file__], env=variables, check=True)
    return folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return recorded_by(unpack_release(tmp_path_factory.mktemp("release")), tmp_path_factory.mktemp("old") / "store")


def bare_episode():
    env, actions = reward_loops.pendulum(), np.zeros((reward_loops.STEPS, 1), np.float32)
    first, _ = env.reset(seed=0)
    observations, rewards, terminations, truncations, _ = zip(*map(env.step, actions), strict=True)
    arrays = {"observations": np.array([first, *observations]), "actions": actions, "rewards": np.array(rewards)}
    return arrays | {"terminations": terminations, "truncations": truncations, "seed": 0}


def wrapped_policies(store):
    """Return the policies whose rewards are wrapped, and check that the other Pendulums have their true return."""
    rows = open_store(store).sql("from episodes").to_pylist()
    assert len(rows) == 21
    true_return = pytest.approx(bare_episode()["rewards"].sum())
    for row in rows:
        assert row["reward_source"] in ("environment", "wrapped")
        if row["game"] == "Pendulum-v1":
            assert (row["total_reward"] == true_return) == (row["reward_source"] == "environment"), row["policy"]
    return {row["policy"] for row in rows if row["reward_source"] == "wrapped"}


def test_the_releases_runs_are_wrapped_where_it_did_not_hear_the_environment(released):
    expected = {"wrapper scaled", "wrapper own", "async scaled", "async own", "lives", "import"}
    assert wrapped_policies(released) == expected


def test_today_only_an_import_is_wrapped(store):
    assert wrapped_policies(recorded_by(ROOT, store)) == {"import"}


@pytest.mark.parametrize(("name", "games"), [("format1", []), ("format2", ["unknown"])])
def test_the_golden_stores_have_own_rewards_but_for_an_import(name, games):
    shutil.copytree(FOLDER / name / "store", "golden")
    others = "select distinct game from episodes where reward_source is distinct from 'environment'"
    assert open_store("golden").sql(others)["game"].to_pylist() == games


@pytest.fixture
def mixed(store):
    """A run with one episode that replays, and one with other rewards and no seed, which is only copied."""
    episode = bare_episode()
    import_arrays([episode, episode | {"rewards": np.ones(5), "seed": None}], make_env=reward_loops.pendulum)
    return episode["rewards"].sum()


def test_ls_gives_no_mean_of_both_kinds(mixed, obench):
    (run,) = obench("ls", "--json").json()
    assert (run["reward_source"], run["mean_reward"]) == ("mixed", None)
    assert "there is no mean" in obench("ls").err
    assert [row["reward_source"] for row in obench("ls", "--all", "--json").json()] == ["environment", "wrapped"]


def test_compare_keeps_both_kinds_of_one_run_apart(mixed):
    comparison = compare_runs()
    means = {score.metric: score.mean for score in comparison.scores}
    assert means == {"return": pytest.approx(mixed), "wrapped_return": 5}
    assert any("They are in wrapped_return" in note for note in comparison.notes)


def test_compare_sets_no_wrapped_return_against_a_true_one(released):
    runs = {row["policy"]: row["run_id"] for row in open_store(released).sql("from runs").to_pylist()}
    comparison = compare_runs(runs["sync scaled"], runs["async scaled"], store=released)
    assert not comparison.comparable
    assert any("reward_source" in reason for reason in comparison.reasons)
    counts = {(score.metric, score.arm): (score.n, score.pairs) for score in comparison.scores}
    assert (counts["return", "async scaled"], counts["wrapped_return", "async scaled"]) == ((0, 0), (1, 0))


def test_the_browser_keeps_both_kinds_apart(mixed, store):
    run, charts = drawn_returns(store)
    assert (run["reward_source"], run["recent"]) == ("mixed", pytest.approx(mixed))
    returns = {chart["task"]["has_wrapped_rewards"]: [dot["y"] for dot in chart["dots"]] for chart in charts}
    assert returns == {False: [pytest.approx(mixed)], True: [5]}
