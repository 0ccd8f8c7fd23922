"""The cache is built once, and is never believed when it is stale or damaged."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from observerbench import (
    StorageError,
    TransitionDataset,
    cache_usage,
    clear_cache,
    export_episodes,
    label_episodes,
    open_store,
    record,
    start_run,
)
from observerbench.schemas.errors import DivergedError, ObenchWarning
from observerbench.training.cache import building, contents, table
from tests.support.loops import single_loop
from tests.support.stores import alter, copy_store, flip_bit
from tests.training.helpers import Camera, Scripted, assert_equal, lives, record_loop, transitions_kept


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    store = tmp_path_factory.mktemp("camera")
    episodes, kept = record_loop(Camera([3, 4, 5]), single_loop, 12, store=store)
    return episodes, transitions_kept(kept), store


@pytest.fixture
def built(monkeypatch):
    """The ids of the episodes that this process builds, each in a job of its own."""
    ids, assemble = [], contents.assemble

    def noting(episodes, *arguments):
        ids.extend(episodes.ids().to_pylist())
        return assemble(episodes, *arguments)

    monkeypatch.setattr(contents, "assemble", noting)
    monkeypatch.setattr(building, "_JOB_BYTES", 1)
    return ids


def ids_of(episodes):
    return [episode.episode_id for episode in episodes]


def test_adding_episodes_builds_only_theirs_and_other_settings_build_nothing(recording, built):
    episodes, expected, _ = recording
    early = TransitionDataset(episodes[1:2])
    assert_equal(TransitionDataset(episodes)[:], expected)
    TransitionDataset(episodes[::-1], frame_stack=3, n_step=2, window=2)
    assert built == ids_of([episodes[1], episodes[0], episodes[2]])
    assert_equal(early[:], {name: values[3:7] for name, values in expected.items()})


def test_a_labelled_copy_and_an_archive_use_what_the_store_built(recording, built):
    episodes, expected, store = recording
    TransitionDataset(episodes)
    label_episodes(copy_store(store, "copy").episodes(), good=True)
    for path in ("copy", export_episodes(episodes, "archive.zip").path):
        assert_equal(TransitionDataset(open_store(path).episodes())[:], expected)
    assert built == ids_of(episodes)


def test_an_episode_that_has_changed_or_grown_is_built_again(store, built):
    with start_run() as run:
        env = run.wrap(Scripted([2, 9]))
        for _ in range(2):
            env.reset()
            env.step(0), env.step(0)
        assert len(TransitionDataset(open_store().episodes())) == 4
        env.step(1)
    first, second = ids_of(run.episodes)
    assert TransitionDataset(open_store().episodes())[:]["actions"].tolist() == [0, 0, 0, 0, 1]
    alter(store, "env_steps", lambda row: row.update(reward=77.0), episode_id=first, step=1)
    assert TransitionDataset(open_store().episodes())[1]["rewards"] == 77
    assert built == [first, second, second, first]


@pytest.mark.filterwarnings("ignore:Some of the cache")
@pytest.mark.parametrize("harm", [flip_bit, os.unlink, lambda path: os.truncate(path, path.stat().st_size - 1)])
def test_harm_to_any_file_is_mended(recording, tmp_path, harm):
    episodes, expected, _ = recording
    for number in range(10):
        cache = tmp_path / str(number)
        TransitionDataset(episodes, cache=cache)
        files = sorted(path for path in cache.glob("*/*/*") if path.stat().st_size)
        assert len(files) == 10
        harm(files[number])
        assert_equal(TransitionDataset(episodes, cache=cache)[:], expected)


def test_only_what_was_damaged_is_built_again_with_a_warning(recording, built, tmp_path):
    episodes, *_ = recording
    TransitionDataset(episodes)
    flip_bit(next(tmp_path.glob("cache/*/steps-*/*.2")), 0)
    with pytest.warns(ObenchWarning, match="damaged, and is built again"):
        TransitionDataset(episodes)
    assert built == ids_of([*episodes, episodes[0]])


def forked(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    return process


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("finished", [0, 2])
def test_a_builder_that_is_killed_before_its_index_keeps_its_earlier_jobs(recording, built, finished):
    episodes, expected, _ = recording

    def build_and_die():
        write = table.write_record
        table.write_record = lambda *given: os.kill(os.getpid(), 9) if len(built) > finished else write(*given)
        TransitionDataset(episodes)

    (process := forked(build_and_die)).join()
    assert process.exitcode == -signal.SIGKILL
    assert_equal(TransitionDataset(episodes)[:], expected)
    assert built == ids_of(episodes[finished:])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("same", [True, False], ids=["the same episodes", "overlapping ones"])
def test_builders_at_once_all_get_the_right_data(recording, built, same):
    episodes, expected, _ = recording
    context = multiprocessing.get_context("fork")
    barrier, total = context.Barrier(3), context.Value("i")

    def build(count):
        barrier.wait()
        batch = TransitionDataset(episodes[:count])[:]
        assert_equal(batch, {name: values[: len(batch["steps"])] for name, values in expected.items()})
        with total.get_lock():
            total.value += len(built)

    processes = [forked(lambda count=count: build(3 if same else count)) for count in (1, 2, 3)]
    assert [process.join() or process.exitcode for process in processes] == [0, 0, 0]
    assert total.value == 3 or not same
    assert_equal(TransitionDataset(episodes)[:], expected)
    assert (built, cache_usage().steps) == ([], 12)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["processes", "dask"])
def test_workers_build_the_same(built, where):
    episodes, kept = record_loop(lives(), single_loop, 60)
    if where == "processes":
        dataset = TransitionDataset(episodes, "agent", workers=2)
        assert built == []
    else:
        from distributed import Client, LocalCluster

        loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=1, processes=False, **loopback) as cluster, Client(cluster) as client:
            dataset = TransitionDataset(episodes, "agent", executor=client.get_executor(pure=False))
    assert_equal(dataset[:], transitions_kept(kept))


def test_a_worker_that_meets_a_wider_dtype_has_the_table_widened():
    class Widening(Scripted):
        def observe(self):
            return super().observe().astype(np.float64 if self.number else np.float32) + self.number / 10

    episodes, kept = record_loop(Widening([2, 2]), single_loop, 4)
    with ThreadPoolExecutor(1) as executor:
        assert_equal(TransitionDataset(episodes, executor=executor)[:], transitions_kept(kept))


def test_a_frame_that_fails_its_digest_is_never_cached(store):
    record_loop(lives(), single_loop, 5)
    alter(store, "atari_steps", lambda row: row.update(agent_digest=1), by_agent=True)
    with pytest.raises(DivergedError):
        TransitionDataset(open_store().episodes(), "agent")
    assert cache_usage().steps == 0


def test_even_a_few_of_pongs_frames_take_under_a_twentieth_of_their_size(pong_run):
    TransitionDataset(pong_run.episodes, "gray84")
    assert cache_usage().bytes < 600 * 84 * 84 / 20


def test_it_lives_outside_the_store_and_can_be_measured_and_cleared(recording, tmp_path, monkeypatch, obench):
    episodes, expected, store = recording
    monkeypatch.delenv("OBENCH_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    before, dataset = sorted(store.rglob("*")), TransitionDataset(episodes)
    (theirs := tmp_path / "xdg/observerbench/notes.txt").write_text("kept")
    usage = cache_usage()
    assert (usage.path, usage.steps, sorted(store.rglob("*"))) == (theirs.parent, 12, before)
    assert usage.bytes == sum(path.stat().st_size for path in usage.path.rglob("*") if path.is_file()) - 4
    assert (clear_cache(), cache_usage().bytes, theirs.read_text()) == (usage, 0, "kept")
    assert_equal(dataset[:], expected)
    TransitionDataset(episodes[::-1])
    with pytest.raises(StorageError, match="was cleared"):
        pickle.loads(pickle.dumps(dataset))


def test_a_cache_that_cannot_be_written_is_named(recording, tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(StorageError, match="file"):
        TransitionDataset(recording[0], cache="file")


def test_a_terminal_gets_a_bar_and_torch_is_not_imported():
    record("atari_pong", max_steps=5)
    code = """import sys, observerbench
sys.stderr.isatty = lambda: True
observerbench.TransitionDataset(observerbench.open_store().episodes(), "ram")[0]
assert "torch" not in sys.modules"""
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment, check=True)
    assert "Caching" in done.stderr
