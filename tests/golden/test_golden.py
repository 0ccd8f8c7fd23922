"""What every released format version wrote still opens, whole, and verifies."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from observerbench import load_snapshot, open_store
from observerbench.inspection.episode import log_of
from observerbench.replay.doctor.trace import trace
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.schemas.events import KINDS
from observerbench.schemas.format import FORMAT_VERSION
from tests.golden.make import ACTIONS, FOLDER, REPLAYABLE, agent_digests, digest, env_digests, view_digest
from tests.support.branches import scripted
from tests.support.cli import ROOT


@pytest.fixture(params=sorted(path.name for path in FOLDER.glob("format*")))
def expected(request):
    shutil.copytree(FOLDER / request.param, "golden")
    with open("golden/expected.json") as file:
        return json.load(file)


@pytest.mark.parametrize("name", ["store", "archive"])
def test_every_view_has_its_rows_and_every_episode_verifies(name, expected, obench):
    for view, known in expected[name].items():
        assert view_digest(f"golden/{name}", view, known["columns"]) == known, view
    obench("replay", "--verify", "--where", REPLAYABLE, "--store", f"golden/{name}")


@pytest.mark.parametrize("expected", ["format2", "format3"], indirect=True)
def test_the_bucket_reads_by_url_and_each_agent_gets_what_it_saw(expected):
    url = Path("golden/bucket").absolute().as_uri()
    for view, known in expected["bucket"].items():
        assert view_digest(url, view, known["columns"]) == known, view
    assert len(expected["agents"]) > 4
    for store in ("golden/store", "golden/archive", url):
        assert agent_digests(store) == expected["agents"]


@pytest.mark.parametrize("expected", ["format3"], indirect=True)
def test_the_environments_give_their_own_steps(expected):
    assert len(expected["envs"]) > 4
    assert env_digests("golden/store") == env_digests("golden/archive") == expected["envs"]


def test_the_newest_golden_store_has_every_table_and_every_form():
    folder = FOLDER / f"format{FORMAT_VERSION}" / "store"
    assert {path.stem.partition("-")[0] for path in folder.rglob("*.parquet")} == set(KINDS)
    episodes = open_store(shutil.copytree(folder, "golden")).episodes()
    assert {kind_of(log_of(episode)).form for episode in episodes} == set(Form)


def test_the_store_compacts_and_the_archive_imports(expected, obench):
    journals = len(list(Path("golden/store").rglob("*.journal")))
    assert obench("compact", "--store", "golden/store", "--json").json()["journals_sealed"] == journals > 0
    obench("import", "golden/archive")
    steps = expected["store"]["steps"]
    assert view_digest("golden/store", "steps", steps["columns"]) == steps
    assert view_digest(open_store(), "steps", steps["columns"]) == steps


def test_an_episode_of_each_run_of_breakout_and_cartpole_branches(expected):
    store = open_store("golden/store")
    can_be_rebuilt = f"({REPLAYABLE}) and policy is distinct from 'two views'"
    chosen = store.episodes(where=f"game in ('breakout', 'CartPole-v1') and steps >= 4 and {can_be_rebuilt}")
    for parent in {episode.run_id: episode for episode in chosen}.values():
        own = parent.arrays("env")
        (child,) = parent.branch(2, scripted(own["actions"][2:]), max_steps=2, observations="env").episodes
        np.testing.assert_array_equal(child.arrays("env")["observations"], own["observations"][2:5])
        assert child.verify().ok and parent.branch(2, lambda observation: 0, max_steps=2).episodes[0].verify().ok
    assert len({episode.run_id for episode in chosen}) > 1


def test_the_snapshot_has_its_future(expected):
    assert digest(trace(load_snapshot("golden/snapshot.msgpack").restore(), ACTIONS)) == expected["snapshot"]


def test_the_sample_store_verifies(obench):
    shutil.copytree(ROOT / "data" / "sample", "sample")
    assert "4 match" in obench("replay", "--verify", "--all", "--store", "sample").err
