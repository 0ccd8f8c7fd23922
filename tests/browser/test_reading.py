"""What the charts read straight from the files, held against the SQL views and against decoding each info."""

import json
import math
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from observerbench import open_store, start_run
from observerbench.browser.info_numbers import info_numbers
from observerbench.browser.overview import Overview
from observerbench.browser.queries import ChartQuery, OfRuns
from observerbench.browser.run_index import RunBatch, RunIndex
from observerbench.browser.stored_runs import RUN_TABLES, read_runs
from observerbench.browser.workers import WorkerSetup
from observerbench.recorder.atari.emulator import ale_py
from observerbench.replay.options import ReplayOptions
from observerbench.schemas.values import encode
from observerbench.storage.sources.opening import open_source

GOLDEN = Path(__file__).parents[1] / "golden"

_RUNS = """
    select run_id, run_name, task, policy, started_at::timestamp as started_at, status, config, labels,
        epoch_us(started_at) // 1000 as start_time, if(task = 'training', settings ->> 'split', null) as own_split
    from runs
"""
_EPISODES = """
    select run_id, split_part(episode_id, '-', 2)::bigint as number, game, split, steps,
        coalesce(total_reward, 0) as total_reward, total_reward is not null as has_return,
        coalesce(agent_return, total_reward, 0) as agent_return,
        coalesce(agent_return, total_reward) is not null as has_agent_return,
        reward_source is not distinct from 'wrapped' as wrapped, superseded, finished,
        end_reason is not distinct from 'step_limit' as cut,
        coalesce(global_step, -1) as global_step, coalesce(epoch_us(ended_at) // 1000, -1) as end_time,
        coalesce(env_index, 0) as copy, coalesce(env_group, 0) as env_group, coalesce(attempt, 0) as attempt,
        parent_episode_id, coalesce(parent_step, -1) as parent_step
    from episodes order by run_id, number
"""


def assert_read_as_the_views_have_it(path):
    index = RunIndex(open_source(path), RUN_TABLES, lambda sources, ids: RunBatch(read_runs(sources, ids), {}))
    index.refresh()
    while index.waiting:
        index.refresh()
    store = open_store(path)
    rows = [
        row | {name: json.loads(row[name]) for name in ("config", "labels")} for row in store.sql(_RUNS).to_pylist()
    ]
    assert {run_id: run.row for run_id, run in index.runs.items()} == {row["run_id"]: row for row in rows} != {}
    found = {}
    for run_id, run in sorted(index.runs.items()):
        found.setdefault("run_id", []).extend([run_id] * len(run["number"]))
        for name, column in run.columns.items():
            values = np.array([*run.texts[name], None])[column] if name in run.texts else column
            found.setdefault(name, []).extend(values.tolist())
    np.testing.assert_equal(found, store.sql(_EPISODES).to_pydict())


def test_runs_and_episodes_of_every_kind_are_as_the_views_have_them(obench, mixed):
    assert_read_as_the_views_have_it(mixed.store.path)
    obench(
        "export",
        *mixed.store.sql("select run_id from runs")[0].to_pylist(),
        "--out",
        "all",
        "--store",
        mixed.store.path,
    )
    assert_read_as_the_views_have_it("all")


@pytest.mark.parametrize(
    "path",
    sorted(
        [*GOLDEN.glob("*/archive"), *(runs.parent for runs in GOLDEN.glob("**/runs") if runs.parent.name != "data")]
    ),
    ids=lambda path: str(path.relative_to(GOLDEN)),
)
def test_those_of_every_format_are_too(path):
    assert_read_as_the_views_have_it(shutil.copytree(path, "copy"))


@pytest.mark.filterwarnings("ignore:.*changed config")
def test_so_are_those_that_were_killed_resumed_labelled_verified_or_branched_or_are_live(obench, store):
    def play(run, steps):
        env = run.wrap(gymnasium.make("CartPole-v1", max_episode_steps=5))
        for step in range(steps):
            if step % 5 == 0:
                env.reset(seed=step)
            env.step(step % 2)

    for attempt, first_step in enumerate((None, 12, None, 7)):
        config = {"attempt": attempt} if attempt else None
        with start_run(name="again", resume=True, step=first_step, config=config, labels={"a": 1, "b": 2}) as run:
            play(run, 18)
            if attempt == 1:
                shutil.copytree(store, "killed")
    obench("label", "again", "a=3", "c=new")
    obench("label", f"{run.run_id}-0001", "b=own")
    open_store().episode(f"{run.run_id}-0001").branch(2, lambda observation: 0)
    with start_run(name="again", resume=True, step=14, store="killed") as run:
        play(run, 3)
    assert_read_as_the_views_have_it("killed")

    ale_py()
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("ALE/Breakout-v5", 1))
        envs.reset(seed=0)
        while not envs.step(np.ones(1, np.int64))[2][0]:
            pass
    obench("replay", run.run_id, "--verify")
    with start_run() as run:
        play(run, 8)
        assert_read_as_the_views_have_it(store)


_NUMBERS = st.one_of(
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.integers(-200, 300),
    st.floats(),
    st.sampled_from([np.float32(0.1), np.float16(2), np.int64(-3), np.uint8(200), np.True_, np.array(7, ">i2")]),
)
_OTHERS = st.sampled_from([None, "", "a", "12345678", b"\xcb", [], [1, 300], (2.0,), np.zeros(2), np.str_("1")])
_VALUES = st.recursive(_NUMBERS | _OTHERS, lambda inner: st.dictionaries(st.sampled_from(["a", "b", 3]), inner))


def numbers_in(value, path=()):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from numbers_in(item, (*path, str(key)))
    elif np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf" and not math.isnan(value):
        yield ".".join(path) or "info", float(value)


@settings(max_examples=200, deadline=None)
@given(st.lists(_VALUES, max_size=12), st.integers(0, 2))
def test_a_column_of_infos_gives_the_numbers_that_each_has(infos, skipped):
    column = pa.array([None if info is None else encode(info) for info in infos], pa.binary())[skipped:]
    found = [
        (row, name, value)
        for name, rows, values in info_numbers(column)
        for row, value in zip(rows.tolist(), values.tolist(), strict=True)
        if not math.isnan(value)
    ]
    assert sorted(found) == sorted((row, *one) for row, info in enumerate(infos[skipped:]) for one in numbers_in(info))


def test_an_info_that_is_not_always_a_number_has_its_gaps_counted_and_in_no_mean(store):
    given = iter([1, None, 3.0, math.inf, 300, np.float32(2), "text", 5, None, None, None, None])

    class Telling(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"told": next(given), "nothing": None}

    with start_run() as run:
        env = run.wrap(Telling(gymnasium.make("CartPole-v1", max_episode_steps=4)))
        for step in range(12):
            if step % 4 == 0:
                env.reset(seed=0)
            env.step(step % 2)
    overview = Overview(WorkerSetup(open_source(store), ReplayOptions(), "scratch", "/"))
    while (catalog := json.loads(overview.step_catalog(OfRuns())))["waiting"]:
        pass
    found = {}
    for chart in catalog["charts"]:
        (line,) = json.loads(overview.step_chart(ChartQuery(chart["id"], run.run_id, 0, 100)))["lines"]
        dots, marks = ([(dot["x"], dot["y"]) for dot in line[kind]] for kind in ("dots", "not_finite"))
        found[chart["section"], chart["name"]] = dots, [x for x, _ in marks], chart["runs"][run.run_id]["left_out"]
    assert found == {
        ("info mean", "told"): ([(4, 2), (8, 307 / 3)], [12], {"gaps": 6}),
        ("info last", "told"): ([(8, 5)], [4, 12], {}),
    }
