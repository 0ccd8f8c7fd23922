"""`obench sql`: its views, its formats, and several stores at once."""

import csv
import io
import json
import subprocess
import sys

import duckdb
import gymnasium
import pyarrow.parquet as pq
import pytest

from observerbench import InputError, RecordEpisodes, open_store, record
from observerbench.storage.table_file import TableFile
from tests.support.policies import Constant
from tests.support.stores import copy_store

VIEWS = {
    "runs": "run_id task policy started_at settings package_version ale_py_version rom_sha256 git_revision",
    "episodes": "episode_id run_id task game policy seed split steps raw_frames reset_frames total_reward end_reason",
    "steps": "episode_id step observation requested_action hold_frames executed_actions sticky_frames rewards reward "
    "terminated truncated events ram observation_json action_json info_json",
    "agent_steps": "episode_id step agent observation_vector action_vector reward terminated truncated info_json",
    "agent_returns": "episode_id agent turns own_return",
    "extras": "episode_id step name number numbers text",
    "scalars": "run_id global_step logged_at name value superseded attempt",
    "attempts": "run_id attempt attempt_started_at attempt_ended_at attempt_status first_step attempt_config "
    "attempt_command attempt_code_revision attempt_packages",
    "objects": "episode_id step object present x y width height vx vy",
    "events": "episode_id step raw_frame event",
    "verifications": "episode_id checked_at outcome steps_checked step channel",
    "doctor_checks": "checked_at game check_name outcome detail",
    "observer_steps": "run_id episode_id step target estimate direction action",
    "episode_metrics": "run_id episode_id metric value",
    "metrics": "run_id task observer metric value",
    "policy_steps": "run_id episode_id step action recorded_action agrees extras",
    "branches": "root_id episode_id step split action sample outcome raw_frames censored",
    "predictions": "episode_id step root_id predictor model action probabilities value",
}


@pytest.fixture
def filled(pong_run, store):
    return copy_store(pong_run.store, store)


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_exists_empty_in_an_empty_store(view, store, obench):
    store.mkdir(parents=True)
    assert obench("sql", f"select {', '.join(VIEWS[view].split())} from {view}", "--format", "json").json() == []


def test_a_bare_sql_lists_the_views_and_their_columns(filled, obench):
    listing = obench("sql").out
    assert {line.split()[0] for line in listing.splitlines() if line[0] != " "} == set(VIEWS)
    assert "total_reward" in listing


@pytest.mark.parametrize(
    ("view", "other", "keys"),
    [
        ("steps", "episodes", {"episode_id"}),
        ("agent_steps", "episodes", {"episode_id"}),
        ("agent_returns", "episodes", {"episode_id"}),
        ("policy_steps", "steps", {"episode_id", "step"}),
        ("scalars", "runs", {"run_id"}),
        ("attempts", "runs", {"run_id"}),
        ("attempts", "episodes", {"run_id", "attempt"}),
        ("attempts", "scalars", {"run_id", "attempt"}),
    ],
)
def test_views_that_are_joined_share_only_their_keys(view, other, keys, store):
    store.mkdir(parents=True)
    own, others = (set(open_store().sql(f"from {name}").column_names) for name in (view, other))
    assert own & others == keys


def test_steps_keeps_its_columns_and_rows_when_another_environment_joins(filled):
    query = "from steps where ram is not null order by episode_id, step"
    alone = open_store().sql(query)
    with RecordEpisodes(gymnasium.make("CartPole-v1")) as env:
        env.reset(seed=0)
        env.step(0)
    assert open_store().sql(query).equals(alone)
    assert len(open_store().sql("from steps")) == len(alone) + 1


def test_the_views_agree_with_each_other(filled):
    (row,) = filled.sql(
        """select (select sum(total_reward) from episodes) as a, (select sum(reward) from steps) as b,
        (select sum(if(event = 'point_scored', 1, -1))::double from events) as c, (select count(*) from objects) as n"""
    ).to_pylist()
    assert row["a"] == row["b"] == row["c"] != 0
    assert row["n"] == 3 * 600
    (ball,) = filled.sql("select * from objects where object = 'ball' and step = 50 limit 1").to_pylist()
    seen = filled.episode(ball["episode_id"]).snapshot(50).restore().observation["objects"][2]
    assert [ball[key] for key in ("x", "y", "width", "height", "vx", "vy")] == seen["bbox"] + seen["velocity"]


@pytest.mark.parametrize(
    ("column", "other", "key"),
    [("finished", "verifications", "episode_id"), ("labels", "runs", "run_id"), ("ended_at", "runs", "run_id")],
)
def test_a_column_of_two_joined_views_is_ambiguous_until_its_view_is_named(column, other, key, filled):
    assert all(episode.verify().ok for episode in filled.episodes())
    joined = f"from episodes e join {other} o using ({key})"
    for columns in (column, f"e.{column}, {column}"):
        with pytest.raises(InputError, match=f'Ambiguous reference to column name "{column}"'):
            filled.sql(f"select {columns} {joined}")
    for alias, view in (("e", "episodes"), ("o", other)):
        found = filled.sql(f"select distinct {alias}.{column} {joined} order by all")
        assert found == filled.sql(f"select distinct {column} from {view} order by all")


@pytest.mark.parametrize(
    ("query", "rows", "reads_steps"),
    [
        ("select policy, steps from episodes join runs using (run_id, policy)", 2, False),
        ("with some_runs as (from RUNS) from some_runs", 1, False),
        ("pivot episodes on policy using avg(total_reward) group by seed", 2, False),
        ("create table t as from episodes join runs using (run_id); from t", 2, False),
        ("copy (from steps join episodes using (episode_id)) to 'out.parquet'; from 'out.parquet'", 600, True),
        ("from query_table('ste' || 'ps')", 600, True),
        ("select 1 from (show tables) where name = 'events'", 1, True),
        ("create table t as select 1 from (show tables) where name = 'ev' || 'ents'; from t", 1, True),
        ("from information_schema.tables where table_name = 'events'", 1, True),
    ],
)
def test_any_statement_finds_its_views_and_reads_steps_only_for_those_that_need_them(
    query, rows, reads_steps, filled, monkeypatch
):
    checked, real = set(), TableFile.check
    monkeypatch.setattr(TableFile, "check", lambda self: (checked.add(self.entry.table), real(self)))
    assert len(filled.sql(query)) == rows
    assert ("atari_steps" in checked) == reads_steps


def test_an_interactive_session_gets_no_progress_bar(filled):
    query = "select current_setting('enable_progress_bar')"
    code = f"import observerbench; print(observerbench.open_store().sql({query!r})[0][0])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_sealed_files_are_plain_parquet(filled, store):
    (path,) = store.rglob("atari_steps.parquet")
    assert duckdb.sql(f"select count(*), max(observation.game) from '{path}'").fetchall() == [(600, "ALE/Pong-v5")]


def test_results_are_written_in_each_format(filled, obench):
    query = "select step, ram, rewards, 0.1::double as tenth, sum(1) over () as n from steps order by episode_id, step"
    for name in ("out.csv", "out.json", "deep/out.parquet"):
        obench("sql", query, "--out", name)
    table = pq.read_table("deep/out.parquet")
    with open("out.csv") as text, open("out.json") as objects:
        first, parsed = next(csv.DictReader(text)), json.load(objects)
    ram = table["ram"][0].as_py().hex()
    assert first == {"step": "0", "ram": ram, "rewards": "[0, 0, 0, 0]", "tenth": "0.1", "n": "600"}
    assert (len(parsed), len(table)) == (600, 600)
    assert parsed[0] == {"step": 0, "ram": ram, "rewards": [0, 0, 0, 0], "tenth": 0.1, "n": 600}


def test_a_failing_query_leaves_the_old_file(filled, obench, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    obench("sql", "select if(range < 300000, range, error('late')) from range(400000)", "--out", "out.csv", status=2)
    assert [(path.name, path.read_text()) for path in tmp_path.glob("*.csv")] == [("out.csv", "old")]


def test_a_policys_name_stays_text(obench):
    policy = Constant(0)
    policy.name = '=HYPERLINK("x"),\'; drop view runs; --\x1b[2J'
    record("atari_pong", policy=policy, max_steps=1)
    assert obench.rows("select policy from runs") == [{"policy": policy.name}]
    printed = obench("sql", "select policy, -1 from runs", "--format", "csv").out
    assert list(csv.reader(io.StringIO(printed)))[1][1:] == ["-1"]
    assert printed.splitlines()[1].startswith("\"'=HYPERLINK")
    assert "\\x1b[2J" in obench("ls").out


def test_several_stores_read_as_one_and_a_shared_run_counts_once(filled, pong_run, obench):
    record("atari_pong", max_steps=7, store="other")
    stores = ["--store", "other", "--store", "data/store", "--store", pong_run.store.path]
    assert obench.rows("select count(*) as n from steps", *stores) == [{"n": 607}]
    assert obench.rows("select count(*) as n from episodes", *stores) == [{"n": 3}]


def test_the_environment_variable_names_the_store(pong_run, obench, monkeypatch):
    monkeypatch.setenv("OBENCH_STORE", str(pong_run.store.path))
    assert [run["steps"] for run in obench("ls", "--json").json()] == [600]
    assert [row["seed"] for row in obench("ls", "--where", "split = 'development'", "--json").json()] == [6]
    assert obench("show", f"{pong_run.run_id[:3]}-1", "--json").json()["seed"] == 6


def test_opening_one_episode_reads_no_other_runs_files(filled, store, monkeypatch):
    run, checked, real = record("atari_pong", max_steps=5), set(), TableFile.check
    monkeypatch.setattr(TableFile, "check", lambda self: (checked.add(self.path.parent.parent.name), real(self)))
    filled.episode(f"{run.run_id}-0000").frame(3)
    assert checked == {run.run_id}
