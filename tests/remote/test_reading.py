"""A URL as a read-only store."""

import os
import pickle
import sys

import numpy as np
import pytest

from observerbench import (
    DamagedError,
    InputError,
    TransitionDataset,
    compare_runs,
    open_store,
    start_run,
    sync_store,
    transition_batches,
    verify_episodes,
)
from observerbench.storage.urls import as_url
from observerbench.training.cache.usage import cache_usage, clear_cache
from tests.support.stores import cartpole_run, flip_bit


@pytest.fixture
def synced(pong_run, url):
    sync_store(url, store=pong_run.store)
    return url


def cached(tmp_path):
    files = list(tmp_path.glob("cache/downloads*/*/*"))
    assert files
    return files


def test_the_cache_is_measured_and_cleared(synced, tmp_path, obench):
    obench("ls", "--store", synced)
    size = sum(path.stat().st_size for path in cached(tmp_path))
    assert (clear_cache().bytes, cache_usage().bytes) == (size, 0)


def test_it_verifies_shows_and_trains(pong_run, synced, obench):
    done = obench("replay", "--verify", "--store", synced)
    assert "2 match" in done.err and "Nothing was saved" in done.err
    name = pong_run.episodes[0].episode_id
    for command in (["ls"], ["show", name, "--json"]):
        assert obench(*command, "--store", synced).out == obench(*command, "--store", os.fspath(pong_run.store)).out
    obench("view", name, "--steps", "0:5", "--out", "page.html", "--store", synced)
    store = open_store(synced)
    assert store.path == synced and compare_runs(store=store)
    here, there = (next(transition_batches(some, observations="ram")) for some in (pong_run.episodes, store.episodes()))
    assert np.array_equal(here["observations"], there["observations"])
    here, there = (TransitionDataset(some, observations="ram")[5] for some in (store.episodes(), pong_run.episodes))
    assert np.array_equal(here["observations"], there["observations"])


def test_only_the_files_needed_are_fetched_and_only_once(synced, fetched, store):
    run_id = cartpole_run()
    sync_store(synced)
    for _ in range(2):
        assert len(open_store(synced).episodes(run_id)[0].arrays()["actions"]) > 0
    assert len(fetched) == len(set(fetched))
    assert {key.split("/")[1] for key in fetched if key.endswith(".parquet")} == {run_id}


def test_an_episode_fetches_its_files_after_it_was_sent_to_another_process(pong_run, synced):
    sent = pickle.loads(pickle.dumps(open_store(synced).episodes()[0]))
    assert np.array_equal(sent.arrays("ram")["observations"], pong_run.episodes[0].arrays("ram")["observations"])


@pytest.mark.parametrize("harm", [flip_bit, os.unlink, lambda path: os.truncate(path, 3)])
def test_a_damaged_cache_is_fetched_again(synced, tmp_path, harm):
    store = open_store(synced)
    expected = store.sql("select sum(reward), count(*) from steps")
    for path in cached(tmp_path):
        harm(path)
    assert store.sql("select sum(reward), count(*) from steps") == expected


@pytest.mark.parametrize("name", ["atari_steps*", "manifest.json"])
@pytest.mark.parametrize("harm", [flip_bit, lambda path: os.truncate(path, 100)])
def test_an_altered_object_is_named_even_if_a_good_copy_is_cached(synced, bucket, name, harm):
    store = open_store(synced)
    store.sql("from steps limit 1")
    harm(path := next(bucket.glob(f"runs/*/*/{name}")))
    with pytest.raises(DamagedError, match=f"file://{path} is damaged"):
        store.sql("from steps limit 1")


def test_an_altered_object_does_not_verify_and_does_not_block_other_runs(synced, bucket, obench):
    cartpole_run()
    sync_store(synced)
    flip_bit(next(bucket.glob("runs/*/*/atari_steps*")))
    with pytest.warns(match="Nothing was saved"):
        results = verify_episodes(open_store(synced).episodes())
    assert [result.outcome for result in results] == ["damaged", "damaged", "match", "match"]


def test_a_folder_with_a_journal_is_not_read_in_part(store):
    with start_run(policy="none"), pytest.raises(DamagedError, match="has a journal"):
        open_store(f"file://{store}").sql("from runs")


def test_writing_is_refused_naming_sync(pong_run, synced, bucket, obench, tmp_path):
    obench("export", "--out", "a.zip", "--store", synced)
    before, run = sorted(bucket.rglob("*")), pong_run.run_id
    commands = [["record", "--task", "atari_pong"], ["record", "--resume", run], ["label", run, "a=1"], ["compact"]]
    for command in [*commands, ["rm", run, "--yes"], ["branch", run], ["import", "a.zip"]]:
        done = obench(*command, "--store", synced, status=None)
        assert done.status in (1, 2) and "obench sync URL" in done.err, command
    assert (
        "needs a path on a disk"
        in obench("sql", "select 1", "--store", synced, "--out", f"{synced}/a.csv", status=2).err
    )
    assert sorted(bucket.rglob("*")) == before and not (tmp_path / "file:").exists()


def test_a_place_with_no_store_and_a_missing_extra_are_named(url, monkeypatch):
    with pytest.raises(InputError, match="no store or archive at file://"):
        open_store(url)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InputError, match="the s3 extra"):
        open_store(url)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://KEY:SECRET@lab/store/", "s3://lab/store"),
        ("s3://KEY:12/SE?C@RET@lab/store", "s3://lab/store"),
        ("s3:/KEY:SECRET@lab/store", "s3://lab/store"),
        ("https://SECRET@host/a.zip?signature=SECRET", "https://host/a.zip"),
        ("https://me:SE/CRET@host:8000/a.zip", "https://host:8000/a.zip"),
        ("http://host:8000/a@b.zip?mail=a@b", "http://host:8000/a@b.zip"),
        ("hf://datasets/lab/pong@main", "hf://datasets/lab/pong@main"),
    ],
)
def test_a_url_prints_without_its_credentials(given, shown):
    assert f"{as_url(given)}" == repr(as_url(given)) == shown


def test_credentials_in_an_s3_url_are_refused_unprinted(obench):
    cartpole_run()
    url = "s3://KEY:SEC/RET@lab/store"
    for command in (["sync", url], ["ls", "--store", url], ["record", "--task", "atari_pong", "--store", url]):
        error = obench(*command, status=2).err
        assert "s3://lab/store" in error and "SEC/RET" not in error and "KEY:" not in error
