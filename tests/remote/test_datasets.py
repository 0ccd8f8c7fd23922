"""Exports to URLs and imports from them, with a real HTTP server."""

import base64
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from observerbench import export_episodes, import_dataset, open_store
from tests.support.buckets import contents
from tests.support.stores import cartpole_run, flip_bit

PASSWORD = "open-sesame"


class Handler(SimpleHTTPRequestHandler):
    """A path with `private` in it needs the password, and one with `cut` in it ends half way."""

    def do_GET(self):
        if "private" in self.path and self.headers["Authorization"] != "Basic " + _encoded(f"me:{PASSWORD}"):
            self.send_error(401)
        else:
            super().do_GET()

    def copyfile(self, source, target):
        data = source.read()
        target.write(data[: len(data) // 2] if "cut" in self.path else data)

    def log_message(self, *arguments):
        pass


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture
def host(bucket):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=bucket)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def episodes():
    cartpole_run()
    return open_store().episodes()


@pytest.mark.parametrize("name", ["runs.zip", "folder"])
def test_an_archive_goes_to_a_url_and_comes_back(episodes, store, url, host, obench, name):
    assert obench("export", "--out", f"{url}/{name}", "--json").json()["path"] == f"{url}/{name}"
    expected = contents(store, views=["episodes", "steps"])
    for target, source in {"by-file": f"{url}/{name}", "by-http": f"http://{host}/{name}?token=1"}.items():
        assert "Imported 2 episodes" in obench("import", source, "--store", target).out
        assert contents(target, views=expected) == expected
    assert not Path("file:").exists()


def test_an_archive_is_read_in_place_a_file_at_a_time(episodes, url, host, bucket, fetched):
    export_episodes(episodes, url)
    (bucket / "README.md").write_text("An edited card.")
    for source in (url, f"http://{host}"):
        assert len(open_store(source).sql("from episodes")) == 2
    assert "data/runs/run_starts.parquet" in fetched and not [key for key in fetched if "steps" in key]
    assert len(import_dataset(url, store="new").added) == 2


def test_flat_parquet_and_minari_go_to_a_url(episodes, url, bucket):
    done = export_episodes(episodes, f"{url}/flat.parquet", format="parquet")
    assert len(pq.read_table(bucket / "flat.parquet")) == done.steps
    done = export_episodes(episodes, url, format="minari", dataset_id="lab/left-v0")
    assert done.path == f"{url}/lab/left-v0" and (bucket / "lab/namespace_metadata.json").exists()
    assert import_dataset(done.path, store="new").added == import_dataset(bucket / "lab/left-v0", store="other").added


def test_only_an_export_is_overwritten_and_only_when_asked(episodes, pong_run, url, bucket, obench):
    export_episodes(pong_run.episodes, url)
    assert "already exists" in obench("export", "--out", url, status=2).err
    obench("export", "--out", url, "--overwrite")
    assert open_store(url).episodes() == episodes and not list(bucket.rglob("atari_steps*"))
    (bucket / "notes.txt").write_text("mine")
    assert "never overwritten" in obench("export", "--out", url, "--overwrite", status=2).err


def test_a_password_in_a_url_is_used_but_never_printed_or_stored(episodes, bucket, host, obench, tmp_path):
    export_episodes(episodes, bucket / "private")
    source = f"http://me:{PASSWORD}@{host}/private?token={PASSWORD}"
    said = [
        obench("import", source, "--store", "new"),
        obench("replay", "--verify", "--store", source),
        obench("view", episodes[0].episode_id, "--store", source, "--out", "page.html", status=None),
        obench("ls", "nothing", "--store", source, status=2),
        obench("export", "--out", source, status=2),
        refused := obench("import", source.replace("me:", "you:"), status=1),
    ]
    assert "credentials were refused" in refused.err
    assert PASSWORD not in repr([said, open_store(source), open_store(source).path])
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("cut.zip", 1, "connection failed or was dropped"),
        ("altered.zip", 1, "altered.zip is damaged"),
        ("absent.zip", 2, "There is no archive at"),
        ("page.zip", 2, "page.zip is a file but not a zip"),
        ("absent", 2, "is not an archive"),
    ],
)
def test_a_bad_download_gives_one_message_and_imports_nothing(episodes, bucket, host, obench, name, status, message):
    for exported in ("cut.zip", "altered.zip"):
        export_episodes(episodes, bucket / exported)
    flip_bit(bucket / "altered.zip")
    (bucket / "page.zip").write_text("<html>Please sign in.")
    (line,) = obench("import", f"http://{host}/{name}", "--store", "new", status=status).err.splitlines()
    assert message in line and f"http://{host}/{name}" in line and not Path("new").exists()


def test_a_file_that_is_larger_than_its_manifest_says_is_damaged(episodes, bucket, host, obench):
    export_episodes(episodes, bucket)
    next(bucket.rglob("env_steps.parquet")).write_bytes(bytes(2**20))
    assert "it has more than" in obench("import", f"http://{host}", "--store", "new", status=1).err


def test_a_synced_store_is_not_imported(episodes, url, obench):
    obench("sync", url)
    assert "is a store. Export from it first" in obench("import", url, "--store", "new", status=2).err
