"""What a decision carries, what identifies a policy, and the flags that name one."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from observerbench import Decision, InputError, compare_runs, open_store, record, resume, score_policy
from tests.support.agents import Talker
from tests.support.policies import Constant
from tests.support.stores import unsealed

RECORD = "record", "--task", "atari_pong", "--max-steps", 3


def test_each_kind_of_extra_has_its_column():
    extras = {"n": 3, "q": np.array([0.5, 1]), "said": "é\n", "tool": {"name": "up", "arguments": [1]}}
    run = record("atari_pong", policy=Constant(Decision(0, extras=extras)), max_steps=2)
    rows = run.store.sql("select name, number, numbers, text from extras where step = 1 order by name").to_pylist()
    assert [tuple(row.values()) for row in rows[:3]] == [
        ("n", 3, None, None),
        ("q", None, [0.5, 1], None),
        ("said", None, None, "é\n"),
    ]
    assert json.loads(rows[3]["text"]) == extras["tool"]
    assert run.episodes[0].extras()["n"].tolist() == [3, 3]


@pytest.mark.parametrize("extras", [{"client": object()}, {"": 1}, {3: 1}, {"z": 1j}, {"z": np.array([1j])}])
def test_an_extra_that_cannot_be_stored_names_its_step_and_plays_nothing(extras):
    with pytest.raises(InputError, match="'constant' gave a bad answer at step 0"):
        record("atari_pong", policy=Constant(Decision(0, extras=extras)), max_steps=2)
    assert len(open_store().episodes()[0]) == 0


def test_a_torn_record_loses_the_step_and_its_extras_together(store):
    with unsealed(), pytest.raises(RuntimeError):
        record("atari_pong", policy=Talker(fail_at=4), max_steps=6)
    (journal,) = store.rglob("*.journal")
    whole, counts = journal.read_bytes(), set()
    for cut in range(0, 1500, 250):
        journal.write_bytes(whole[: len(whole) - cut])
        query = "select (select count(*) from steps) as steps, (select count(*) from extras) as extras"
        (found,) = open_store().sql(query).to_pylist()
        assert found["extras"] == 2 * found["steps"]
        counts.add(found["steps"])
    assert len(counts) > 1


def test_a_resume_needs_the_same_config_and_pays_for_no_step_twice():
    with pytest.raises(RuntimeError):
        record("atari_pong", policy=Talker(fail_at=4), max_steps=6)
    run_id = open_store().episodes()[0].run_id
    with pytest.raises(InputError, match=r"prompt was 'Go up\.', and is 'Go down\.'"):
        resume(run_id, policy=Talker("Go down."))
    (episode,) = resume(run_id, policy=(again := Talker())).episodes
    assert (again.calls, episode.extras()["cost"].tolist()) == (2, [0.25] * 6)
    assert json.loads(open_store().sql("select config from runs")[0][0].as_py()) == {"prompt": "Go up."}


def test_compare_sums_an_extra_over_each_episode():
    record("atari_pong", policy=Talker(), max_steps=4, episodes=2)
    record("atari_pong", policy=Talker("Go down.", price=1), max_steps=4, episodes=2)
    cheap, dear = compare_runs(metrics="cost").scores
    assert (cheap.values, dear.values, dear.difference) == ([1, 1], [4, 4], 3)
    with pytest.raises(InputError, match="no metric 'said'"):
        compare_runs(metrics="said")


def test_compare_names_what_a_sum_leaves_out_and_the_metrics_that_an_arm_lacks(obench):
    class Unpriced(Talker):
        def act(self, observation):
            self.price = None if self.calls == 1 else 1
            return super().act(observation)

    run = record("atari_pong", policy=Unpriced(), max_steps=4, episodes=2)
    comparison = compare_runs(metrics="cost", where="seed = 0")
    assert comparison.scores[0].values == [3]
    assert "talker: 1 of the values of cost are not single numbers, and are in no sum." in comparison.notes
    score_policy("track", run.episodes)
    said = obench("compare", "--all").out
    assert "talker: 2 without a finite agreement" in said
    assert re.findall(r"^(return|agreement) +(\w+)", said, re.M) == [("agreement", "track"), ("return", "talker")]


def test_flags_name_a_policy_its_seeds_and_labels(obench):
    obench(*RECORD, "--policy", "tests.support.agents:Talker", "--seeds", "18,8", "--label", "lr=0.5")
    found = [(each.policy, each.seed, each.split, each.labels) for each in open_store().episodes()]
    assert found == [("talker", seed, "test", {"lr": 0.5}) for seed in (18, 8)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--policy", "nowhere:Talker"], "Cannot import 'nowhere'"),
        (["--policy", "tests.support.agents:Nobody"], "has no Nobody"),
        (["--policy", "tests.support.agents:Paddle"], "no method act"),
        (["--policy", "tests.support.policies:Constant"], "cannot be called without arguments"),
        (["--seeds", "8,8"], "more than once"),
        (["--seeds", "8,x"], "seeds"),
        (["--seeds", ""], "seeds"),
        (["--seeds", "8,9", "--episodes", 3], "leave out seed and episodes"),
        (["--observation", "rgb", "--policy", "track"], "needs Pong's objects"),
        (["--frame-stack", 65], "frame_stack"),
    ],
)
def test_bad_flags_are_named_before_anything_is_written(obench, store, flags, message):
    assert message in obench(*RECORD, *flags, status=2).err and not store.exists()


@pytest.mark.parametrize("key", ["policy", "observation"])
def test_a_config_file_never_imports(obench, key):
    Path("planted.py").write_text("open('imported', 'w')")
    Path("config.yaml").write_text(f"{key}: planted:Policy\n")
    assert "planted" in obench(*RECORD, "--config", "config.yaml", status=2).err
    assert not Path("imported").exists()


def test_settings_that_do_nothing_get_a_warning_and_tell_no_arms_apart():
    with pytest.warns(UserWarning, match="random does not use deadband or model"):
        run = record("atari_pong", policy="random", deadband=9, model="x", max_steps=1)
    settings = json.loads(run.store.sql("select settings from runs")[0][0].as_py())
    assert (settings["deadband"], settings["model"]) == (None, None)
