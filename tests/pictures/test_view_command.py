"""`obench view` as a program, and the size of what it makes."""

import os
import subprocess
import sys

import pytest

from benchmarks import pictures
from tests.support.stores import copy_store, flip_bit


@pytest.fixture
def with_browser(tmp_path):
    """An environment whose browser writes down what it was given."""
    program = tmp_path / "browser"
    program.write_text('#!/bin/sh\nprintf %s "$1" > opened\n')
    program.chmod(0o755)
    return {**os.environ, "BROWSER": str(program)}


def test_view_opens_the_page_and_with_out_only_writes_it(obench, pong_run, tmp_path, with_browser):
    episode_id = pong_run.episodes[0].episode_id
    arguments = "view", episode_id, "--store", pong_run.store.path
    obench.process(*arguments, "--out", "a folder/page.html", env=with_browser)
    assert not (tmp_path / "opened").exists()
    obench.process(*arguments, env=with_browser)
    page = tmp_path / f"{episode_id}.html"
    assert (tmp_path / "opened").read_text() == page.as_uri()
    assert page.read_bytes() == (tmp_path / "a folder/page.html").read_bytes()


def test_a_quoted_tilde_is_the_home_folder(obench, pong_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    obench(
        "view", pong_run.episodes[0].episode_id, "--steps", ":2", "--out", "~/x.html", "--store", pong_run.store.path
    )
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "home", tmp_path / "home/x.html"]


def test_the_page_needs_no_extra(pong_run):
    code = "import sys; sys.modules.update(av=None, PIL=None); from observerbench.cli.main import main; main()"
    arguments = "view", pong_run.episodes[0].episode_id, "--store", pong_run.store.path, "--out", "page.html"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "Wrote page.html.\n")


def test_a_bad_step_or_a_damaged_file_gives_no_page(obench, pong_run, store, tmp_path):
    copy_store(pong_run.store.path, store)
    arguments = "view", pong_run.episodes[0].episode_id, "--out", "page.html"
    assert "from 0 to 300" in obench(*arguments, "--step", 301, status=2).err
    flip_bit(next(store.rglob("atari_steps.parquet")))
    assert "damaged" in obench(*arguments, status=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.sweep
@pytest.mark.parametrize("game", pictures.GAMES)
def test_the_page_of_a_5000_step_game_is_under_8_mb(game):
    steps, size = pictures.page_size(game, 5000)
    assert steps == 5000
    assert size < 8e6


@pytest.mark.sweep
@pytest.mark.parametrize("name", pictures.LENGTHS)
def test_memory_does_not_grow_with_the_episode(name):
    short, long = pictures.peaks(name, pictures.LENGTHS[name][-2:])
    assert long < 1.05 * short
