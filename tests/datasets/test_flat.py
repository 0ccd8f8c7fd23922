"""Flat Parquet: what goes beside the transitions, the agent's own view, and pictures."""

import io
import json
import tracemalloc

import duckdb
import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import wrappers
from PIL import Image

from benchmarks.datasets import Camera as LargeCamera
from observerbench import (
    InputError,
    branch_episodes,
    export_episodes,
    label_episodes,
    open_store,
    start_run,
    verify_episodes,
)
from tests.datasets.helpers import Counting, checked_agent_episodes, recorded
from tests.support.loops import gymnasium_loop, single_loop
from tests.support.pictures import Camera


def flat(episodes, **options):
    done = export_episodes(episodes, "out.parquet", format="parquet", overwrite=True, **options)
    rows = pq.read_table(done.path)
    assert len(rows) == done.steps
    return rows, done.notes


def test_config_labels_and_extras_stand_beside_their_steps(store):
    with start_run(policy="ppo", config={"lr": 0.5}, labels={"sweep": "lr"}) as run:
        envs = run.wrap(gymnasium.make_vec("CartPole-v1", 3, "sync"))
        seen, _ = envs.reset(seed=0)
        for tick in range(40):
            run.label(late=tick > 5 or None)
            run.log(position=seen[:, 0], grid=np.tile(seen, 2).reshape(3, 2, 4), **{"why": ["a"] * 3} if tick else {})
            seen, *_ = envs.step(np.ones(3, int))
    for _ in range(2):
        rows, notes = flat(episodes := open_store(store).episodes())
        labels = {episode.episode_id: episode.labels for episode in episodes}
        for row in rows.to_pylist():
            assert json.loads(row["labels"]) == labels[row["episode_id"]]
            assert (row["extras"]["position"], row["extras"]["grid"]) == (
                row["observation"][0],
                [row["observation"]] * 2,
            )
        label_episodes(episodes[:1], best=True)
    assert len(set(rows["labels"].to_pylist())) == 3
    assert (rows["extras"].combine_chunks().field("why").null_count, notes) == (3, [])
    assert duckdb.sql("select distinct typeof(extras.grid) from 'out.parquet'").fetchall() == [("FLOAT[][]",)]
    runs = json.loads(rows.schema.metadata[b"observerbench"])["runs"]
    assert runs == {run.run_id: {"task": "training", "policy": "ppo", "config": {"lr": 0.5}}}


def test_an_extra_of_no_one_form_is_json_and_is_named():
    logged = [1.5, "so", {"a": [1]}, np.arange(2)]
    with start_run() as run:
        env = run.wrap(Counting([4]))
        env.reset(seed=0)
        for step, value in enumerate(logged):
            run.log(mixed=value, widened=[np.int8(1), 0.25][step % 2])
            env.step(0)
    rows, notes = flat(run.episodes)
    extras = rows["extras"].to_pylist()
    assert [json.loads(row["mixed"]) for row in extras] == [1.5, "so", {"a": [1]}, [0, 1]]
    assert [row["widened"] for row in extras] == [1, 0.25, 1, 0.25]
    assert "The extra mixed is written as JSON" in notes[0]


def test_what_has_no_column_is_named(pong):
    assert flat(pong.episodes())[1] == []
    branch_episodes(pong.episodes()[:1], warmup=70, horizon=8)
    assert "left out: branches." in flat(pong.episodes())[1][0]
    assert flat(pong.episodes()[1:])[1] == []
    with start_run() as run:
        env = run.wrap(Counting())
        env.reset(seed=0, options={"level": 2})
        env.step(0)
    assert "left out: infos, reset options." in flat(run.episodes)[1][0]


def normalised():
    envs = gymnasium.make_vec("CartPole-v1", 2, "sync")
    return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(envs))


def lives():
    return gymnasium.make_vec("ale_py:ALE/Breakout-v5", 1, episodic_life=True, img_height=20, img_width=20)


@pytest.mark.parametrize("make", [normalised, lives])
def test_agent_gives_each_of_its_episodes_as_the_loop_had_it(make, obench):
    with start_run() as run:
        kept = gymnasium_loop(run.wrap(make()), 70, run.log)
    obench("export", "--where", "env_index = 0", "--format", "parquet", "--observations", "agent", "--out", "out")
    assert len(checked_agent_episodes("out", kept.of(0))) > 1


def test_other_observations_keep_the_agents_reward_and_what_a_replay_filled_in():
    with start_run() as run:
        gymnasium_loop(run.wrap(lives()), 50)
    assert all(verify_episodes(run.episodes))
    names = ["step", "reward", "agent_reward", "by_agent", "executed_actions"]
    rows, _ = flat(run.store.episodes())
    assert rows.select(names).to_pylist() == run.store.sql("from steps order by all").select(names).to_pylist()


def test_two_environments_of_one_run_with_other_spaces_are_refused():
    with start_run() as run:
        for name in ("CartPole-v1", "Acrobot-v1"):
            single_loop(run.wrap(gymnasium.make(name)), 3)
    with pytest.raises(InputError, match="different observation or action spaces"):
        flat(run.episodes)


@pytest.mark.parametrize("shape", [(70, 64, 3), (70, 64)])
def test_an_environments_pictures_are_lists_or_on_request_lossless_pngs(store, shape):
    (episode,) = recorded(Camera(shape, nested=True), store, [0], steps=3, choose=lambda step: 0)
    lists = [seen["image"] for seen in flat([episode])[0]["next_observation"].to_pylist()]
    assert np.array_equal(lists, episode.arrays()["observations"]["image"][1:])
    rows = pq.read_table(export_episodes([episode], "images.parquet", format="parquet", images=True).path)
    pictures = [Image.open(io.BytesIO(seen["image"]["bytes"])) for seen in rows["next_observation"].to_pylist()]
    assert np.array_equal(pictures, episode.arrays()["observations"]["image"][1:])


@pytest.mark.slow
def test_pieces_of_large_observations_are_sized_in_bytes(store):
    episodes = recorded(LargeCamera(), store, [0], steps=128)
    tracemalloc.start()
    path = export_episodes(episodes, "out.parquet", format="parquet").path
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # all of them are 96 MB
    assert pq.read_table(path, columns=["step"])["step"].to_pylist() == list(range(128))


class Unruly(Counting):
    """Its observations have a key that the space lacks, with these values in turn."""

    observation_space = gymnasium.spaces.Dict(count=gymnasium.spaces.Discrete(9))

    def __init__(self, *values):
        self.values = iter(values)

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return {"count": 1, "more": next(self.values)}, 0.0, False, False, {}


def test_a_key_that_the_space_lacks_is_kept_or_the_export_refused(store):
    rows, _ = flat(recorded(Unruly(1, 2, 0.5, 3), store, [0, 1], steps=1))
    assert [seen["more"] for seen in rows["observation"].to_pylist()] == [1, 0.5]
    with pytest.raises(InputError, match="fit no one Parquet type"):
        flat(recorded(Unruly(1, "two"), store, [0], steps=1))
