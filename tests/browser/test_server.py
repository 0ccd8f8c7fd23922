"""What `obench browse` answers, and what it refuses."""

import asyncio
import shutil
import socket

import pytest

from observerbench.browser.episode_list import EpisodeList
from observerbench.browser.queries import ListQuery
from observerbench.browser.workers import StoppedError, Worker, WorkerSetup
from observerbench.replay.options import ReplayOptions
from observerbench.storage.sources.opening import open_source
from tests.support.server import browsing

ENDLESS = "steps in (select sum(hash(range)) from range(9_000_000_000_000))"


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Sec_Fetch_Site": "none"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "cross-site"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
        ({"method": "POST"}, 405),
        ({"body": "x"}, 405),
        ({"path": "/data/scalars?runs=" + "a" * 32_000}, 414),
        ({"path": "/assets/../pages.py"}, 404),
        ({"path": "/episode/nothing"}, 400),
        ({"path": "/data/episodes?sort=1;drop"}, 400),
        ({"path": "/data/runs/chart?chart=gone&lines=gone&first=0&last=9"}, 200),
        ({"path": "/data/runs/chart?chart=a&lines=a&first=-1&last=9"}, 400),
        ({"path": "/data/playing?runs=gone&step=nan"}, 400),
        ({"path": "/data/rows?episode=a&last=9&count=257"}, 400),
    ],
    ids=lambda value: str(value)[:50],
)
def test_only_its_own_pages_get_answers(server, request_, status):
    assert server.request(**{"path": "/data/runs"} | request_)[0] == status


def test_a_port_in_use_is_named(obench, server, sweep):
    said = obench("browse", "--port", server.port, "--store", sweep.store.path, status=2).err
    assert f"Cannot listen on port {server.port}" in said


def test_it_listens_on_one_address_only(server):
    with socket.socket() as other:
        other.bind(("127.0.0.2", server.port))  # which a listener on every address would prevent


@pytest.mark.parametrize(
    "where",
    [
        "total_reward >= 25 and finished -- the best",
        "episode_id in (select episode_id from events where event = 'point_lost')",
        "episode_id in (select episode_id from steps where observation_vector[3] > 0.1 and step < 10)",
        "run_id in (select run_id from runs where config ->> 'lr' = '0.02') and steps in (from range(15))",
    ],
)
def test_the_filter_is_that_of_where(server, sweep, where):
    expected = sorted(episode.episode_id for episode in sweep.store.episodes(where=where))
    pages = [server.data("episodes", where=where, page=page) for page in range(1, len(expected) // 50 + 2)]
    assert [row["episode_id"] for page in pages for row in page["episodes"]] == expected != []
    assert pages[0]["total"] == len(expected)


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("game in (from read_csv('{secret}'))", "cannot call read_csv"),
        ("game in (from '{secret}')", "disabled"),
        ("game in (from query('from read_text(''{secret}'')'))", "cannot call query"),
        ("true))); copy (select 1) to '{own}'; from (from (select 1 where (true", "no statement but SELECT"),
        ("steps >", "not valid SQL"),
        ("stepz > 1", "stepz"),
    ],
)
def test_a_filter_reads_no_other_file_and_nothing_changes_the_store(server, sweep, tmp_path, where, said):
    def contents():
        return {path: path.read_bytes() for path in sweep.store.path.rglob("*") if path.is_file()}

    (secret := tmp_path / "secret.csv").write_text("name\nhunter2\n")
    before, own = contents(), next(sweep.store.path.rglob("episode_ends.parquet"))
    status, text = server.ask("episodes", where=where.format(secret=secret, own=own))
    assert (status, said in text, "hunter2" in text) == (400, True, False), text
    assert contents() == before


def test_a_job_is_stopped_at_its_limit_or_when_its_caller_leaves(sweep, tmp_path):
    setup = WorkerSetup(open_source(sweep.store.path), ReplayOptions(), str(tmp_path), "/")
    hasty, patient = (Worker(EpisodeList, setup, seconds=seconds, advice="Hurry.") for seconds in (0.1, 120))

    async def never():
        return False

    async def calls():
        with pytest.raises(StoppedError, match=r"over 0\.1 seconds.* Hurry"):
            await hasty.call(EpisodeList.page, ListQuery(where=ENDLESS), never)
        looks = iter([False, True])
        with pytest.raises(StoppedError, match="Nobody waits"):
            await patient.call(EpisodeList.page, ListQuery(where=ENDLESS), lambda: asyncio.sleep(0, next(looks)))
        return await patient.call(EpisodeList.page, ListQuery(where="game = 'pong'"), never)

    try:
        assert '"total":2,' in asyncio.run(calls())
    finally:
        patient.stop()


def test_a_zipped_archive_is_browsed_like_its_store(obench, server, sweep):
    runs = sweep.poles[0], sweep.pongs[0].episode_id.partition("-")[0]
    obench("export", *runs, "--out", "archive", "--store", sweep.store.path)
    with browsing(shutil.make_archive("archive", "zip", "archive")) as archived:
        ours = [run for run in server.data("runs")["runs"] if run["run_id"] in runs]
        assert archived.data("runs")["runs"] == ours
        pictures = {"episode": sweep.pongs[0].episode_id, "last": 80, "first": 70, "count": 4}
        for name, values in (("episodes", {"runs": runs[0], "page": 2}), ("pictures/a", pictures)):
            assert archived.data(name, **values) == server.data(name, **values)
