import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

from observerbench import (
    DamagedError,
    InputError,
    RecordEpisodes,
    branch_episodes,
    export_episodes,
    import_dataset,
    open_store,
    record,
    resume,
)
from observerbench.schemas.events.observers import Metric
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.sources.opening import open_source
from observerbench.storage.writer import LogWriter
from tests.datasets.helpers import Counting, all_rows, contents, play, recorded, stock
from tests.support.policies import Constant, Spy
from tests.support.stores import alter, copy_store, flip_bit, rewrite


def add_rows(store, run_id, table, rows):
    folder = open_source(store).run_folder(run_id)
    with folder.staging() as staged, SegmentWriter(staged) as segment:
        segment.write_rows(table, pa.Table.from_pylist(rows))
        segment.finish()
        folder.add_segment(staged)


@pytest.mark.parametrize("name", ["out", "out.zip"])
def test_a_filtered_export_imports_as_exactly_those_episodes_with_every_kind_of_event(pong, obench, name):
    episodes = pong.episodes()
    run_id, chosen = episodes[0].run_id, [episodes[1].episode_id, episodes[3].episode_id]
    branch_episodes(episodes[:2], warmup=70, horizon=8)
    owners = [None, episodes[0].episode_id, chosen[0], chosen[0]]
    add_rows(pong, run_id, "later_kind", [{"run_id": run_id, "episode_id": owner, "x": 1.5} for owner in owners])
    with LogWriter(open_source(pong).run_folder(run_id)) as writer:
        writer.append(Metric(run_id, "task", "observer", "error", 0.5))
    episodes[1].verify()

    obench("export", "--where", "seed in (6, 8)", "--out", name)
    assert obench("import", name, "--store", "new", "--json").json()["added"] == chosen

    arrived = all_rows("new")
    assert arrived == all_rows(pong, chosen) | {"run_excerpts": [repr({"run_id": run_id})]}
    assert [len(arrived[table]) for table in ("later_kind", "branches", "metrics")] == [3, 6, 1]
    assert obench.rows("from verifications", "--store", "new") == []
    assert obench("replay", "--verify", "--all", "--store", "new").out.count("match") == 2
    assert obench("import", name, "--store", "new", "--json").json()["unchanged"] == chosen
    assert all_rows("new") == arrived


def test_selections_of_one_run_merge_with_seeds_and_pixels_intact(pong):
    episodes = pong.episodes()
    export_episodes(episodes[2:], "late")
    export_episodes(episodes[:3], "early")
    import_dataset("late", store="new")
    done = import_dataset("early", store="new")
    assert (len(done.added), done.unchanged) == (2, [episodes[2].episode_id])
    assert all_rows("new") == all_rows(pong) | {"run_excerpts": [repr({"run_id": episodes[0].run_id})]}
    export_episodes(open_store("new").episodes(), "whole")
    assert not any(Path("whole").rglob("run_excerpts.parquet"))
    merged = open_store("new").episodes()
    assert [episode.seed for episode in merged] == [5, 6, 7, 8]
    assert all((one.frame(80) == other.frame(80)).all() for one, other in zip(merged, episodes, strict=True))


def test_later_facts_about_an_episode_join_it_on_a_second_import(pong, archive):
    import_dataset(archive, store="new")
    first = pong.episodes()[0]
    branch_episodes([first], warmup=70, horizon=8)
    assert import_dataset(export_episodes(pong.episodes(), "again").path, store="new").extended == [first.episode_id]
    assert all_rows("new") == all_rows(pong)


def test_concurrent_imports_add_each_event_once(archive):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: import_dataset(archive, store="new"), range(4)))
    assert sorted(len(done.added) for done in results) == [0, 0, 0, 4]
    assert all_rows("new") == all_rows(archive)


def test_an_open_writer_exports_what_it_has_and_the_rest_follows_later(store):
    with RecordEpisodes(Counting(), store=store) as env:
        play(env, [0, 2], steps=20)
        export_episodes(open_store(store).episodes(), "early")
        for step in range(20, 300):
            env.step(step % 7)
    import_dataset("early", store="new")
    early = open_store("new").episodes()
    assert [(len(episode), episode.end_reason) for episode in early] == [(9, "terminated"), (20, "interrupted")]
    assert early[1].verify(make_env=Counting).ok
    export_episodes(open_store(store).episodes(), "late")
    assert import_dataset("late", store="new").extended == [early[1].episode_id]
    assert import_dataset("early", store="new").extended == []
    loose = ("next_observation",)  # a step keeps its own only if it was the last of its file
    assert all_rows("new", without=loose) == all_rows(store, without=loose)
    assert open_store("new").episodes()[1].arrays()["observations"].tolist() == [[2, step] for step in range(301)]


def test_an_episode_that_went_on_differently_in_two_stores_is_refused(store):
    with pytest.raises(RuntimeError):
        record("atari_pong", policy=Spy(fail_at=5, error=RuntimeError()), max_steps=12)
    (episode,) = open_store(store).episodes()
    other = Constant(2)
    other.name = "spy"
    resume(episode.run_id, policy=other, store=copy_store(store, "copy"))
    resume(episode.run_id, policy=Spy())
    export_episodes(open_store("copy").episodes(), "out")
    before = all_rows(store)
    with pytest.raises(InputError, match=f"already has {episode.episode_id}, with other events"):
        import_dataset("out")
    assert all_rows(store) == before


def test_snapshot_starts_and_wrapped_and_empty_episodes_travel_alone(pong):
    pong.episodes()[0].snapshot(40).save("root.msgpack")
    chosen = record(from_snapshot="root.msgpack", max_steps=10).episodes
    chosen += recorded(stock(), pong, [3], steps=10, choose=lambda step: 2)
    with pytest.raises(RuntimeError):
        record("atari_pong", policy=Spy(fail_at=0, error=RuntimeError()))
    export_episodes(chosen + pong.episodes(where="steps = 0"), "out")
    os.remove("root.msgpack")
    import_dataset("out", store="new")
    assert [episode.verify().outcome for episode in open_store("new").episodes()] == ["match", "match", "cannot_verify"]


def test_the_same_selection_gives_the_same_bytes_in_any_order_and_from_any_copy(pong, archive, obench):
    export_episodes([*reversed(pong.episodes()), pong.episodes()[0]], "reversed")
    import_dataset(export_episodes(pong.episodes()[2:], "part").path, store="new")
    import_dataset(archive, store="new")
    obench("export", "--all", "--store", "new", "--out", "imported")
    obench("compact", "--store", "new")
    obench.process("export", "--all", "--store", "new", "--out", "compacted")
    obench("export", "--all", "--store", archive, "--out", "copied")
    for name in ("reversed", "imported", "compacted", "copied"):
        assert contents(Path(name)) == contents(archive), name
    zips = [export_episodes(pong.episodes(), name).path.read_bytes() for name in ("a.zip", "b.ZIP")]
    assert zips[0] == zips[1]


@pytest.mark.parametrize("name", ["out", "out.zip"])
def test_an_archive_is_a_read_only_store(pong, obench, name):
    obench("export", "--out", name)
    for view in ("runs", "episodes", "steps"):
        query = f"from {view} order by all"
        assert open_store(name).sql(query).equals(pong.sql(query))
    assert obench("replay", "--verify", "--where", "seed = 7", "--store", name).out.count("match") == 1
    assert "read-only" in obench("record", "--task", "atari_pong", "--store", name, status=1).err


def test_the_manifest_has_the_sha256_of_every_data_file(archive):
    listed = {entry["path"]: entry["sha256"] for entry in json.loads((archive / "manifest.json").read_text())["files"]}
    found = {str(path): hashlib.sha256(data).hexdigest() for path, data in contents(archive).items()}
    del found["manifest.json"], found["README.md"]
    assert listed == found


def test_the_card_calls_verified_only_what_last_matched_at_every_step(pong, obench):
    episodes = pong.episodes()
    for episode in episodes[0], episodes[2]:
        episode.verify()
    obench("replay", episodes[1].episode_id, "--verify", "--steps", "0:10")
    alter(pong, "atari_steps", lambda row: row.update(reward=5.0), episode_id=episodes[2].episode_id, step=3)
    pong.episodes()[2].verify()
    card = (export_episodes(pong.episodes(), "out").path / "README.md").read_text()
    assert "4 episodes and 320 steps" in card
    assert "1 of 4 episodes are verified" in card
    for number, state in enumerate(["verified", "partly checked", "diverged", "not checked"]):
        assert f"| {episodes[0].run_id} | {state} | {number:04d} |" in card


def test_a_policy_name_stays_text_in_the_card(store):
    with RecordEpisodes(Counting(), store=store, policy="<b>a|b</b>\n[x](y)") as env:
        play(env, [1])
    card = (export_episodes(open_store(store).episodes(), "out").path / "README.md").read_text()
    assert "| &#60;b&#62;a&#124;b&#60;/b&#62;&#92;n&#91;x&#93;(y) |" in card


OUTSIDER = """
import json, sys, duckdb, yaml, datasets
{example}
front = yaml.safe_load(open("README.md").read().split("---")[1])
loaded = {{c["config_name"]: datasets.load_dataset(os.getcwd(), c["config_name"]).num_rows for c in front["configs"]}}
found = [len(rows), rows[3]["observation"], loaded, duckdb.sql(sys.argv[1]).fetchall()]
os.chdir(sys.argv[2])
{example}
print(json.dumps([*found, len(rows)]))
assert "observerbench" not in sys.modules
"""


def test_hugging_face_and_duckdb_load_it_by_the_cards_own_examples(pong, archive, tmp_path, monkeypatch):
    hub, query, ours = re.findall(r"```\w+\n(.*?)```", (archive / "README.md").read_text(), re.DOTALL)
    offline = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    longer = record("atari_pong", episodes=4, seed=5, max_steps=81, store="longer").episodes
    namesake = export_episodes(longer, tmp_path / "other" / archive.name).path  # it must not come from the cache
    command = [sys.executable, "-c", OUTSIDER.format(example=hub), query, namesake]
    done = subprocess.run(command, cwd=archive, env=os.environ | offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    count, observation, loaded, counted, other_count = json.loads(done.stdout)
    (expected,) = pong.sql("select observation from steps join episodes using (episode_id) where (seed, step) = (5, 3)")
    assert (count, other_count, observation) == (80, 81, expected[0].as_py())
    assert loaded["atari_steps"] == {"train": 80, "development": 160, "test": 80}
    assert loaded.keys() == all_rows(pong).keys()
    assert counted == [[episode.episode_id, 80] for episode in pong.episodes()]
    monkeypatch.chdir(archive)
    exec(ours, names := {})
    assert names["arrays"]["observations"].shape == (81, 210, 160, 3)


@pytest.mark.parametrize("name", ["data/test/atari_steps.parquet", "data/runs/run_ends.parquet", "manifest.json"])
def test_a_damaged_archive_is_named_and_nothing_of_it_is_imported(archive, obench, name):
    flip_bit(archive / name)
    assert name in obench("import", archive, "--store", "new", status=1).err
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("atari_steps", lambda rows: rows.slice(1), "missing or repeated"),
        ("episode_starts", lambda rows: rows.slice(1), "of its .* events"),
        ("run_starts", lambda rows: rows.set_column(0, "run_id", [["../../evil"]]), "is not a run id"),
    ],
)
def test_an_archive_with_valid_hashes_and_bad_rows_is_refused(plain_run, table, change, message):
    folder = export_episodes(plain_run.episodes[1:3], "out").path
    manifest = json.loads((folder / "manifest.json").read_text())
    (file,) = folder.glob(f"data/*/{table}.parquet")
    (folder / "manifest.json").rename(file.parent / "manifest.json")  # where `rewrite` looks for it
    rewrite(folder, table, change)
    (file.parent / "manifest.json").rename(folder / "manifest.json")
    assert json.loads((folder / "manifest.json").read_text()) != manifest
    with pytest.raises(DamagedError, match=message):
        import_dataset(folder, store="new")
    assert not Path("new").exists()


def test_a_row_group_past_the_limit_is_refused(archive, monkeypatch):
    monkeypatch.setattr("observerbench.datasets.archive.reader.MAX_GROUP_ROWS", 100)
    with pytest.raises(InputError, match=r"row group of 160 rows .* over the limit"):
        import_dataset(archive, store="new")


def test_a_verification_that_an_archive_brings_is_not_believed(pong):
    episode = pong.episodes()[0]
    result = episode.verify()
    with LogWriter(open_source(pong).run_folder(episode.run_id)) as writer:
        writer.append(result)
    import_dataset(export_episodes(pong.episodes(), "out").path, store="new")
    assert "verifications" not in all_rows("new")
