"""What an archive carries beside the steps, and what an export makes of a store that is large or damaged."""

import json
import shutil
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import SyncVectorEnv

from observerbench import (
    DamagedError,
    export_episodes,
    extract_objects,
    import_dataset,
    label_episodes,
    open_store,
    score_policy,
    start_run,
    verify_episodes,
)
from observerbench.storage.row_groups import RECENT_GROUPS
from observerbench.storage.table_file import TableFile
from tests.datasets.helpers import Counting, all_rows, breakout, contents, recorded
from tests.support.cli import ROOT
from tests.support.loops import gymnasium_loop, single_loop
from tests.support.stores import cartpole_run, flip_bit, rewrite, small_segments

KINDS = {
    "one": (lambda: wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")), single_loop),
    "sync": (lambda: wrappers.vector.NormalizeReward(gymnasium.make_vec("CartPole-v1", 3, "sync")), gymnasium_loop),
    "numpy": (lambda: gymnasium.make_vec("CartPole-v1", 3), gymnasium_loop),
    "atari": (lambda: SyncVectorEnv([breakout]), gymnasium_loop),
    "ale": (lambda: gymnasium.make_vec("ale_py:ALE/Breakout-v5", 2, episodic_life=True), gymnasium_loop),
}


def assert_same_views(one, other, views):
    for view in views:
        rows = open_store(one).sql(f"from {view} order by all")
        assert len(rows), view
        assert rows.equals(open_store(other).sql(f"from {view} order by all")), view


@pytest.mark.slow
@pytest.mark.parametrize(("make", "loop"), KINDS.values(), ids=KINDS)
def test_a_training_run_arrives_with_its_config_labels_and_extras_and_verifies(store, make, loop):
    with start_run(config={"lr": 0.5}, labels={"sweep": "lr"}) as run:
        run.label(checkpoint=3)
        loop(run.wrap(make()), 45, run.log)
    label_episodes(run.episodes[:1], best=True)
    done = export_episodes(open_store(store).episodes(), "out.zip")
    assert (done.notes, len(import_dataset("out.zip", store="new").added)) == ([], done.episodes)
    assert_same_views(store, "new", ["runs", "episodes", "steps", "extras"])
    arrived = open_store("new").episodes()
    assert arrived[0].labels == {"sweep": "lr", "checkpoint": 3, "best": True}
    assert json.loads(open_store("new").sql("select config from runs")[0][0].as_py()) == {"lr": 0.5}
    assert all(verify_episodes(arrived))
    assert len(import_dataset("out.zip", store="new").unchanged) == done.episodes


class Paddle:
    name = "paddle-v1"

    def extract(self, frame):
        return [("paddle", 140, int(frame.ram[51]), 4, 15)]


def test_extracted_objects_and_offline_scores_travel(pong):
    episodes = pong.episodes()
    extract_objects(episodes[:1], Paddle())
    score_policy("track", episodes[:2])
    assert export_episodes(pong.episodes(), "whole").notes == []
    import_dataset("whole", store="new")
    assert_same_views(pong, "new", ["runs", "objects", "policy_steps", "metrics"])
    assert contents(export_episodes(open_store("whole").episodes(), "again").path) == contents(Path("whole"))

    (note,) = export_episodes(episodes[1:], "part").notes
    assert "also scored episodes that are not here" in note
    assert export_episodes(episodes[2:], "unscored").notes == []
    assert len(open_store("part").sql("from runs")) == len(open_store("unscored").sql("from runs")) == 1


def unregistered():
    return wrappers.TransformReward(CartPoleEnv(), lambda reward: reward / 2)


def test_a_partial_export_warns_unless_its_episodes_replay_alone_in_the_named_environment(store, obench):
    last = recorded(unregistered(), store, [0, 1], choose=lambda step: 0)[1]
    assert "does not replay alone" in export_episodes([last], "unsure").notes[0]
    named = "--make-env", "tests.datasets.test_travel:unregistered"
    assert "alone" not in obench("export", last.episode_id, "--out", "sure", *named).err
    obench("replay", "--verify", "--store", "sure", *named)


def test_a_format_1_archive_with_an_edited_card_exports_again_unchanged():
    old = shutil.copytree(ROOT / "tests/golden/format1/archive", "old")
    Path(old, "README.md").write_text("---\nlicense: mit\n---\n")
    import_dataset(export_episodes(open_store(old).episodes(), "out").path, store="new")
    assert_same_views(ROOT / "tests/golden/format1/archive", "new", ["episodes", "steps"])


@pytest.mark.parametrize("arguments", [["episodes.zip"], ["episodes"], ["flat.parquet", "--format", "parquet"]])
def test_an_export_can_go_into_the_store_itself(pong, obench, arguments):
    name, *others = arguments
    assert obench("export", "--all", "--out", pong.path / name, *others, "--json").json()["steps"] == 320
    assert "store's own runs folder" in obench("export", "--out", pong.path / "runs" / name, *others, status=2).err
    assert len(pong.episodes()) == 4


@pytest.fixture
def copies(store):
    """Episodes of four copies, whose steps take turns in several segments."""
    with small_segments(150), start_run() as run:
        gymnasium_loop(run.wrap(gymnasium.make_vec("CartPole-v1", 4, "sync")), 200, run.log)
    assert len(list(store.rglob("env_steps.parquet"))) > 2
    return open_store(store).episodes()


def test_batches_of_any_size_give_the_same_export(copies, monkeypatch):
    def exported(name):
        flat = export_episodes(copies, f"{name}.parquet", format="parquet").path
        return contents(export_episodes(copies, name).path), pq.read_table(flat)

    together = exported("together")
    monkeypatch.setattr("observerbench.replay.episodes.index.MOST_EPISODES", 5)
    assert exported("few") == together
    monkeypatch.setattr("observerbench.storage.scan.BUCKET_BYTES", 1)
    monkeypatch.setattr("observerbench.datasets.flat.transitions.CHUNK_BYTES", 2000)
    assert exported("alone") == together


def test_the_values_of_each_row_group_are_decoded_once(copies, monkeypatch):
    decoded, read = Counter(), TableFile._decode_group

    def counting(file, number, columns, *how):
        if file.entry.table == "env_steps" and (columns is None or "observation" in columns):
            decoded[file.path, number] += 1
        return read(file, number, columns, *how)

    monkeypatch.setattr(TableFile, "_decode_group", counting)
    monkeypatch.setattr("observerbench.storage.scan.BUCKET_BYTES", 20_000)
    monkeypatch.setattr("observerbench.datasets.flat.transitions.CHUNK_BYTES", 20_000)
    for job in (
        lambda: export_episodes(copies, "out"),
        lambda: import_dataset("out", store="new"),
        lambda: export_episodes(copies, "out.parquet", format="parquet"),
    ):
        RECENT_GROUPS.clear()
        decoded.clear()
        job()
        assert set(decoded.values()) == {1}


@pytest.mark.sweep
def test_episodes_past_number_9999_keep_their_order_and_their_steps(store):
    episodes = recorded(Counting([1] * 10_050), store, range(10_050))
    import_dataset(export_episodes(episodes, "out").path, store="new")
    assert all_rows("new") == all_rows(store)
    rows = pq.read_table(export_episodes(open_store("out").episodes()[::7], "flat", format="parquet").path)
    assert np.array(rows["observation"].to_pylist())[:, 0].tolist() == list(range(0, 10_050, 7))


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("env_steps", lambda rows: rows.take([*range(9), *range(10, len(rows))]), "-0001 is damaged: event 1 "),
        ("episode_starts", lambda rows: rows.take([0, 1, 1, 2]), "-0001 is damaged: it has 2 start events"),
        ("episode_ends", lambda rows: rows.set_column(3, "steps", [[9, 2, 300]]), "-0001 is damaged: its end does not"),
    ],
)
def test_one_damaged_episode_among_others_is_named(store, table, change, message):
    recorded(Counting(), store, range(3))
    rewrite(store, table, change)
    with pytest.raises(DamagedError, match=message):
        export_episodes(open_store(store).episodes(), "out")


def test_salvage_takes_the_episodes_on_both_sides_of_a_damaged_file(copies, store, obench):
    before = {episode.episode_id: episode.arrays()["observations"] for episode in copies}
    damaged = sorted(store.rglob("env_steps.parquet"))[1]
    lost = set(pq.read_table(damaged)["episode_id"].to_pylist())
    flip_bit(damaged)
    obench("export", "--all", "--out", "kept", status=1)
    notes = " ".join(obench("export", "--all", "--salvage", "--out", "kept", "--json").json()["notes"])
    kept = open_store("kept").episodes()
    assert {episode.episode_id for episode in kept} == before.keys() - lost
    assert damaged.parent.name in notes
    assert all(f"Left out {name}" in notes for name in lost)
    assert all(np.array_equal(episode.arrays()["observations"], before[episode.episode_id]) for episode in kept)
    flat = obench("export", "--all", "--salvage", "--format", "parquet", "--out", "flat", "--json").json()
    assert flat["steps"] == sum(map(len, kept))


def test_salvage_that_finds_no_episode_names_the_damage(store, obench):
    run_id = cartpole_run()
    flip_bit(next(store.rglob("episode_starts.parquet")))
    said = obench("export", run_id, "--salvage", "--out", "kept", status=1).err
    assert "No whole episode is left" in said
    assert "episode_starts.parquet is damaged" in said


def test_salvage_of_a_sound_store_is_a_plain_export(pong, archive, obench):
    assert obench("export", "--all", "--salvage", "--out", "kept", "--json").json()["notes"] == []
    assert contents(Path("kept")) == contents(archive)
    assert "Only a store's folder" in obench("export", "--salvage", "--store", archive, "--out", "x", status=2).err
