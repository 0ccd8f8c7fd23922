"""A run outlives its job: each attempt goes on in the same run, and what a dead one did too much is set aside."""

import json
import multiprocessing
import os
import pickle
import platform
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from observerbench import (
    InputError,
    compact_store,
    compare_runs,
    export_episodes,
    import_dataset,
    open_store,
    start_run,
    sync_store,
    verify_episodes,
)
from observerbench.schemas.errors import ObenchWarning
from tests.support.server import drawn_returns

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

SCALARS = "select global_step, value::int, attempt from scalars where not superseded order by 1"
CURVE = "select global_step, attempt from episodes where finished and not superseded and env_index % 2 = 0 order by 1"


def rows(query, store=None):
    return [tuple(row.values()) for row in open_store(store).sql(query).to_pylist()]


def train(run, calls, mark=0):
    """Step two copies. Both end an episode, and a scalar is logged, at every tenth global step of the attempt."""
    envs = run.wrap(gymnasium.make_vec("Pendulum-v1", 2, "sync", {"autoreset_mode": "SameStep"}, max_episode_steps=5))
    envs.reset(seed=10 * mark)
    for call in range(1, calls + 1):
        envs.step(np.zeros((2, 1), np.float32))
        if call % 5 == 0:
            run.log_metrics({"mark": mark})


def job(calls, mark=0, *, killed=False, **options):
    def work():
        with start_run(name="job", resume=True, **options) as run:
            train(run, calls, mark)
            if killed:
                os.kill(os.getpid(), signal.SIGKILL)

    if not killed:
        work()
        return
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


def test_a_job_that_is_killed_twice_is_one_run_with_each_step_once(monkeypatch, obench):
    job(22, 0, killed=True, step=0)
    job(17, 1, killed=True, step=20)
    monkeypatch.setattr(platform, "node", lambda: "another-machine")
    job(10, 2, step=40)
    expected = [(10, 0), (20, 0), (30, 1), (40, 1), (50, 2), (60, 2)]
    assert rows(CURVE) == expected and rows(SCALARS) == [(step, mark, mark) for step, mark in expected]
    assert rows("select global_step, attempt from scalars where superseded order by 2, 1") == [
        (30, 0),
        (40, 0),
        (50, 1),
    ]
    assert rows("select attempt, count(*) from episodes where superseded group by 1 order by 1") == [(0, 6), (1, 4)]
    assert rows("select attempt_status, first_step from attempts") == [
        ("crashed", 0),
        ("crashed", 20),
        ("finished", 40),
    ]
    assert rows("select run_name, status from runs") == [("job", "finished")]
    assert rows("select distinct env_group from episodes") == [(0,)]
    assert [result.outcome for result in verify_episodes(open_store().episodes("job"))] == ["match"] * 22
    assert rows("select episodes from _run_ends, runs") == [(22,)]

    ((mean,),) = rows("select avg(total_reward) from episodes where finished and not superseded")
    (listed,) = obench("ls", "--json").json()
    assert (listed["run_name"], listed["mean_reward"]) == ("job", pytest.approx(mean))
    comparison = compare_runs("job")
    (score,) = (score for score in comparison.scores if score.metric == "return")
    assert (score.n, score.mean) == (1, pytest.approx(mean))
    assert any("10 superseded" in note for note in comparison.notes)


def test_going_back_further_supersedes_every_attempt_after_that_step():
    job(15, 0), job(10, 1, step=20), job(5, 2, step=10)
    assert rows(SCALARS) == [(10, 0, 0), (20, 2, 2)] and rows(CURVE) == [(10, 0), (20, 2)]


def test_a_scalar_at_the_checkpoints_own_step_is_there_once():
    for attempt, names in enumerate(["ab", "b"]):
        with start_run(name="job", resume=True, step=100) as run:
            run.log_metrics(dict.fromkeys(names, attempt))
    assert rows("select name, value from scalars where not superseded order by 1") == [("a", 0), ("b", 1)]


@pytest.mark.parametrize(("stop", "reached"), [("end", 34), ("kill", 34), ("kill and compaction", 30)])
def test_without_a_step_it_counts_on_and_supersedes_nothing(stop, reached):
    job(50, 0)
    job(7, 1, step=20, killed=stop != "end")
    if "compaction" in stop:  # which deletes the count that was left, so the log's last step is taken
        compact_store()
    job(5, 2)
    assert rows(SCALARS) == [(10, 0, 0), (20, 0, 0), (30, 1, 1), (reached + 10, 2, 2)]
    assert rows("select first_step from attempts") == [(0,), (20,), (reached,)]


def test_another_process_can_give_the_step_once_it_knows_it():
    job(15, 0)
    with start_run(name="job", resume=True) as run:
        child = multiprocessing.get_context("fork").Process(target=lambda: run._handle.live().start_at(10))
        child.start(), child.join()
        train(run, 5, 1)
    assert rows(SCALARS) == [(10, 0, 0), (20, 1, 1)]


def test_a_live_run_is_refused_and_goes_on_unharmed():
    with start_run(name="job") as run:
        with pytest.raises(InputError, match=f"Run {run.run_id} is still being recorded"):
            start_run(name="job", resume=True, step=0)
        train(run, 5)
    assert rows(SCALARS) == [(10, 0, 0)] and rows("select count(*) from attempts") == [(1,)]


def test_jobs_that_start_at_once_make_one_run():
    def start(number):
        try:
            return start_run(name="job", resume=True)
        except InputError:
            return None

    with ThreadPoolExecutor(4) as pool:
        (run,) = filter(None, list(pool.map(start, range(4))))
    run.close()
    assert rows("select count(*) from runs") == [(1,)]


def test_a_changed_config_is_named_and_kept_with_its_attempt():
    first = {"lr": 0.1, "optim": {"eps": 1}, "seed": 3}
    job(5, config=first, labels={"node": "a"})
    with pytest.warns(ObenchWarning, match=r"config: lr \(from 0.1 to 0.2\), optim.eps \(from 1 to nothing\)\. "):
        job(5, config=(second := {"lr": 0.2, "optim": {}, "seed": 3}), labels={"node": "b"})
    assert [json.loads(text) for (text,) in rows("select attempt_config from attempts")] == [first, second]
    assert json.loads(rows("select config from runs")[0][0]) == first
    assert rows("select distinct attempt, labels ->> 'node' from episodes order by 1") == [(0, "a"), (1, "b")]


def test_an_attempt_that_fails_as_it_begins_can_be_made_again():
    job(5, config={"lr": 1})
    with warnings.catch_warnings(action="error", category=ObenchWarning), pytest.raises(ObenchWarning):
        job(5, config={"lr": 2})
    job(5, config={"lr": 2})
    assert rows("select attempt_status from attempts") == [("finished",), ("error",), ("finished",)]


def test_the_browsers_curves_leave_out_what_is_superseded_and_draw_evaluation_apart():
    job(20), job(10, 1, step=20)
    with start_run(name="job", resume=True) as run:
        env = run.wrap(gymnasium.make("Pendulum-v1", max_episode_steps=1), split="development")
        env.reset(), env.step(np.zeros(1, np.float32))
    drawn, charts = drawn_returns(None)
    steps = {chart["task"]["split"]: [dot["step"] for dot in chart["dots"]] for chart in charts}
    assert steps == {"train": [10, 10, 20, 20, 30, 30, 40, 40], "development": [40]}
    assert [chart["runs"][drawn["run_id"]]["left_out"].get("superseded") for chart in charts] == [None, 4]
    for where, averaged in ((None, 1), ("split = 'train'", 8)):
        assert any(f"with {averaged}." in note for note in compare_runs("job", where=where).notes)


@pytest.mark.filterwarnings("ignore:What looks like a credential")
def test_the_same_config_is_no_change_though_its_credential_was_not_stored(recwarn):
    for _ in range(2):
        job(1, config={"lr": 0.1, "api_key": "abcdefghijkl"})
    assert not [warning for warning in recwarn if "changed" in str(warning.message)]
    assert not [path for path in Path("data").rglob("*") if path.is_file() and b"abcdefghijkl" in path.read_bytes()]


def test_a_synced_run_is_resumed_and_synced_again(tmp_path):
    job(17, 0, killed=True)
    assert not sync_store(url := f"file://{tmp_path}/bucket").failures
    job(10, 1, step=20)
    assert not sync_store(url).failures
    export_episodes(open_store().episodes(), "shared.zip")
    import_dataset("shared.zip", store="other")
    for query in ("from episodes", "from scalars order by logged_at", "from attempts"):
        assert rows(query, url) == rows(query, "other") == rows(query)
    assert all(verify_episodes(open_store("other").episodes()))
    job(5, 2, step=40, store="other")
    assert rows(CURVE, "other") == [(10, 0), (20, 0), (30, 1), (40, 1), (50, 2)]


def test_a_run_from_a_checkpoint_does_not_write_to_a_later_attempt():
    with start_run(name="job") as first:
        saved = pickle.dumps(first)
    with start_run(name="job", resume=True), pytest.warns(ObenchWarning, match="has ended"):
        pickle.loads(saved).log_metrics({"stale": 1})
    assert rows("from scalars") == []


def test_what_cannot_be_resumed_is_refused_with_the_cause():
    with pytest.raises(InputError, match="Only a run with a name"):
        start_run(resume=True)
    with start_run(name="job") as first, start_run(name="job") as second:
        train(first, 10)
    with pytest.raises(InputError, match="2 runs have the name 'job'"):
        start_run(name="job", resume=True)
    start_run(name=second.run_id, resume=True).close()
    assert rows("select run_id from attempts where attempt = 1") == [(second.run_id,)]
    export_episodes(first.episodes[:1], "part.zip")
    import_dataset("part.zip", store="other")
    with pytest.raises(InputError, match="only some episodes"):
        start_run(name="job", resume=True, store="other")
