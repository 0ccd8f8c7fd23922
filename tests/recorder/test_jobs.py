"""`record` gives the same run in this process, on a pool and on a cluster."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from observerbench import InputError, ObenchError, open_store, record, verify_episodes
from observerbench.recorder.jobs.pool import workers_for
from observerbench.recorder.policy import policy_seed
from tests.support.policies import Constant, Doomed, OddError
from tests.support.stores import steps_of

SETTINGS = {"policy": "random", "episodes": 5, "seed": 3, "max_steps": 80}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["workers", "executor"])
def test_results_do_not_depend_on_where_they_are_made(how, store):
    record("atari_pong", store="serial", **SETTINGS)
    with ThreadPoolExecutor(2) as threads:
        place = {"workers": 2} if how == "workers" else {"executor": threads}
        run = record("atari_pong", **SETTINGS, **place)
    assert steps_of(store).equals(steps_of("serial"))
    assert len(list(store.glob("runs/*/*.segment"))) == 1
    assert [(result.outcome, result.steps_checked) for result in verify_episodes(run.episodes)] == [("match", 80)] * 5


def test_a_workers_error_reaches_the_caller(obench):
    with pytest.raises(InputError, match="found 9"):
        record("atari_pong", policy=Constant(9), episodes=2, workers=2)
    assert obench.rows("select status from runs") == [{"status": "error"}]


def test_a_policy_that_cannot_be_sent_is_refused_before_anything_is_written(store):
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        record("atari_pong", policy=Constant(lambda: 0), workers=2)
    assert not store.exists()


def test_only_a_big_job_gets_a_pool_and_no_wider_than_the_cores_allowed(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(6)), raising=False)
    assert [workers_for(frames) for frames in (0, 10_000, 49_999, 50_000, 100_000, 10**9)] == [1, 1, 1, 2, 4, 6]


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_steps_of_a_serial_run(store, obench):
    distributed = pytest.importorskip("distributed")
    settings = ["--task", "atari_pong", "--policy", "random", "--episodes", 8, "--max-steps", 250]
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        processes=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    killed = []

    def kill_a_busy_worker():
        while not list(store.glob("runs/*/*.segment")):
            time.sleep(0.01)
        busy = max(cluster.scheduler.workers.values(), key=lambda worker: len(worker.processing))
        killed.append(len(busy.processing))
        os.kill(busy.pid, 9)

    with cluster:
        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        obench("record", *settings, "--scheduler", cluster.scheduler_address)
        obench("replay", "--verify", "--scheduler", cluster.scheduler_address)
    assert killed[0] > 0
    obench("record", *settings, "--store", "serial")
    assert steps_of(store).equals(steps_of("serial"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "error", "message"),
    [("dies", ObenchError, "worker process died"), ("raises", RuntimeError, "OddError: very odd")],
)
def test_a_failing_worker_stops_the_run_and_keeps_its_steps(how, error, message, store):
    with pytest.raises(error, match=message):
        record("atari_pong", policy=Doomed(policy_seed(1), how), episodes=12, max_steps=400, workers=2)
    assert len(open_store(store).episodes(where="seed = 1")[0]) == 5


def test_an_executors_finished_episodes_are_kept_when_an_earlier_one_fails(store):
    class Late(Doomed):
        def act(self, observation):
            while self.left == 0 and len(list(store.glob("runs/*/*.segment"))) < 3:
                time.sleep(0.01)
            return super().act(observation)

    with ThreadPoolExecutor(2) as threads, pytest.raises(OddError, match="kept, in run"):
        record("atari_pong", policy=Late(policy_seed(0), "raises"), episodes=4, max_steps=9, executor=threads)
    assert [episode.seed for episode in open_store(store).episodes()] == [1, 2, 3]
