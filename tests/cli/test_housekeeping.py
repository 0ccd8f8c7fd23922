"""Labelling and removing runs."""

import json
import os

import gymnasium
import pytest
from click.testing import CliRunner

from observerbench import (
    InputError,
    ObenchError,
    RecordEpisodes,
    compact_store,
    label_episodes,
    open_store,
    remove_runs,
    verify_episodes,
)
from observerbench.cli.main import program
from observerbench.cli.options import parse_labels
from tests.support.stores import cartpole_run, flip_bit, unsealed


def labels(store=None):
    """Each episode's, on which Python and SQL must agree."""
    found = [episode.labels for episode in open_store(store).episodes()]
    assert found == list(map(json.loads, open_store(store).sql("select labels from episodes")[0].to_pylist()))
    return found


def test_an_episodes_labels_lie_over_its_runs_and_the_latest_stands(obench):
    run = cartpole_run(labels={"sweep": "lr", "lr": 0.1, "unset": None})
    assert obench("label", run[:4], "lr=3e-4", "best=true").out == "Labelled 1 run.\n"
    assert obench("label", f"{run}-1", "sweep=", "note=it's a=b").out == "Labelled 1 episode.\n"
    label_episodes(open_store().episodes()[:1], lr=1, best=False)
    obench("label", run, "lr=2")
    expected = [{"sweep": "lr", "lr": 1, "best": False}, {"lr": 2, "best": True, "note": "it's a=b"}]
    assert labels() == expected
    assert obench("ls", "--json").json()[0]["labels"] == {"sweep": "lr", "lr": 2, "best": True}
    assert "sweep=lr" in obench("ls").out
    compact_store()
    obench("export", "--out", "archive")
    assert labels() == labels("archive") == expected
    with pytest.raises(ObenchError, match="read-only"):
        label_episodes(open_store("archive").episodes(), a=1)


def test_episodes_with_equal_labels_make_one_group():
    cartpole_run(episodes=40)
    label_episodes(open_store().episodes(), d="x", b=2, c=True, a=1.5)
    found = open_store().sql("select distinct labels from episodes")[0].to_pylist()
    assert found == ['{"a":1.5,"b":2,"c":true,"d":"x"}']


def test_a_filter_labels_episodes_and_labels_filter_them(obench):
    run = cartpole_run(episodes=3)
    done = obench("label", "--where", "seed > 0", "keep=1", "--json").json()
    assert done == {"runs": [], "episodes": [f"{run}-0001", f"{run}-0002"], "labels": {"keep": 1}}
    assert [row["seed"] for row in obench("ls", "--where", "labels ->> 'keep' = '1'", "--json").json()] == [1, 2]


def test_a_live_run_can_be_labelled_and_stays_live(obench):
    with RecordEpisodes(gymnasium.make("CartPole-v1")) as env:
        env.reset(seed=0)
        env.step(0)
        obench("label", "--all", "watch=true")
        assert [(run["status"], run["labels"]) for run in obench("ls", "--json").json()] == [
            ("running", {"watch": True})
        ]
        env.step(0)
    (episode,) = open_store().episodes()
    assert (len(episode), episode.verify().ok, episode.labels) == (2, True, {"watch": True})


@pytest.mark.parametrize(
    ("text", "value"),
    [("7", 7), ("-2.5e3", -2500.0), ("false", False), ('"1.10"', "1.10"), ("", None)]
    + [(text, text) for text in ("007", "nan", "1e999", "null", "[1]", "True")],
)
def test_a_labels_value_is_a_number_only_if_json_says_so(text, value):
    (found,) = parse_labels([f"key={text}"]).values()
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a=1"], "Say what to label"),
        (["--all"], "at least one label"),
        (["--all", "=1"], "KEY=VALUE"),
        (["--all", "a=1", "a=2"], "given twice"),
        (["--all", "a=" + "x" * 2000], "over the limit"),
        (["{run}", "{run}-9", "a=1"], "has no episode '9'"),
        (["--where", "seed = 9", "a=1"], "Nothing in"),
    ],
)
def test_a_bad_label_command_labels_nothing(words, message, obench):
    run = cartpole_run(limit=1)
    assert message in obench("label", *(word.format(run=run) for word in words), status=2).err
    assert [episode.labels for episode in open_store().episodes()] == [{}, {}]


def test_ls_averages_only_finished_episodes(obench):
    with RecordEpisodes(gymnasium.make("CartPole-v1", max_episode_steps=6)) as env:
        for steps in (6, 2, 1):
            env.reset(seed=0)
            for _ in range(steps):
                env.step(0)
    (run,) = obench("ls", "--json").json()
    assert (run["episodes"], run["unfinished"], run["steps"], run["mean_reward"]) == (3, 2, 9, 6)
    assert [episode.finished for episode in open_store().episodes()] == [True, False, False]
    assert open_store().sql("select finished from episodes")[0].to_pylist() == [True, False, False]


def test_removal_takes_a_run_and_its_checks_and_leaves_the_rest(store, obench):
    with unsealed():
        crashed = cartpole_run()
    damaged, kept = cartpole_run(), cartpole_run()
    verify_episodes(episodes := open_store().episodes())
    flip_bit(next(store.glob(f"runs/{damaged}/*/manifest.json")))
    assert obench("rm", crashed[:6], damaged, "--yes", "--json").json() == {"removed": [crashed, damaged]}
    assert [path.name for path in (store / "runs").iterdir() if path.is_dir()] == [kept]
    assert obench.rows("select episode_id from verifications") == [{"episode_id": f"{kept}-000{n}"} for n in (0, 1)]
    with pytest.raises(InputError, match="no longer"):
        label_episodes(episodes[:1], late=True)


@pytest.mark.parametrize(("answer", "left"), [("y\n", 0), ("n\n", 2), ("\n", 2), ("", 2)])
def test_rm_asks_first(answer, left):
    run = cartpole_run(limit=1)
    done = CliRunner().invoke(program, ["rm", run], input=answer)
    assert f"Delete 1 run for good: {run}?" in done.stderr
    assert (done.exit_code, len(open_store().episodes())) == (2 * bool(left), left)


def test_nothing_is_removed_if_one_id_is_live_unknown_or_an_episodes(store):
    idle = cartpole_run(limit=1)
    with RecordEpisodes(gymnasium.make("CartPole-v1")) as env:
        env.reset(seed=0)
        env.step(0)
        for name, message in (
            (env.run_id, "live process"),
            ("0", "No run"),
            ("", "No run"),
            (f"{idle}-0", "whole runs"),
        ):
            with pytest.raises(InputError, match=message):
                remove_runs(idle, name)
    assert len(open_store().episodes()) == 3


def test_removing_a_linked_run_leaves_what_it_links_to(store):
    run = cartpole_run("elsewhere", limit=1)
    (store / "runs").mkdir(parents=True)
    os.symlink(os.path.abspath(f"elsewhere/runs/{run}"), store / "runs" / run)
    assert remove_runs(run) == [run]
    assert (len(open_store().episodes()), len(open_store("elsewhere").episodes())) == (0, 2)
