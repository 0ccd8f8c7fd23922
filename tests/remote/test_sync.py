"""Syncing, to a folder by its URL. tests/peers has the same against an S3 server."""

import os
import shutil
import time
from functools import partial
from itertools import count
from unittest import mock

import gymnasium
import pytest

from observerbench import (
    branch_episodes,
    compact_store,
    label_episodes,
    open_store,
    remove_runs,
    resume,
    start_run,
    sync_store,
    verify_episodes,
)
from observerbench.storage.remote.bucket import Bucket
from observerbench.storage.remote.failures import RefusedError
from observerbench.storage.sync import store as syncing
from tests.support.buckets import contents, interrupt
from tests.support.cli import ROOT
from tests.support.policies import Spy
from tests.support.stores import cartpole_run, copy_store, flip_bit, small_segments, unsealed

episodes = partial(contents, views=["episodes", "verifications"])


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def segments(bucket):
    return sorted(path.parent.stem for path in bucket.glob("runs/*/*/manifest.json"))


def age(bucket):
    for path in files(bucket):
        os.utime(path, (then := time.time() - 25 * 3600, then))


def label(store, **labels):
    label_episodes(open_store(store).episodes(), **labels)


def test_two_stores_feed_one_bucket_and_later_facts_follow(pong_run, url, bucket, obench):
    pong = copy_store(pong_run.store, "one").episodes()
    cartpole_run("two")
    assert obench("sync", url, "--store", "one", "--json").json()["runs"] == [pong_run.run_id]
    assert "Synced 1 run and 0 checks" in obench("sync", url, "--store", "two").out
    label_episodes(pong, quality="poor")
    branch_episodes(pong[:1], warmup=200, horizon=4)
    verify_episodes(open_store("two").episodes())
    assert (sync_store(url, store="one").runs, sync_store(url, store="two").checks) == ([pong_run.run_id], 2)
    found = contents(url)
    assert (
        found == contents("one", "two") and found["branches"] and "poor" in found["episodes"][0] + found["episodes"][-1]
    )

    sync_store(url, store="one")  # which deletes the older marker
    before = files(bucket)
    assert [sync_store(url, store=store) for store in ("one", "two")] == [syncing.Synced()] * 2
    assert files(bucket) == before
    assert contents(bucket) == found, "a downloaded bucket is a store"


def test_a_store_of_format_1_syncs_with_its_checks(url):
    shutil.copytree(ROOT / "tests/golden/format1/store", "old")
    assert sync_store(url, store="old").checks > 0
    assert contents(url) == contents("old")


class Killed(BaseException):
    pass


def test_after_a_kill_at_any_write_the_bucket_reads_and_the_next_sync_completes_it(store, tmp_path):
    with small_segments(8):
        cartpole_run(episodes=1)
    verify_episodes(open_store().episodes())
    (whole,), expected = open_store().episodes(), episodes(store)
    seen = set()
    for survived in count():
        url, writes, writing = f"file://{tmp_path}/{survived}", count(), Bucket._write

        def dying(self, key, operation, writes=writes, survived=survived, writing=writing):
            if next(writes) >= survived:
                raise Killed
            return writing(self, key, operation)

        try:
            with mock.patch.object(Bucket, "_write", dying):
                sync_store(url)
            break
        except Killed:
            for episode in open_store(url).episodes() if survived else []:
                seen.add((len(episode) == len(whole), episode.end_reason))
        sent = len(list((tmp_path / str(survived)).glob("runs/*/*/*.parquet")))
        assert sync_store(url).files + sent == len(list(store.rglob("*.parquet"))) or sent == len(
            list(store.glob("runs/*/*/*.parquet"))
        )
        assert episodes(url) == expected
    assert seen == {(False, None), (True, "terminated")}


def test_a_merged_segment_supersedes_its_parts_a_day_later(store, url, bucket):
    cartpole_run()
    label(store, round=1)
    sync_store(url)
    stale, reader = copy_store(store, "stale"), open_store(url).episodes()[0]
    (bucket / "notes.txt").write_text("mine")
    label(store, round=2)
    compact_store()
    assert len(sync_store(url).runs) == 1 and sync_store(url).segments_deleted == 0
    assert segments(bucket) == ["000001-000001", "000001-000003", "000002-000002"]
    assert episodes(url) == episodes(store)

    age(bucket)
    assert sync_store(url).segments_deleted == 2
    assert segments(bucket) == ["000001-000003"] and (bucket / "notes.txt").exists()
    assert sync_store(url, store=stale) == syncing.Synced()
    assert len(reader.arrays()["actions"]) == len(open_store().episodes()[0]), "a reader finds the new segment"


def test_parts_stay_if_what_supersedes_them_is_damaged_or_deleting_is_refused(store, url, bucket):
    cartpole_run()
    label(store, round=1)
    sync_store(url)
    compact_store()
    sync_store(url)
    age(bucket)
    with mock.patch.object(Bucket, "delete", side_effect=RefusedError("No.")), pytest.warns(match="stays"):
        assert sync_store(url).failures == []
    flip_bit(next(bucket.glob("runs/*/000001-000002.segment/env_steps*")))
    assert "SHA-256" in sync_store(url).failures[0]
    assert len(segments(bucket)) == 3


@pytest.mark.parametrize("compacted", [False, True])
def test_a_query_on_episodes_fetches_no_steps_of_a_resumed_run(store, url, fetched, compacted):
    run_id = interrupt(store, at=10)
    sync_store(url)
    with unsealed(), mock.patch("observerbench.recorder.recorder.Recorder.end"), pytest.raises(OSError):
        resume(run_id, policy=Spy(fail_at=5, error=OSError()))
    for expected in ((15, "interrupted"), (30, "step_limit")):
        if compacted:
            compact_store()
        sync_store(url)
        assert open_store(url).sql("select steps, end_reason from episodes").to_pylist() == [
            dict(zip(("steps", "end_reason"), expected, strict=True))
        ]
        if expected[0] < 30:
            resume(run_id, policy=Spy())
    assert fetched and not [key for key in fetched if "steps" in key]
    assert contents(url) == contents(store)


def test_a_live_run_goes_as_far_as_it_is_sealed(store, url, obench):
    with small_segments(10), start_run(policy="left") as run:
        env = run.wrap(gymnasium.make("MountainCar-v0"))
        env.reset(seed=0)
        assert "not sealed yet" in obench("sync", url).err
        for _ in range(35):
            env.step(0)
        assert sync_store(url).waiting == [run.run_id]
        (row,) = obench.rows("select status, steps, end_reason from runs, episodes", "--store", url)
        assert (row["status"], row["end_reason"]) == ("running", None) and 0 < row["steps"] < 35
    assert sync_store(url).waiting == []
    assert contents(url) == contents(store)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_of_several_processes(store, url):
    with small_segments(10), start_run(policy="left") as run:
        envs = gymnasium.vector.AsyncVectorEnv([lambda: run.wrap(gymnasium.make("CartPole-v1"))] * 2)
        envs.reset(seed=0)
        for _ in range(25):
            envs.step([0, 0])
        assert sync_store(url).waiting == [run.run_id]
        envs.close()
    sync_store(url)
    assert contents(url) == contents(store)


@pytest.mark.parametrize("compacted", [False, True])
def test_copies_that_changed_apart_are_named_and_neither_is_touched(store, url, bucket, obench, compacted):
    run_id = cartpole_run()
    copy_store(store, "copy")
    label(store, by="first")
    label("copy", by="second")
    other = cartpole_run("copy")
    if compacted:
        compact_store("copy")
    sync_store(url)
    age(bucket)
    before = files(bucket / "runs" / run_id)
    done = obench("sync", url, "--store", "copy", "--json", status=1)
    assert done.json()["runs"] == [other] and f"{run_id} came from another copy" in done.err
    assert files(bucket / "runs" / run_id) == before


def test_of_two_copies_that_race_for_one_number_the_first_stands_whole(store, url):
    cartpole_run()
    copy_store(store, "copy")
    label(store, by="first")
    label("copy", by="second")
    commit = syncing.commit_run

    def overtaken(plan):
        with mock.patch.object(syncing, "commit_run", commit):
            sync_store(url)
        return commit(plan)

    with mock.patch.object(syncing, "commit_run", overtaken):
        assert "changed apart" in sync_store(url, store="copy").failures[0]
    assert episodes(url) == episodes(store)


def test_a_run_that_is_removed_here_stays_there_with_its_checks(store, url, bucket):
    first, _ = cartpole_run(), cartpole_run()
    verify_episodes(open_store().episodes())
    sync_store(url)
    expected = episodes(store)
    remove_runs(first)
    age(bucket)
    assert sync_store(url) == syncing.Synced()
    assert episodes(url) == expected


def test_a_damaged_run_is_not_passed_on(store, url, bucket, obench):
    bad, good = cartpole_run(), cartpole_run()
    flip_bit(next(store.glob(f"runs/{bad}/*/env_steps.parquet")))
    assert "SHA-256" in obench("sync", url, status=1).err
    assert os.listdir(bucket / "runs") == [good]


@pytest.mark.parametrize(
    "lost",
    ["runs/*/000001*/env_steps*", "runs/*/000001*/manifest.json", "runs/*/000002*/man*", "checks/*/000001*/man*"],
)
def test_a_lost_object_is_noticed_and_sent_again(store, url, bucket, obench, lost):
    cartpole_run()
    label(store, round=1)
    for episode in open_store().episodes():
        episode.verify()
        sync_store(url)
    next(bucket.glob(lost)).unlink()
    assert "is missing" in obench("sql", "from episodes, verifications", "--store", url, status=1).err
    assert sync_store(url).failures == []
    assert episodes(url) == episodes(store)


def test_what_cannot_be_synced_is_refused(pong_run, store, url, obench):
    copy_store(pong_run.store, store)
    obench("export", "--out", "bucket")
    assert "holds an archive" in obench("sync", url, status=2).err
    assert "file:///" in obench("sync", "backup", status=2).err
    assert "Only a store's folder" in obench("sync", "memory://lab", "--store", "bucket", status=2).err
    assert "can only be read" in obench("sync", "http://127.0.0.1/lab", status=2).err
    for own in (store, store / "runs"):
        assert "the store itself" in obench("sync", f"file://{own}", status=2).err
    assert "Protocol not known" in obench("sync", "nothing://lab", status=2).err
