"""A store of format 1 goes on being used, beside and under what this release writes."""

import json
import os

import pytest

from observerbench import compact_store, label_episodes, open_store, record, remove_runs, resume, verify_episodes
from observerbench.storage.manifest import MANIFEST
from tests.golden.make import FOLDER
from tests.support.stores import cartpole_run, copy_store, steps_of

CARTPOLE = "akr5zjudkg"


@pytest.fixture
def old(store):
    return copy_store(FOLDER / "format1" / "store", store)


def formats(store, run_id):
    return [json.loads(path.read_text())["format"] for path in sorted(store.glob(f"runs/{run_id}/*/{MANIFEST}"))]


def test_a_run_that_crashed_in_format_1_resumes_to_the_steps_of_an_unbroken_one(old, store):
    (journal,) = store.glob("runs/*/*.journal")
    run_id, whole = journal.parent.name, steps_of(store, journal.parent.name)
    os.truncate(journal, journal.stat().st_size * 3 // 4)
    assert old.sql(f"select status from runs where run_id = '{run_id}'")[0].to_pylist() == ["crashed"]
    assert 0 < len(steps_of(store, run_id)) < len(whole)
    (episode,) = resume(run_id).episodes
    assert episode.verify().ok
    new = record("atari_pong", observation="vision", max_steps=25)
    assert steps_of(store, run_id).equals(whole) and steps_of(store, new.run_id).equals(whole)


def test_parts_of_both_formats_merge_and_keep_every_value(old, store):
    before = steps_of(store, CARTPOLE)
    label_episodes(old.episodes(CARTPOLE), era="old")
    new = cartpole_run()
    assert formats(store, CARTPOLE) == [1, 3]
    assert not compact_store().damage
    assert formats(store, CARTPOLE) == [3]
    assert steps_of(store, CARTPOLE).equals(before)
    episodes = open_store().episodes(CARTPOLE, new)
    assert [episode.labels for episode in episodes] == [{"era": "old"}] * 2 + [{}] * 2
    assert all(verify_episodes(episodes))


def test_removal_takes_a_runs_checks_out_of_a_history_of_format_1(old):
    checks, doctors = old.sql("from verifications").to_pylist(), old.sql("from doctor_checks")
    remove_runs(CARTPOLE)
    left = [check for check in checks if not check["episode_id"].startswith(CARTPOLE)]
    assert old.sql("from verifications").to_pylist() == left != checks
    assert old.sql("from doctor_checks").equals(doctors)
