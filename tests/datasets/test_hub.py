"""Exports as the Hugging Face Hub and other tools meet them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars
import yaml
from gymnasium.spaces import Box, Dict, Text

from observerbench import export_episodes, import_dataset, open_store, start_run
from tests.datasets.helpers import Counting, all_rows, play, recorded
from tests.support.pictures import Camera


def front_of(archive):
    return yaml.safe_load(Path(archive, "README.md").read_text().split("---")[1])


def test_an_archive_with_an_edited_card_and_others_litter_reads_and_can_be_replaced(pong, archive, obench):
    card = archive / "README.md"
    card.write_text(card.read_text().replace("---\n", "---\nlicense: mit\n", 1))
    for name in (".DS_Store", "data/.DS_Store", "data/train/._atari_steps.parquet", ".gitattributes"):
        (archive / name).write_text("litter")
    assert obench("replay", "--verify", "--where", "seed = 5", "--store", archive).out.count("match") == 1
    card.unlink()
    import_dataset(archive, store="new")
    assert all_rows("new") == all_rows(pong)
    obench("export", "--where", "seed = 5", "--out", archive, "--overwrite")
    assert len(open_store(archive).episodes()) == 1
    (archive / ".git").mkdir()
    (archive / ".git" / "HEAD").write_text("history")
    assert "never overwritten" in obench("export", "--out", archive, "--overwrite", status=2).err


def test_litter_in_a_minari_dataset_does_not_keep_it_from_being_replaced(store):
    episodes, options = recorded(Counting(), store, [0]), {"format": "minari", "dataset_id": "count-v0"}
    litter = export_episodes(episodes, **options).path / ".DS_Store"
    litter.write_text("litter")
    export_episodes(episodes, **options, overwrite=True)
    assert not litter.exists()


def test_the_license_goes_into_the_card(pong, archive, obench):
    obench("export", "--out", "licensed", "--license", "cc-by-4.0")
    assert front_of("licensed") == {"license": "cc-by-4.0"} | front_of(archive)
    assert front_of(export_episodes(pong.episodes()[:1], "by-call", license="mit").path)["license"] == "mit"
    assert "as the Hub names it" in obench("export", "--out", "x", "--license", "mit\ntags: []", status=2).err
    assert "Only an archive" in obench("export", "--out", "x", "--format", "parquet", "--license", "mit", status=2).err


def test_the_card_averages_only_finished_episodes(store):
    episodes = recorded(Counting((2, 3, 300)), store, range(3), steps=5, choose=lambda step: 0)
    assert "| train | 3 | 10 | 2 | 20 |" in (export_episodes(episodes, "out").path / "README.md").read_text()


def test_duckdb_and_polars_read_typed_steps_as_numbers(store):
    episodes = recorded(Counting(), store, [0])
    export_episodes(episodes, "archive")
    export_episodes(episodes, "flat.parquet", format="parquet")
    for path in ("archive/data/train/env_steps.parquet", "flat.parquet"):
        assert duckdb.sql(f"select sum(observation[2]), sum(action) from '{path}'").fetchall() == [(36, 22)]
        sums = polars.col("observation").list.get(1).sum(), polars.col("action").sum()
        assert polars.read_parquet(path).select(sums).row(0) == (36, 22)


class Robot(Camera):
    def __init__(self):
        super().__init__((64, 64, 3))
        self.observation_space = Dict(image=self.image, joints=Box(0, 1, (3,)), map=Box(0, 1, (2, 2)), word=Text(3))

    def _observe(self):
        return self.observation_space.sample()


LOADER = """
import json, os, sys, datasets, numpy
def described(rows, *path):
    feature, value = rows.features, rows[1]
    for key in path:
        feature, value = feature[key], value[key]
    return type(feature).__name__, numpy.array(value).tolist()
def flat(name):
    return datasets.load_dataset("parquet", data_files=name, split="train")
def config(name, split):
    return datasets.load_dataset(os.path.abspath("archive"), name, split=split)
print(json.dumps([
    described(flat("pong.parquet"), "next_observation"),
    described(flat("camera.parquet"), "observation", "image"),
    described(flat("grid.parquet"), "observation", "image"),
    described(flat("grid.parquet"), "extras", "attention"),
    described(config(sys.argv[1], "train"), "observation", "image"),
    described(config(sys.argv[2], "test"), "observation"),
]))
"""


def test_hugging_face_loads_pictures_as_images_and_arrays_as_arrays(plain_run, store, tmp_path):
    screens = plain_run.episodes[:1]
    export_episodes(screens, "pong.parquet", format="parquet", observations="gray84", images=True)
    camera = recorded(Robot(), "cameras", [0], steps=2, choose=lambda step: 0)
    export_episodes(camera, "camera.parquet", format="parquet", images=True)
    with start_run() as run:
        env = run.wrap(Camera((2, 3, 4), nested=True))
        env.reset(seed=0)
        env.step(0)
        run.log(attention=np.eye(2, dtype=np.float32))
        env.step(0)
    export_episodes(run.episodes, "grid.parquet", format="parquet")
    with start_run(split="test") as other:
        play(other.wrap(Counting()), [0])
    export_episodes(run.episodes + other.episodes, "archive")
    names = ["env_steps", "env_steps-1"][:: 1 if run.run_id < other.run_id else -1]

    offline = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    command = [sys.executable, "-c", LOADER, *names]
    done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    grid = ["Array3D", run.episodes[0].arrays()["observations"]["image"][1].tolist()]
    assert json.loads(done.stdout) == [
        ["Image", screens[0].arrays("gray84")["observations"][2].tolist()],
        ["Image", camera[0].arrays()["observations"]["image"][1].tolist()],
        grid,
        ["Array2D", [[1, 0], [0, 1]]],
        grid,
        ["List", [0, 1]],
    ]
