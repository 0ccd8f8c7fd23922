"""A damaged file is named, and is never passed as good."""

import errno
import json
import os
import random
import shutil

import pytest

from observerbench import DamagedError, open_store, record
from observerbench.storage import writer
from tests.support.stores import copy_store, flip_bit
from tests.sweeps import damage


@pytest.fixture
def segmented(store, monkeypatch):
    """A run whose one episode spans several segments."""
    monkeypatch.setattr(writer, "JOURNAL_BYTES", 8_000)
    run = record("atari_pong", max_steps=100)
    segments = sorted(store.glob("runs/*/*.segment"))
    assert len(segments) >= 3
    return run, segments


@pytest.mark.slow
@pytest.mark.parametrize("how", damage.HARMS)
@pytest.mark.parametrize("name", ["*.journal", "manifest.json", "*_steps.parquet", "[!a]*s.parquet"])
def test_damage_is_never_passed_as_good(name, how):
    trials = [trial for trial in damage.trials() if trial.args[0].match(name) and trial.args[1] == how]
    assert random.Random(name + how).choice(trials)() in ("refused", "torn", "harmless")


@pytest.mark.parametrize("which", [0, 1, -1])
def test_a_missing_segment_is_damage_even_when_it_is_the_last(segmented, which, obench):
    run, segments = segmented
    shutil.rmtree(segments[which])
    for command in (["replay", "--verify"], ["sql", "from episodes"], ["ls"], ["show", run.run_id], ["compact"]):
        assert f"segment {segments[which].name[:6]} is missing" in obench(*command, status=1).err


def test_one_truncated_file_of_twenty_is_named_and_the_other_nineteen_stay_usable(store, obench):
    runs = [record("atari_pong", max_steps=2, noop_max=0) for _ in range(20)]
    (victim,) = (store / "runs" / runs[7].run_id).rglob("atari_steps.parquet")
    os.truncate(victim, 100)
    counted = obench("sql", "select count(*) as n from steps", "--format", "json", status=1)
    assert counted.json() == [{"n": 38}]
    assert str(victim) in counted.err
    outcomes = [result["outcome"] for result in obench("replay", "--verify", "--all", "--json", status=1).json()]
    assert outcomes == ["match"] * 7 + ["damaged"] + ["match"] * 12
    obench("replay", "--verify")
    with pytest.raises(DamagedError, match="skip_damaged"):
        open_store(store).sql("from steps")
    with pytest.warns(UserWarning, match="atari_steps"):
        assert len(open_store(store).sql("from steps", skip_damaged=True)) == 38


def test_compaction_never_gives_damage_a_fresh_checksum(segmented, store, obench):
    flip_bit(victim := segmented[1][1] / "atari_steps.parquet")
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    assert str(victim) in obench("compact", status=1).err
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


def test_damage_after_an_episode_was_opened_is_found(pong_run, store):
    episode = copy_store(pong_run.store, store).episodes()[0]
    assert episode.frame(70).shape == (210, 160, 3)
    flip_bit(next(store.rglob("atari_steps.parquet")))
    with pytest.raises(DamagedError, match="SHA-256"):
        episode.frame(70)


def test_a_newer_format_gets_its_own_message(pong_run, store, obench):
    copy_store(pong_run.store, store)
    (manifest,) = store.glob("runs/*/*/manifest.json")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 4}))
    for command, status in ((["sql", "from steps"], 1), (["replay", "--verify", "--all"], 3), (["compact"], 1)):
        assert "format version 4, and this release reads up to 3" in obench(*command, status=status).err


def test_a_read_only_store_verifies_and_says_that_it_saved_nothing(pong_run, store, obench, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    copy_store(pong_run.store, store)
    monkeypatch.setattr(os, "mkdir", refuse)  # permissions would not stop root
    result = obench("replay", "--verify", "--steps", ":5")
    assert "match" in result.out
    assert "Nothing was saved" in result.err
    assert "read-only" in obench("record", "--task", "atari_pong", status=1).err


def test_a_run_that_is_closed_to_this_user_does_not_block_the_others(obench, monkeypatch):
    def listdir(path):
        if str(path).endswith(closed.run_id):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path)

    closed, other, real = record("atari_pong", max_steps=1), record("atari_pong", max_steps=1), os.listdir
    monkeypatch.setattr(os, "listdir", listdir)  # permissions would not stop root
    listed = obench("ls", status=1)
    assert other.run_id in listed.out
    assert f"{closed.run_id}: Permission denied" in listed.err
