"""What crosses the Minari border unchanged, and what the result names instead."""

from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces, wrappers

from observerbench import (
    InputError,
    export_episodes,
    import_arrays,
    import_dataset,
    label_episodes,
    open_store,
    start_run,
)
from observerbench.inspection.episode import log_of
from observerbench.replay.episodes.values import stored_infos
from tests.datasets.helpers import Structured, play, recorded, stock
from tests.datasets.test_minari import collect, edit_metadata, main_file
from tests.support.loops import gymnasium_loop, single_loop
from tests.training.helpers import record_loop

pytestmark = pytest.mark.filterwarnings("ignore:.*is set to None")


class Corridor(gymnasium.Env):
    """It starts where its options say."""

    observation_space, action_space = spaces.Discrete(99), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = (options or {}).get("start", {"cell": 0})
        self.cell = start["cell"] + {(): 0, (1, 2): 10}[start.get("door", ())]
        return self.cell, {"grid": np.full((2, 3), self.cell)}

    def step(self, action):
        self.cell += 1
        return self.cell, 1.0, False, False, {"grid": np.full((2, 3), self.cell)}


gymnasium.register("tests/Corridor-v0", "tests.datasets.test_minari_border:Corridor", max_episode_steps=3)


def exported(episodes, **arguments):
    done = export_episodes(episodes, format="minari", dataset_id="tests/ours-v0", **arguments)
    return minari.load_dataset("tests/ours-v0"), " ".join(done.notes)


def imported(name="tests/made-v0", **arguments):
    """Episodes that reproduced at the import, and verify afterwards."""
    done = import_dataset(name, store="imported", **arguments)
    episodes = open_store("imported").episodes()
    assert not done.not_reproduced
    assert {episode.verify(**arguments).outcome for episode in episodes} == {"match"}
    return episodes


def infos_of(episode):
    return list(stored_infos(log_of(episode)))


def test_a_dataset_made_under_normalize_observation_is_imported():
    seen = collect(wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")), [0, 1, 2], 8, actions=2)
    for episode, observations in zip(imported(), seen, strict=True):
        assert np.array_equal(episode.arrays()["observations"], observations)


@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_nested_options_and_shaped_infos_survive_both_ways(form):
    collector = minari.DataCollector(gymnasium.make("tests/Corridor-v0"), record_infos=True, data_format=form)
    collector.reset(seed=0, options={"start": {"cell": 2}})
    for _ in range(3):
        collector.step(0)
    collector.create_dataset("tests/made-v0")
    (episode,) = imported()
    assert episode.arrays()["observations"].tolist() == [2, 3, 4, 5]
    dataset, notes = exported([episode])
    assert next(dataset.storage.get_episode_metadata([0]))["options"] == {"start": {"cell": 2}}
    assert (dataset[0].infos["grid"].shape, notes) == ((4, 2, 3), "")


def test_options_come_back_with_their_python_types(store):
    with start_run() as run:
        env = run.wrap(gymnasium.make("tests/Corridor-v0"))
        env.reset(seed=0, options={"start": {"cell": 2, "door": (1, 2)}, "hint": None})
        env.step(0)
    assert "options['hint'] is left out" in exported(run.episodes)[1]
    assert imported("tests/ours-v0")[0].arrays()["observations"].tolist() == [12, 13]


def test_taxis_action_mask_is_kept(store):
    name = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    (episode,) = recorded(gymnasium.make(name), store, [0], steps=5, choose=lambda step: step)
    dataset, notes = exported([episode])
    assert np.array_equal(dataset[0].infos["action_mask"], [info["action_mask"] for info in infos_of(episode)])
    assert (dataset[0].infos["action_mask"].dtype, notes) == (np.int8, "")


def test_an_info_with_gaps_is_kept_with_a_mask_and_named(store):
    env = wrappers.RecordEpisodeStatistics(gymnasium.make("tests/Counting-v0"))
    (episode,) = recorded(env, store, [1])
    dataset, notes = exported([episode])
    infos = dataset[0].infos
    assert np.array_equal(infos["episode"]["r"], [np.nan, 0.0], equal_nan=True)
    assert infos["obench_present"]["episode"]["r"].tolist() == [False, True]
    assert infos["obench_present"]["only_at_reset"].tolist() == [True, False]
    assert "did not give info['only_at_reset'], info['episode']['r']" in notes
    assert infos_of(imported("tests/ours-v0")[0]) == infos_of(episode)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: stock("Breakout-v4", obs_type="ram"),
        lambda: wrappers.ResizeObservation(stock(), (40, 40)),
        lambda: wrappers.AtariPreprocessing(stock(frameskip=1), noop_max=3, screen_size=(84, 84)),
    ],
    ids=["Breakout-v4", "ResizeObservation", "AtariPreprocessing"],
)
def test_a_spec_that_json_breaks_is_not_written_and_its_episodes_still_verify(make, store):
    dataset, notes = exported(recorded(make(), store, [0], steps=3, choose=lambda step: 1))
    assert dataset.env_spec is None
    assert "cannot make it from JSON" in notes
    imported("tests/ours-v0")


def test_minaris_own_spec_with_a_list_for_a_tuple_is_replayed():
    collect(stock("Breakout-v4", obs_type="ram"), [0], 5, actions=4)
    imported()


@pytest.mark.parametrize("name", ["CartPole-v1", "ALE/Breakout-v5"])
def test_a_loop_that_seeds_once_gets_a_spec_and_replays_in_order(name, store):
    kind = {"observations": "ram"} if "/" in name else {}
    episodes = recorded(stock(name), store, [3, None, None], steps=6, choose=lambda step: step % 2)
    dataset, notes = exported(episodes, **kind)
    env = dataset.recover_environment()
    for episode, seen in zip(dataset, play(env, [3, None, None], 6, lambda step: step % 2), strict=True):
        assert np.array_equal(episode.observations, seen)
    assert notes == ""
    assert len(imported("tests/ours-v0")) == 3


def test_a_vector_wrapper_that_only_repacks_infos_does_not_cost_a_dataset_its_spec():
    with start_run() as run:
        envs = run.wrap(wrappers.vector.DictInfoToList(gymnasium.make_vec("CartPole-v1", 2, "sync")))
        envs.reset(seed=0)
        for _ in range(12):
            envs.step(np.zeros(2, int))
    assert exported(run.episodes, observations="agent")[0].env_spec.id == "CartPole-v1"


def test_the_copies_of_a_vector_environment_get_a_spec_and_replay_in_the_datasets_order():
    envs = wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 2, "sync", max_episode_steps=4))
    episodes, _ = record_loop(envs, gymnasium_loop, 12)
    assert exported(episodes)[0].recover_environment().spec.max_episode_steps == 4
    assert [episode.seed for episode in imported("tests/ours-v0")] == [0, None, None, 1, None, None]


def test_an_environment_that_can_be_rebuilt_keeps_its_spec_when_an_episode_does_not_replay(store):
    with start_run() as run:
        play(env := run.wrap(gymnasium.make("CartPole-v1")), [0], 3, lambda step: 0)
        env.unwrapped.gravity = 1.0
        play(env, [1], 3, lambda step: 0)
    dataset, notes = exported(run.episodes)
    assert dataset.env_spec.id == "CartPole-v1"
    assert f"Episode {run.episodes[1].episode_id} does not replay" in notes


@pytest.mark.parametrize(("kind", "reward"), [(None, 1.0), ("agent", 0.5)])
def test_the_spec_gives_the_rewards_that_the_dataset_has(kind, reward):
    with start_run() as run:
        play(run.wrap(wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5)), [0], 3, lambda step: 0)
    dataset, notes = exported(run.episodes, observations=kind)
    assert dataset[0].rewards.tolist() == [reward] * 3
    assert ("--observations agent" in notes) == (kind is None)
    imported("tests/ours-v0")


def test_what_an_atari_agent_got_is_exported_with_the_spec_of_its_wrappers():
    env = wrappers.AtariPreprocessing(stock("ALE/Breakout-v5", frameskip=1), terminal_on_life_loss=True)
    episodes, kept = record_loop(wrappers.FrameStackObservation(env, 4), single_loop, 70)
    dataset, _ = exported(episodes, observations="agent")
    assert dataset.recover_environment().observation_space == dataset.observation_space
    for episode, live in zip(dataset, kept, strict=True):
        assert np.array_equal(episode.observations, live["observations"])
        assert (episode.actions.tolist(), episode.rewards.tolist()) == (live["actions"], live["rewards"])


def test_a_time_limit_over_skipped_frames_keeps_its_place_in_the_spec():
    env = wrappers.TimeLimit(wrappers.AtariPreprocessing(stock("ALE/Breakout-v5", frameskip=1), noop_max=0), 6)
    episodes, _ = record_loop(env, single_loop, 6)
    dataset, _ = exported(episodes, observations="agent")
    recovered = dataset.recover_environment()
    recovered.reset(seed=0)
    assert [recovered.step(action)[3] for action in dataset[0].actions] == [False] * 5 + [True]
    assert len(imported("tests/ours-v0")[0]) == 6


class Orders(gymnasium.Space):
    def contains(self, value):
        return True


class Errand(gymnasium.Env):
    """As in MiniGrid, its mission has a space of its own."""

    observation_space, action_space = spaces.Dict(cell=spaces.Discrete(9), mission=Orders()), spaces.Discrete(2)

    def __init__(self, missions=("go", "fetch the clé")):
        self.missions = missions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"cell": 0, "mission": self.missions[0]}, {}

    def step(self, action):
        return {"cell": 1, "mission": self.missions[1]}, 1.0, True, False, {}


gymnasium.register("tests/Errand-v0", "tests.datasets.test_minari_border:Errand", disable_env_checker=True)


def test_a_space_of_the_environments_own_is_exported_if_its_values_are_text():
    episodes, _ = record_loop(gymnasium.make("tests/Errand-v0"), single_loop, 1)
    dataset, notes = exported(episodes)
    assert dataset[0].observations["mission"] == ["go", "fetch the clé"]
    assert "fetch the clé" in dataset.observation_space["mission"]
    assert "Orders" in notes and dataset.env_spec.id == "tests/Errand-v0"
    imported("tests/ours-v0")
    rows = pq.read_table(export_episodes(episodes, "flat.parquet", format="parquet").path)
    assert rows["next_observation"][0].as_py() == {"cell": 1, "mission": "fetch the clé"}
    with pytest.raises(InputError, match="cannot hold the space Orders"):
        exported(record_loop(Errand(["go", 3]), single_loop, 1)[0], overwrite=True)


def test_extras_labels_and_config_travel():
    with start_run(policy="ppo", config={"lr": 0.1, "layers": [4, 4]}, labels={"eval/sweep": "lr"}) as run:
        env = run.wrap(gymnasium.make("CartPole-v1"))
        env.reset(seed=0)
        for step in range(3):
            run.log(**{"loss/value": np.float32(step), "thought": f"go {step}", "usage": {"tokens": step}})
            if step == 1:
                run.log(logits=np.eye(2))
            env.step(0)
    label_episodes(run.episodes, good=True, rank=2)
    dataset, notes = exported(run.episodes)
    assert (dataset.storage.metadata["config"], notes) == ({"lr": 0.1, "layers": [4, 4]}, "")
    assert dataset[0].infos["obench_extras"]["thought"].tolist() == [b"", b"go 0", b"go 1", b"go 2"]
    (back,) = imported("tests/ours-v0")
    assert (back.policy, back.labels) == ("ppo", {"eval/sweep": "lr", "good": True, "rank": 2})
    for query in ("select step, name, number, numbers, text from extras order by all", "select config from runs"):
        assert open_store("imported").sql(query).equals(run.store.sql(query))


def test_a_datasets_own_metadata_is_kept(minari_root):
    collect(gymnasium.make("CartPole-v1"), [0], 3, actions=2)
    edit_metadata(minari_root, lambda metadata: metadata.update(author=["Lab"], ref_max_score=500.0))
    minari.load_dataset("tests/made-v0").storage.update_episode_metadata([{"goal": "left", "path": [1, 2]}])
    assert "metadata['path'] is left out" in import_dataset("tests/made-v0").notes[0]
    (episode,) = open_store().episodes()
    assert episode.labels == {"goal": "left"}
    metadata = exported([episode])[0].storage.metadata
    assert (metadata["author"], metadata["ref_max_score"]) == ({"Lab"}, 500.0)


@pytest.mark.parametrize(("seed", "named"), [("None", False), (-1, True)])
def test_a_seed_that_is_none_is_no_seed(minari_root, seed, named):
    collect(gymnasium.make("CartPole-v1"), [0], 3, actions=2)
    with main_file(minari_root) as file:
        file["episode_0"].attrs["seed"] = seed
    assert ("the seed" in " ".join(import_dataset("tests/made-v0").notes)) == named
    (episode,) = open_store().episodes()
    assert (episode.seed, len(episode), episode.verify().outcome) == (None, 3, "cannot_verify")


def test_gray_air_raid_is_imported():
    collect(stock("ALE/AirRaid-v5", obs_type="grayscale"), [0], 12, jpeg_encoding=False)
    assert len(imported()[0]) == 12


@pytest.mark.parametrize(
    ("space", "stamp"),
    [
        (spaces.Discrete(2), "0.5.0"),
        (spaces.Tuple([spaces.MultiBinary(2)]), "0.5.2"),
        (spaces.Box(0, 255, (32, 32), np.uint8), "0.5.4"),
    ],
)
def test_the_version_stamp_is_the_oldest_that_is_true(space, stamp, store):
    env = wrappers.TransformObservation(gymnasium.make("tests/Corridor-v0"), lambda _: space.sample(), space)
    assert exported(recorded(env, store, [0]))[0].minari_version == stamp


def test_an_observation_is_widened_with_its_environment_and_a_key_outside_the_space_is_named(store, monkeypatch):
    monkeypatch.setattr("observerbench.datasets.minari.columns._PIECE_ROWS", 64)
    env = wrappers.TransformObservation(Structured(), lambda seen: seen | {"stray": 1}, Structured.observation_space)
    (episode,) = recorded(env, store, [0], choose=lambda step: (1, np.zeros(2, np.float32)))
    dataset, notes = exported([episode])
    np.testing.assert_array_equal(
        dataset[0].observations["grid"], episode.arrays()["observations"]["grid"], strict=True
    )
    assert "observations['stray'] is left out" in notes


def test_a_file_of_a_dataset_or_an_old_layout_is_told_for_what_it_is(obench, minari_root):
    collect(gymnasium.make("CartPole-v1"), [0], 3, actions=2)
    data = minari_root / "tests/made-v0/data"
    assert f"obench import {data}" in obench("import", data / "main_data.hdf5", status=2).err
    (data / "metadata.json").unlink()
    assert "before 0.5" in obench("import", data.parent, status=2).err
    h5py.File("hopper.hdf5", "w").close()
    pq.write_table(pa.table({"reward": [1.0]}), "flat.parquet")
    for name in ("hopper.hdf5", "flat.parquet"):
        assert "import_arrays" in obench("import", name, status=2).err


def test_the_users_function_stands_in_for_an_environment_that_is_not_registered(obench, minari_root):
    Path("lakes.py").write_text("import gymnasium\ndef make(): return gymnasium.make('FrozenLake-v1')")
    collect(gymnasium.make("FrozenLake-v1"), [0, 1], 5, actions=4)
    edit_metadata(minari_root, lambda metadata: metadata["env_spec"].update(id="Lost-v0"))
    assert "not verified" in obench("import", "tests/made-v0").err
    obench("replay", "--verify", status=3)
    obench("replay", "--verify", "--make-env", "lakes:make")  # although the copy has NumPy's integers, and no infos
    assert "not verified" not in obench("import", "tests/made-v0", "--make-env", "lakes:make", "--store", "own").err
    assert infos_of(open_store("own").episodes()[0])[0] == {"prob": 1}
    obench("export", "--format", "minari", "--dataset-id", "lake-v0", "--make-env", "lakes:make", "--store", "own")
    assert minari.load_dataset("lake-v0").env_spec.id == "FrozenLake-v1"


@pytest.mark.parametrize(
    ("observations", "message"),
    [({1: np.zeros(2)}, "the key 1"), (["a", "b\0"], "zero byte"), (np.zeros(2, np.longdouble), "long doubles")],
)
def test_observations_that_minari_cannot_hold_are_refused(observations, message, minari_root):
    import_arrays(
        [{"observations": observations, "actions": [0], "rewards": [0], "terminations": [1], "truncations": [0]}]
    )
    with pytest.raises(InputError, match=message):
        exported(open_store().episodes())
    assert not list(minari_root.rglob("*.hdf5"))
