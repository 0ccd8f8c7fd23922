"""Scalars: what is logged is what the view has, in every kind of store and after a kill."""

import math
import multiprocessing
import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import observerbench
from observerbench import InputError, open_store, start_run
from observerbench.schemas.errors import ObenchWarning
from tests.support.stores import flip_bit, small_segments

QUERY = "select global_step, name, value from scalars order by all"


def scalars(store=None):
    return [tuple(row.values()) for row in open_store(store).sql(QUERY).to_pylist()]


def run_with_losses(**options):
    with start_run(name="learner", **options) as run:
        envs = run.wrap(gymnasium.make_vec("CartPole-v1", 4, "sync"))
        envs.reset(seed=0)
        for step in range(1, 41):
            envs.step(np.ones(4, np.int64))
            if step % 10 == 0:
                run.log_metrics({"loss": 1 / step})
    return run, [(4 * step, "loss", 1 / step) for step in (10, 20, 30, 40)]


def test_a_scalar_is_at_the_trainers_count_of_steps():
    run, expected = run_with_losses()
    assert scalars() == expected
    row = run.store.sql("select *, logged_at between started_at and ended_at as timely from scalars natural join runs")
    assert row.column_names[:6] == ["run_id", "global_step", "logged_at", "name", "value", "superseded"]
    assert row["timely"].to_pylist() == [True] * 4 and row["superseded"].to_pylist() == [False] * 4


def test_every_kind_of_number_is_kept_exactly():
    given = [1, 0.1, True, np.float32(0.1), np.int8(-3), np.array(2.5), np.array([[7]]), Fraction(1, 4), -math.inf]
    with start_run() as run:
        for step, value in enumerate([*given, math.nan]):
            run.log_metrics({"it's/a name": value}, step=np.int64(step))
        live = scalars()
    assert [value for _, _, value in live[:-1]] == [1, 0.1, 1, float(np.float32(0.1)), -3, 2.5, 7, 0.25, -math.inf]
    assert scalars()[:-1] == live[:-1] and math.isnan(scalars()[-1][2])


@pytest.mark.parametrize("odd", [None, "0.5", np.zeros(3), 1j, {"inner": 1}, 10**400])
def test_what_is_no_number_is_named_once_and_the_rest_is_kept(odd):
    with start_run() as run, pytest.warns(ObenchWarning, match="The scalar odd is left out") as said:
        for step in range(3):
            run.log_metrics({"odd": odd, "loss": step}, step)
    assert len(said) == 1 and scalars() == [(step, "loss", step) for step in range(3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("loss", 1.0), "takes a mapping"),
        (({"": 1},), "name must be"),
        *(((({"a": 1}, step), "whole number")) for step in (-1, 1.5, "3", True, 2**70, math.nan)),
    ],
)
def test_a_wrong_call_is_refused(arguments, message):
    with start_run() as run, pytest.raises(InputError, match=message):
        run.log_metrics(*arguments)
    assert scalars() == []


def log_and_die(run, name, dies):
    for step in range(50):
        run.log_metrics({name: step}, step)
    if dies:
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_processes_log_at_once_and_a_kill_loses_nothing():
    with small_segments(40), start_run() as run:
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=log_and_die, args=(run, f"child{dies}", dies)) for dies in (False, True)]
        for child in children:
            child.start()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: log_and_die(run, f"thread{number}", False), range(4)))
        for child in children:
            child.join()
    assert [child.exitcode for child in children] == [0, -signal.SIGKILL]
    names = ["childFalse", "childTrue", *(f"thread{number}" for number in range(4))]
    assert scalars() == [(step, name, step) for step in range(50) for name in names]


def test_a_handler_that_interrupts_a_write_can_log_and_end_the_run(store):
    run = start_run()

    def handler():
        run.log_metrics({"last": 1})
        run.close()

    run._owned.writer.when_idle(handler)
    assert scalars() == [(0, "last", 1)] and not list(store.rglob("*.journal"))


def test_logging_after_the_end_is_said_and_opens_no_journal(store):
    run, expected = run_with_losses()
    with pytest.warns(ObenchWarning, match="has ended"):
        run.log_metrics({"loss": 0})
    assert scalars() == expected and not list(store.rglob("*.journal"))


def test_scalars_travel_in_archives_and_syncs(obench, tmp_path):
    _, expected = run_with_losses()
    obench("export", "learner", "--out", "shared.zip")
    for _ in range(2):
        obench("import", "shared.zip", "--store", "other")
    observerbench.sync_store(url := f"file://{tmp_path}/bucket")
    assert scalars("shared.zip") == scalars("other") == scalars(url) == expected


@pytest.mark.parametrize("chosen", ["offline", "--all"])
def test_a_run_with_scalars_and_no_episode_travels_too(obench, chosen):
    _, others = run_with_losses()
    with start_run(name="offline") as run:
        run.log_metrics({"loss": 2}, 5)
    obench("export", chosen, "--out", "shared")
    obench("import", "shared", "--store", "other")
    assert scalars("other") == [(5, "loss", 2), *(others if chosen == "--all" else [])]
    assert "No episode" in obench("export", "offline", "--format", "parquet", "--out", "flat", status=2).err


def test_show_gives_a_runs_scalars(obench):
    run_with_losses(config={"lr": 0.5})
    assert "loss  0.025 at step 160 (4 values, from 0.025 to 0.1)" in obench("show", "learner").out
    shown = obench("show", "learner", "--json").json()
    assert shown["config"] == {"lr": 0.5}
    assert shown["scalars"] == {
        "loss": {"count": 4, "global_step": 160, "last": 0.025, "least": 0.025, "greatest": 0.1}
    }


def test_a_query_of_scalars_opens_no_step_file(store):
    run, expected = run_with_losses()
    for path in (steps := list(store.rglob("env_steps*.parquet"))):
        flip_bit(path)
    assert steps and scalars() == expected
    with pytest.raises(observerbench.DamagedError):
        run.store.sql("from steps")


def test_a_scalar_takes_at_most_ten_bytes_beyond_its_value(store):
    values = np.random.default_rng(0).normal(size=20_000)
    with start_run() as run:
        for step, value in enumerate(values.tolist()):
            run.log_metrics({f"train/loss{step % 7}": value}, 64 * step)
    assert [value for _, _, value in scalars()] == values.tolist()
    assert sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file()) <= 18 * len(values)


def test_a_config_that_comes_later_is_the_runs_without_its_credentials():
    with start_run(config={"early": 1}) as run, warnings.catch_warnings(action="ignore"):
        run._handle.live().set_config({"lr": 0.1})
        run._handle.live().set_config({"lr": 0.2, "wandb_api_key": "abcdefghijkl"})
    assert run.store.sql("select config from runs")[0].to_pylist() == ['{"lr": 0.2, "wandb_api_key": "<secret>"}']
