"""Object storage against a real S3 server."""

import multiprocessing
import os
import re
import secrets
import shlex
import subprocess
import threading
from pathlib import Path

import boto3
import pytest
from moto.core import enable_iam_authentication

from observerbench import compact_store, label_episodes, open_store, record, resume, sync_store, verify_episodes
from tests.support.buckets import contents, interrupt
from tests.support.cli import COMMAND, ROOT
from tests.support.policies import Spy
from tests.support.s3 import Server, serving
from tests.support.stores import cartpole_run, small_segments


@pytest.fixture(scope="module")
def running():
    with serving() as server:
        yield server


@pytest.fixture
def server(running: Server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in running.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(running, "before", running.before)
    running.requests.clear()
    return running


@pytest.fixture
def bucket(server):
    session = boto3.Session()
    return session.resource("s3", endpoint_url=server.endpoint).create_bucket(Bucket=f"lab-{secrets.token_hex(4)}")


@pytest.fixture
def url(bucket):
    return f"s3://{bucket.name}/store"


def one_message(done):
    (line,) = done.err.splitlines()
    assert "dummy" not in line
    return line


def test_two_stores_sync_at_once_and_one_is_killed(server, url, obench, monkeypatch):
    with small_segments(40):
        doomed = record("atari_pong", episodes=2, max_steps=50, store="one").run_id
    stopped = interrupt("one", at=10)
    other = cartpole_run("two")
    verify_episodes(open_store("two").episodes())
    stalled, both, killed = threading.Event(), threading.Barrier(2), threading.Event()

    def meet(method, path):
        """Each waits for the other in the middle of its upload, and the first is held there."""
        if method == "PUT" and re.search(rf"({doomed}/000002|{other}/).*manifest", path):
            both.wait(120)
            if doomed in path:
                stalled.set()
                return killed.wait(120)
        return False

    server.before = meet
    one, two = (subprocess.Popen([*COMMAND, "sync", url, "--store", store]) for store in ("one", "two"))
    assert stalled.wait(120)
    one.kill()
    assert (one.wait(), two.wait()) == (-9, 0)
    killed.set()
    server.before = lambda method, path: False
    statuses = {row["run_id"]: row["status"] for row in obench.rows("from runs", "--store", url)}
    assert (statuses[doomed], statuses[other]) == ("running", "finished")

    def check():
        for store in ("one", "two"):
            obench("sync", url, "--store", store)
        monkeypatch.setenv("OBENCH_CACHE", secrets.token_hex(4))
        server.requests.clear()
        assert len(obench.rows("from episodes", "--store", url)) == 5
        fetched = " ".join(server.paths("GET"))
        assert "episode_ends" in fetched and "steps" not in fetched
        assert contents(url) == contents("one", "two")
        assert "5 match" in obench("replay", "--verify", "--all", "--store", url).err
        for store in ("one", "two"):
            assert obench("sync", url, "--store", store, "--json").json()["files"] == 0
        assert server.paths("PUT", "POST") == []

    check()
    resume(stopped, store="one", policy=Spy())
    label_episodes(open_store("two").episodes(), quality="poor")
    check()
    assert compact_store("one").segments_merged > 0 and compact_store("two").segments_merged > 0
    check()


def test_a_missing_bucket_is_named_and_not_made(server, store, obench):
    cartpole_run()
    url = "s3://absent/store"
    for command in (["sync", url], ["ls", "--store", url], ["import", f"{url}.zip"], ["export", "--all", "--out", url]):
        assert "no such bucket" in one_message(obench(*command, status=2))
    assert server.paths("PUT") == []


def test_a_doubled_slash_is_refused_before_anything_is_sent(server, bucket, obench):
    record("atari_pong", max_steps=5)
    for url in (f"s3://{bucket.name}//store", f"s3:///{bucket.name}/store"):
        assert "a slash too many" in one_message(obench("sync", url, status=2))
    assert list(bucket.objects.all()) == []


def test_refused_and_missing_credentials_are_named(url, obench, monkeypatch):
    cartpole_run()
    obench("export", "--all", "--out", f"{url}.zip")
    commands = ["sync", url], ["ls", "--store", url], ["import", f"{url}.zip", "--store", "new"]
    with enable_iam_authentication():
        for command in commands:
            assert "credentials were refused" in one_message(obench(*command, status=1))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "no credentials were found" in one_message(obench("sync", url, status=1))
    assert not Path("new").exists()


def test_a_dropped_connection_is_named_and_leaves_nothing_half_done(server, store, url, obench, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    cartpole_run()
    obench("export", "--all", "--out", archive := f"{url}-archive")
    server.before = lambda method, path: "env_steps" in path
    for command in (["sync", url], ["import", archive, "--store", "new"], ["export", "--all", "--out", f"{url}-2"]):
        assert "connection failed or was dropped" in one_message(obench(*command, status=1))
    assert obench.rows("from runs", "--store", url) == [] and not Path("new").exists()
    obench("ls", "--store", f"{url}-2", status=2)
    server.before = lambda method, path: False
    obench("sync", url)
    server.before = lambda method, path: "env_steps" in path
    assert "connection failed" in one_message(obench("replay", "--verify", "--all", "--store", url, status=1))
    server.before = lambda method, path: False
    assert contents(url) == contents(store)


def test_an_altered_object_is_named_and_nothing_is_imported(bucket, url, obench):
    cartpole_run()
    obench("sync", url)
    obench("export", "--all", "--out", archive := f"{url}-archive")
    obench("export", "--all", "--out", zipped := f"{url}.zip")
    for found in bucket.objects.all():
        if "env_steps" in found.key or found.key.endswith(".zip"):
            data = bytearray(found.get()["Body"].read())
            data[len(data) // 2] ^= 4
            found.put(Body=bytes(data))
    assert re.search(f"{url}/runs/.*env_steps.* SHA-256", obench("sql", "from steps", "--store", url, status=1).err)
    assert "2 damaged" in obench("replay", "--verify", "--store", url, status=1).err
    for source in (archive, zipped):
        assert re.match(
            f"Error: {source}.* is damaged", one_message(obench("import", source, "--store", "new", status=1))
        )
    assert not Path("new").exists()


def test_a_presigned_link_imports_and_its_signature_is_not_printed(bucket, url, obench):
    cartpole_run()
    obench("export", "--all", "--out", f"{url}.zip")
    link = bucket.meta.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "store.zip"})
    assert "Imported 2 episodes" in obench("import", link, "--store", "new").out
    bucket.objects.delete()
    assert "Signature" not in one_message(obench("import", link, status=2))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_fetches_by_itself(url):
    cartpole_run()
    sync_store(url)
    episode = open_store(url).episodes()[0]
    child = multiprocessing.get_context("fork").Process(target=episode.arrays, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_the_guide_runs(bucket, obench):
    page = (ROOT / "docs" / "object-storage.md").read_text().replace("s3://lab/", f"s3://{bucket.name}/")
    blocks = re.findall(r"^```(console|py|python)\n(.*?)^```$", page, re.M | re.S)
    assert len(blocks) >= 4
    namespace = {}
    for language, code in blocks:
        if language != "console":
            exec(code, namespace)
        for line in re.findall(r"^\$ obench (.*)", code, re.M):
            obench(*shlex.split(line, comments=True))
