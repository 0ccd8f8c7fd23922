"""The cache is private and bounded, and holds nothing of a run that was removed."""

import errno
import multiprocessing
import os
import pickle
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

from observerbench import (
    InputError,
    TransitionDataset,
    cache_usage,
    clear_cache,
    compact_store,
    export_episodes,
    open_store,
    remove_runs,
    start_run,
    sync_store,
)
from observerbench.schemas.errors import ObenchWarning
from observerbench.storage import removal
from observerbench.storage.cache import tables
from observerbench.storage.cache.eviction import trim
from observerbench.storage.sources.opening import open_source
from observerbench.training.cache import table
from tests.support.stores import flip_bit
from tests.support.users import as_nobody, needs_second_user
from tests.training.helpers import Camera, assert_equal

STEPS = 9
RUN_BYTES = (STEPS + 1) * 64 * 64 * 3


class Filmed:
    """A run of one episode of noise, which no other run shares and nothing can compress."""

    def __init__(self, seed):
        with start_run() as run:
            env = run.wrap(Camera([STEPS]))
            frames, self.notes = [env.reset(seed=seed)[0]], [f"note {step} of run {seed}" for step in range(STEPS)]
            for note in self.notes:
                run.log(note=note)
                frames.append(env.step(0)[0])
        self.run_id, self.episodes, self.frames = run.run_id, run.episodes, np.array(frames)

    def dataset(self, **options):
        return TransitionDataset(self.episodes, extras=True, **options)

    def check(self, dataset):
        batch = dataset[:]
        assert_equal(batch, {"observations": self.frames[:-1], "next_observations": self.frames[1:]})
        assert batch["extras"]["note"].tolist() == self.notes

    def frames_in(self, folder):
        return holds(folder, self.frames[3, 5].tobytes())


def files_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def holds(folder, data):
    return any(data in path.read_bytes() for path in files_in(folder))


def size_of(folder):
    return sum(path.stat().st_size for path in files_in(folder))


@pytest.fixture
def runs():
    return [Filmed(seed) for seed in range(4)]


@pytest.fixture
def limit(monkeypatch):
    return lambda size: monkeypatch.setenv("OBENCH_CACHE_GB", str(size / 1e9))


@pytest.fixture
def url(runs, tmp_path):
    sync_store(f"file://{tmp_path}/bucket")
    return f"file://{tmp_path}/bucket"


@pytest.fixture
def open_cache():
    """A cache that anyone may enter, with the folders of the earlier release in it, as that left them."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        os.chmod(folder, 0o755)
        patch.setenv("OBENCH_CACHE", folder)
        for name in (f"transitions-1/steps-{'0' * 32}/0123456789abcdef.0", f"downloads-1/00/{'0' * 32}"):
            Path(folder, name).parent.mkdir(parents=True)
            Path(folder, name).write_bytes(b"earlier" * 10_000)
        yield Path(folder)
    os.umask(before)


@needs_second_user
def test_a_second_user_can_read_no_file_of_the_cache(runs, url, open_cache):
    def readable(paths):
        return [path for path in paths if as_nobody("cat", path).returncode == 0]

    earlier = files_in(open_cache)
    assert readable(earlier) == earlier != [], "the second user can read what is left open"
    dataset = TransitionDataset(open_store(url).episodes(runs[0].run_id), extras=True)
    runs[0].check(dataset)
    folders = sorted(open_cache.iterdir())
    assert [folder.name for folder in folders] == ["downloads-1", "downloads-2", "transitions-1", "transitions-2"]
    assert all(map(files_in, folders))
    assert readable(files_in(open_cache)) == []
    assert all(as_nobody("ls", folder).returncode != 0 for folder in folders)


def test_every_folder_and_every_file_with_data_is_private(runs, url, tmp_path):
    before = os.umask(0)
    try:
        dataset = TransitionDataset(open_store(url).episodes(), extras=True)
        remove_runs(runs[0].run_id)
    finally:
        os.umask(before)
    paths = [path for path in (tmp_path / "cache", *(tmp_path / "cache").rglob("*")) if path.suffix != ".lock"]
    assert {stat.filemode(path.stat().st_mode) for path in paths} == {"drwx------", "-rw-------"}
    assert len(dataset) == 4 * STEPS


def test_the_least_recently_used_goes_first(runs, limit):
    limit(4 * RUN_BYTES)
    for place in (0, 1, 2, 0, 3):
        runs[place].check(runs[place].dataset())
        assert size_of("cache") < 4 * RUN_BYTES
    assert [run.frames_in("cache") for run in runs] == [True, False, True, True]
    for run in runs:
        run.check(run.dataset())


def test_what_an_earlier_release_left_goes_before_that(runs, limit, open_cache):
    runs[0].dataset()
    limit(2.8 * RUN_BYTES)
    runs[1].dataset()
    assert not holds(open_cache, b"earlier")
    assert runs[0].frames_in(open_cache) and runs[1].frames_in(open_cache)


def test_open_datasets_are_kept_whatever_the_limit_and_still_go_to_workers(runs, limit):
    limit(1)
    runs[0].dataset()
    kept = runs[1].dataset()
    for run in runs[2:]:
        run.check(run.dataset())
    runs[1].check(kept)
    runs[1].check(pickle.loads(pickle.dumps(kept)))
    assert cache_usage().steps == 2 * STEPS
    del kept
    runs[3].dataset()
    assert [run.frames_in("cache") for run in runs] == [False, False, False, True]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_another_process_keeps_its_part_until_it_is_killed(runs, limit, tmp_path):
    limit(1)
    context = multiprocessing.get_context("fork")
    opened = context.Event()

    def hold():
        dataset = runs[0].dataset()
        opened.set()
        signal.pause()
        return dataset

    (process := context.Process(target=hold, daemon=True)).start()
    assert opened.wait(60)
    trim(tmp_path / "cache")
    assert cache_usage().steps == STEPS
    process.kill()
    process.join()
    trim(tmp_path / "cache")
    assert size_of("cache") == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_that_keep_evicting_each_other_all_read_right(runs, limit):
    limit(1.5 * RUN_BYTES)

    def churn(first):
        for turn in range(first, first + 12):
            run = runs[turn % 4]
            dataset = run.dataset()
            run.check(pickle.loads(pickle.dumps(dataset)))

    processes = [multiprocessing.get_context("fork").Process(target=churn, args=[first]) for first in range(3)]
    for process in processes:
        process.start()
    assert [process.join() or process.exitcode for process in processes] == [0, 0, 0]


@pytest.mark.parametrize("text", ["lots", "0", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("OBENCH_CACHE_GB", text)
    with pytest.raises(InputError, match=f"OBENCH_CACHE_GB .* found '{text}'"):
        Filmed(0).dataset()


@pytest.mark.slow
@pytest.mark.parametrize("short_ones", [False, True], ids=["alone", "beside episodes that end"])
def test_a_dataset_made_forty_times_over_a_live_episode_takes_the_space_of_one(short_ones):
    with start_run() as run:
        env, other = run.wrap(Camera([])), run.wrap(Camera([1] * 40))
        frames = [env.reset(seed=0)[0]]
        for turn in range(40):
            frames += [env.step(0)[0] for _ in range(3)]
            if short_ones:
                other.reset(seed=turn + 1)
                other.step(0)
            dataset = TransitionDataset(open_store().episodes())
        assert_equal(dataset[:120], {"next_observations": np.array(frames[1:])})
        TransitionDataset(open_store().episodes(), cache="once")
        assert size_of("cache") < 1.3 * size_of("once")


def test_downloads_are_bounded_too_and_are_fetched_again_when_needed(runs, url, limit):
    limit(2.5 * RUN_BYTES)
    store = open_store(url)
    episodes = [store.episode(run.run_id) for run in runs]
    for run, episode in [*zip(runs, episodes, strict=True)] * 2:
        assert np.array_equal(episode.arrays()["observations"], run.frames)
        assert size_of("cache") < 2.5 * RUN_BYTES
    assert store.sql("select count(*) as steps from steps").to_pylist() == [{"steps": 4 * STEPS}]
    assert size_of("cache") < 2.5 * RUN_BYTES


def test_no_download_is_dropped_during_a_query(runs, url, limit, tmp_path):
    open_store(url).sql("from steps")
    before = files_in("cache")
    assert size_of("cache") > 3 * RUN_BYTES
    limit(1)
    with open_source(url).pinned():
        trim(tmp_path / "cache")
        assert files_in("cache") == before
    trim(tmp_path / "cache")
    assert size_of("cache") < 1.5 * RUN_BYTES


def test_rm_takes_its_runs_part_of_every_cache_and_leaves_the_rest(runs, url, obench, monkeypatch, open_cache):
    gone, caches = runs[1], [open_cache, Path("frames")]
    for run in runs:
        for cache in caches:
            run.dataset(cache=cache)
    open_store(url).sql("from steps")
    open_store(f"file://{export_episodes(gone.episodes, 'archive').path.absolute()}").sql("from steps")
    theirs = [
        path.read_bytes() for path in (*Path("archive").rglob("*.parquet"), *files_in(f"bucket/runs/{gone.run_id}"))
    ]
    others = next(Path(f"bucket/runs/{runs[0].run_id}").rglob("env_steps*")).read_bytes()
    for copy in ("archive", f"bucket/runs/{gone.run_id}"):
        assert holds(open_cache, next(Path(copy).rglob("env_steps*.parquet")).read_bytes())

    obench("rm", gone.run_id, "--yes")
    assert not any(path.read_bytes() in theirs for path in files_in(open_cache) if path.stat().st_size)
    assert holds(open_cache, others) and not holds(open_cache, b"earlier")
    monkeypatch.setattr(table.Table, "add", None)  # nothing may need building again
    for cache in caches:
        assert not any(holds(cache, text.encode()) for text in (gone.run_id, *gone.notes))
        assert [run.frames_in(cache) for run in runs] == [True, False, True, True]
        for run in (runs[0], *runs[2:]):
            run.check(run.dataset(cache=cache))


def test_a_dataset_reads_on_after_rm_and_its_files_go_with_it(runs):
    runs[0].dataset()
    dataset = runs[1].dataset()
    remove_runs(runs[0].run_id, runs[1].run_id)
    runs[1].check(pickle.loads(pickle.dumps(dataset)))
    del dataset
    assert size_of("cache") == 0


def test_an_rm_that_was_cut_short_is_finished_by_compact(runs, monkeypatch):
    runs[0].dataset()
    with monkeypatch.context() as patch:
        patch.setattr(removal, "finish_removals", lambda store: None)
        remove_runs(runs[0].run_id)
    assert runs[0].frames_in("cache")
    compact_store()
    assert not runs[0].frames_in("cache")


def test_rm_takes_what_a_killed_builder_left_outside_the_index(runs, monkeypatch):
    runs[0].dataset()
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(table, "write_record", None)
        patch.setattr("observerbench.storage.cache.leases.sweep_unless_busy", lambda folder: None)
        runs[1].dataset()
    assert runs[1].frames_in("cache")
    remove_runs(runs[1].run_id)
    assert [run.frames_in("cache") for run in runs[:2]] == [True, False]


def test_rm_on_a_full_disk_drops_the_whole_table(runs, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    for run in runs[:2]:
        run.dataset()
    monkeypatch.setattr(tables, "_append", refuse)
    remove_runs(runs[0].run_id)
    assert not runs[0].frames_in("cache")
    runs[1].check(runs[1].dataset())


@pytest.mark.parametrize("number", [1, 2], ids=["places", "rows"])
def test_damage_is_still_found_after_it_was_copied(runs, number):
    for run in runs[:2]:
        run.dataset()
    path = next(Path("cache").glob(f"*/steps-*/*.{number}"))
    flip_bit(path, path.stat().st_size - 8)
    remove_runs(runs[0].run_id)
    with pytest.warns(ObenchWarning, match="damaged, and is built again"):
        runs[1].check(runs[1].dataset())


def test_a_cache_that_was_deleted_does_not_trouble_rm(runs):
    runs[0].dataset(cache="frames")
    shutil.rmtree("frames")
    assert remove_runs(runs[0].run_id) == [runs[0].run_id]
    assert not Path("frames").exists()


def test_clearing_takes_what_an_earlier_release_left(open_cache):
    assert (clear_cache().bytes, files_in(open_cache)) == (140_000, [])
