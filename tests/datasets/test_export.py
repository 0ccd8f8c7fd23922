"""What holds for every format."""

import io
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import gymnasium
import minari
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from observerbench import export_episodes, import_dataset, open_store, record, transition_batches
from tests.datasets.helpers import Counting, Structured, contents, recorded
from tests.support.environments import Nested
from tests.support.stores import alter, flip_bit

FORMATS = {
    "archive": ["--out", "out/it"],
    "zip": ["--out", "out/it.zip"],
    "parquet": ["--format", "parquet", "--observations", "rgb", "--out", "out/it"],
    "minari": ["--format", "minari", "--dataset-id", "it-v0", "--out", "out"],
}


def every_reading(episodes):
    """(observations, actions, rewards, next observations) of all transitions, by each way to get them."""

    def joined(arrays):
        parts = [(one["observations"][:-1], one["actions"], one["rewards"], one["observations"][1:]) for one in arrays]
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    yield "arrays", joined(episode.arrays() for episode in episodes)
    import_dataset(export_episodes(episodes, "out.zip").path, store="from-archive")
    yield "archive", joined(episode.arrays() for episode in open_store("from-archive").episodes())
    export_episodes(episodes, format="minari", dataset_id="count-v0")
    yield "minari", joined(vars(episode) for episode in minari.load_dataset("count-v0"))
    import_dataset("count-v0", store="from-minari")
    yield "minari import", joined(episode.arrays() for episode in open_store("from-minari").episodes())
    table = pq.read_table(export_episodes(episodes, "out.parquet", format="parquet").path)
    yield "parquet", [table[name].to_pylist() for name in ("observation", "action", "reward", "next_observation")]
    (batch,) = transition_batches(episodes, 10**6)
    order = np.lexsort((batch["steps"], batch["episode_ids"]))
    yield "batches", [batch[name][order] for name in ("observations", "actions", "rewards", "next_observations")]
    rows = open_store("out.zip").sql(
        """select observation_json::json::int[], requested_action, reward, coalesce(lead(observation_json)
        over (partition by episode_id order by step), final_observation_json)::json::int[]
        from steps join episodes using (episode_id) order by episode_id, step"""
    )
    yield "sql", [column.to_pylist() for column in rows.columns]


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [(9, 1, 300, 128), pytest.param((1, 40_000, 5), id="long")])
def test_observation_action_reward_and_next_observation_line_up_in_every_reading(store, lengths):
    episodes = recorded(Counting(lengths), store, range(len(lengths)))
    seed, step = np.array([(seed, step) for seed, length in enumerate(lengths) for step in range(length)]).T
    expected = np.c_[seed, step], step % 7, 10 * step + step % 7, np.c_[seed, step + 1]
    for name, found in every_reading(episodes):
        assert all(map(np.array_equal, found, expected)), name


def test_nested_values_keep_their_shape_and_are_never_narrowed(store):
    episodes = recorded(Structured(), store, [0], choose=lambda step: (step % 2, np.float32([0.25, step / 512])))
    grids = np.array([float(np.float32(t + 0.1)) if t < 300 else t + 0.1 for t in range(311)])
    rows = pq.read_table(export_episodes(episodes, "out.parquet", format="parquet").path).to_pylist()
    assert [row["next_observation"]["grid"][1][2] for row in rows] == grids[1:].tolist()
    assert (rows[3]["action"], rows[3]["observation"]["word"]) == ({"0": 1, "1": [0.25, 3 / 512]}, "w3")
    export_episodes(episodes, format="minari", dataset_id="nested-v0")
    import_dataset("nested-v0", store="new")
    for arrays in (
        episodes[0].arrays(),
        vars(minari.load_dataset("nested-v0")[0]),
        open_store("new").episodes()[0].arrays(),
    ):
        assert np.array_equal(arrays["observations"]["grid"][:, 1, 2], grids)
        assert (arrays["observations"]["word"][310], arrays["actions"][1][3, 1]) == ("w310", 3 / 512)


@pytest.mark.parametrize("kind", ["rgb", "gray84"])
def test_parquet_holds_each_screen_as_a_lossless_png(pong_run, kind):
    episodes = pong_run.episodes[1:]
    table = pq.read_table(export_episodes(episodes, "out.parquet", format="parquet", observations=kind).path)
    screens = episodes[0].arrays(kind)["observations"]
    for name, expected in (("observation", screens[:-1]), ("next_observation", screens[1:])):
        assert np.array_equal([Image.open(io.BytesIO(image)) for image in table[name].to_pylist()], expected)
    assert table["truncated"].to_pylist() == [False] * 299 + [True]


def test_parquet_holds_what_the_actor_saw_by_default_and_ram_on_request(pong, obench):
    obench("export", "--format", "parquet", "--out", "objects.parquet")
    obench("export", "--format", "parquet", "--out", "ram.parquet", "--observations", "ram")
    steps = pong.sql("from steps join episodes using (episode_id) order by all").to_pylist()
    objects, ram = (duckdb.read_parquet(f"{name}.parquet").to_arrow_table().to_pylist() for name in ("objects", "ram"))
    for name in ("episode_id", "step", "observation", "reward", "seed", "split", "executed_actions"):
        assert [row[name] for row in objects] == [row[name] for row in steps]
    assert [row["next_observation"] for row in objects[78:80]] == [
        steps[79]["observation"],
        steps[0]["final_observation"],
    ]
    assert [bytes(row["next_observation"]) for row in ram] == [row["ram"] for row in steps]


@pytest.mark.slow
def test_pixel_exports_do_not_depend_on_the_workers(pong_run, obench, monkeypatch):
    monkeypatch.setattr("observerbench.datasets.frames._STRETCH_STEPS", 100)
    arguments = "export", "--all", "--store", pong_run.store.path, "--format", "parquet", "--observations", "rgb"
    obench(*arguments, "--out", "one", "--workers", 1)
    obench(*arguments, "--out", "two", "--workers", 2)
    assert Path("one").read_bytes() == Path("two").read_bytes()
    with ThreadPoolExecutor(2) as executor:
        export_episodes(pong_run.episodes[:1], format="minari", dataset_id="pong-v0", executor=executor)
    assert np.array_equal(minari.load_dataset("pong-v0")[0].observations, pong_run.episodes[0].arrays()["observations"])


@pytest.mark.sweep
def test_a_dask_cluster_gives_the_bytes_of_a_serial_export(obench):
    distributed = pytest.importorskip("distributed")
    record("atari_pong", episodes=2, max_steps=1200)
    arguments = "export", "--format", "parquet", "--observations", "gray84"
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "processes": True, "dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=quiet, **loopback) as cluster:
        obench(*arguments, "--out", "cluster", "--scheduler", cluster.scheduler_address)
    obench(*arguments, "--out", "serial", "--workers", 1)
    assert Path("cluster").read_bytes() == Path("serial").read_bytes()


@pytest.mark.slow
def test_screens_stream_in_far_less_memory_than_they_fill(store):
    episodes = record("atari_pong", max_steps=800).episodes  # 80 MB of RGB
    export_episodes(episodes, format="minari", dataset_id="warm-v0", observations="ram")
    for work in (
        lambda: export_episodes(episodes, "out", format="parquet", observations="rgb"),
        lambda: export_episodes(episodes, format="minari", dataset_id="pong-v0"),
        lambda: sum(1 for _ in transition_batches(episodes, 8, buffer_size=64)),
    ):
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 40e6


@pytest.mark.parametrize("arguments", FORMATS.values(), ids=FORMATS)
def test_an_export_replaces_another_only_when_told_to(pong, obench, arguments):
    obench("export", "--where", "seed = 5", *arguments)
    before = contents(Path("out"))
    assert "--overwrite" in obench("export", "--where", "seed = 8", *arguments, status=2).err
    assert contents(Path("out")) == before
    obench("export", "--where", "seed = 8", *arguments, "--overwrite")
    assert contents(Path("out")) != before
    assert len(list(Path("out").iterdir())) == 1


def test_overwrite_never_deletes_what_is_not_an_export(pong, archive, obench):
    (archive / "notes.txt").write_text("mine")
    before = contents(Path())
    for arguments in (
        ["--out", archive],
        ["--out", pong.path],
        ["--out", "."],
        ["--out", "data", "--format", "parquet"],
    ):
        assert "never overwritten" in obench("export", *arguments, "--overwrite", status=2).err
    assert contents(Path()) == before


@pytest.mark.parametrize("arguments", FORMATS.values(), ids=FORMATS)
def test_a_damaged_file_stops_an_export(pong, obench, arguments):
    flip_bit(next(pong.path.rglob("checkpoints.parquet")))
    assert "checkpoints.parquet is damaged" in obench("export", *arguments, status=1).err
    assert contents(Path("out")) == {}


@pytest.mark.parametrize("form", ["parquet", "minari"])
def test_a_screen_that_misses_its_digest_leaves_the_earlier_export_as_it_was(pong, obench, form):
    obench("export", "--where", "seed = 5", *FORMATS[form])
    before = contents(Path("out"))
    alter(pong, "atari_steps", lambda row: row.update(screen_digest=1), step=70)
    assert "at step 70" in obench("export", *FORMATS[form], "--overwrite", status=1).err
    assert contents(Path("out")) == before
    assert len(list(Path("out").iterdir())) == 1


def test_episodes_that_cannot_be_replayed_here_export_from_what_is_stored(pong, obench):
    alter(pong, "episode_starts", lambda row: row["atari"]["setup"]["cartridge"].update(rom_sha256="0" * 64))
    assert "--observations ram" in obench("export", *FORMATS["parquet"], status=3).err
    obench("export", "--out", "archive")
    obench("export", "--format", "parquet", "--out", "objects.parquet")
    assert "another ROM" in obench("export", *FORMATS["minari"], "--observations", "ram").err
    assert len(import_dataset("archive", store="new").added) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--out PATH"),
        (["--out", "x", "--observations", "rgb"], "An archive gives every kind"),
        (["--out", "x", "--dataset-id", "pong-v0"], "Only a Minari dataset"),
        (["--format", "minari"], "needs an id"),
        *(
            (["--format", "minari", "--dataset-id", name], "not a Minari dataset id")
            for name in ("pong", "a/b-v0", "../b-v0")
        ),
        (["--out", "x", "--where", "seed = 99"], "No episode"),
    ],
)
def test_a_bad_request_is_explained_and_leaves_nothing(pong, obench, tmp_path, arguments, message):
    assert message in obench("export", *arguments, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_what_a_flat_format_cannot_hold_is_refused_by_name(pong, obench):
    cart = recorded(gymnasium.make("CartPole-v1"), pong, [0], choose=lambda step: 0)[0]
    nested = recorded(env := Nested(), pong, [0], choose=lambda step: env.action_space.sample())[0]
    flat = "--format", "parquet", "--out", "x"
    assert "different observation or action spaces" in obench("export", "--all", *flat, status=2).err
    assert "for Atari recordings" in obench("export", cart.run_id, *flat, "--observations", "ram", status=2).err
    assert "cannot hold the space Sequence" in obench("export", nested.run_id, *flat, status=2).err
    assert nested.arrays()["observations"]["graph"].shape == (5,)
    assert obench("export", "--all", "--out", "x", "--json").json()["episodes"] == 6
