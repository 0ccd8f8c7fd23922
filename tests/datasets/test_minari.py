import json
from pathlib import Path

import cv2
import gymnasium
import h5py
import minari
import numpy as np
import pytest

from observerbench import export_episodes, import_dataset, open_store, record
from observerbench.datasets.foreign.equality import alike
from observerbench.datasets.minari.jpeg import Jpeg
from tests.datasets.helpers import all_rows, contents, play, recorded, stock
from tests.support.policies import Spy

pytestmark = pytest.mark.filterwarnings("ignore:.*is set to None")


def collect(env, seeds, steps, actions=6, **options):
    """A dataset from Minari's own collector, and the true observations."""
    collector = minari.DataCollector(env, **options)
    seen = play(collector, seeds, steps, lambda step: step // 3 % actions)
    collector.create_dataset("tests/made-v0", algorithm_name="cycle")
    collector.close()
    return seen


def edit_metadata(root, edit):
    path = root / "tests/made-v0/data/metadata.json"
    metadata = json.loads(path.read_text())
    metadata["env_spec"] = json.loads(metadata["env_spec"])
    edit(metadata)
    path.write_text(json.dumps(metadata | {"env_spec": json.dumps(metadata["env_spec"])}))


def main_file(root):
    return h5py.File(root / "tests/made-v0/data/main_data.hdf5", "a")


def assert_recovered_environment_gives(dataset):
    env = dataset.recover_environment()
    for episode, metadata in zip(dataset, dataset.storage.get_episode_metadata(range(len(dataset))), strict=True):
        first, _ = env.reset(seed=metadata["seed"])
        observations, rewards, *_ = zip(*map(env.step, episode.actions), strict=True)
        assert np.array_equal([first, *observations], episode.observations)
        assert np.array_equal(rewards, episode.rewards)


def test_minari_loads_our_export_and_its_recovered_environment_gives_our_frames(pong, obench):
    obench("export", "--where", "seed < 7", "--format", "minari", "--dataset-id", "pong/random-v0")
    dataset = minari.load_dataset("pong/random-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (2, 160)
    assert list(minari.list_local_datasets()) == ["pong/random-v0"]
    assert minari.namespace.list_local_namespaces() == ["pong"]
    for name, array in pong.episodes()[1].arrays().items():
        assert np.array_equal(getattr(dataset[1], name), array), name
    assert_recovered_environment_gives(dataset)
    import_dataset("pong/random-v0", store="new")
    query = "select seed, steps.* exclude (episode_id) from steps join episodes using (episode_id) where seed < 7"
    assert open_store("new").sql(f"{query} order by seed, step").equals(pong.sql(f"{query} order by seed, step"))


def test_the_env_spec_carries_the_games_settings(store):
    run = record("atari", game="breakout", policy="random", hold=7, sticky=0.5, mode=4, difficulty=1, max_steps=60)
    export_episodes(run.episodes, format="minari", dataset_id="breakout-v0", observations="ram")
    assert_recovered_environment_gives(minari.load_dataset("breakout-v0"))


@pytest.mark.parametrize(
    ("settings", "kind", "reason"),
    [
        ({"seed": 5}, "ram", "begins with reset no-ops"),
        ({"noop_max": 0, "policy": Spy(holds=[2, 4])}, "ram", "holds of varying length"),
        ({"noop_max": 0}, "gray84", "returns gray84"),
        ({"noop_max": 0}, "objects", "returns objects"),
    ],
)
def test_there_is_no_env_spec_where_no_environment_gives_the_episode(settings, kind, reason):
    (episode,) = record("atari_pong", max_steps=10, **settings).episodes
    (note,) = export_episodes([episode], format="minari", dataset_id="pong-v0", observations=kind).notes
    dataset = minari.load_dataset("pong-v0")
    assert reason in note
    assert dataset.env_spec is None
    assert np.array_equal(dataset[0].observations, episode.arrays(kind)["observations"])
    assert dataset[0].observations[10] in dataset.observation_space
    assert dataset[0].infos["hold_frames"][1:].sum() == open_store().sql("from episodes")["raw_frames"][0].as_py()


def test_another_environment_gets_an_env_spec_only_if_its_episodes_replay(store):
    counted = recorded(gymnasium.make("tests/Counting-v0"), store, [0, 1])
    export_episodes(counted, format="minari", dataset_id="count-v0")
    assert_recovered_environment_gives(dataset := minari.load_dataset("count-v0"))
    assert dataset[1].infos["count"].tolist() == [0, 1]
    changed = gymnasium.make("CartPole-v1")
    changed.unwrapped.gravity = 1.0
    episodes = recorded(changed, store, [0], choose=lambda step: 0)
    assert "does not replay" in export_episodes(episodes, format="minari", dataset_id="cart-v0").notes[0]
    assert minari.load_dataset("cart-v0").env_spec is None


@pytest.mark.slow
@pytest.mark.parametrize("form", ["hdf5", "parquet", pytest.param("arrow", marks=pytest.mark.sweep)])
def test_a_jpeg_pong_dataset_from_minaris_collector_comes_back_lossless_and_verifies(obench, minari_root, store, form):
    seen = collect(stock(), [2**64 - 3, None], 70, data_format=form)
    assert not np.array_equal(minari.load_dataset("tests/made-v0")[0].observations, seen[0])
    obench("import", minari_root / "tests/made-v0")
    episodes = open_store().episodes()
    assert episodes[0].seed == 2**64 - 3
    for episode, frames in zip(episodes, seen, strict=True):
        assert episode.verify().ok
        assert np.array_equal(episode.arrays()["observations"], frames)
    (row,) = obench.rows("select sum(sticky_frames) sticky, count(ram) ram, count(observation) seen from steps")
    assert row["sticky"] > 0
    assert row["ram"] == row["seen"] == 140
    before = contents(store / "runs")
    assert len(import_dataset("tests/made-v0").unchanged) == 2
    assert contents(store / "runs") == before


def test_an_atari_episode_that_does_not_reproduce_is_named_and_left_out(obench, minari_root):
    collect(stock(repeat_action_probability=0.0), range(5), 25)
    with main_file(minari_root) as file:
        del file["episode_0"].attrs["seed"]  # without stickiness it needs none
        file["episode_1/rewards"][20] = 1
        file["episode_2/terminations"][24] = True
        file["episode_3/observations"][22] = file["episode_3/observations"][21]
        file["episode_4/actions"][3] = 99
    done = obench("import", "tests/made-v0", status=1)
    for number, fault in enumerate(
        ["20, the source has reward", "24, the source has terminated", "21, re-exec", "3,"], 1
    ):
        assert f"Minari episode {number} does not reproduce: at step {fault}" in done.err
    (kept,) = open_store().episodes()
    assert (kept.episode_id[-4:], kept.seed, kept.verify().ok) == ("0000", None, True)


@pytest.mark.parametrize("quality", [50, 95])
def test_a_jpeg_from_another_library_matches_its_frame_and_not_one_with_the_ball_moved(plain_run, quality):
    frame = plain_run.episodes[0].frame(25)
    _, x, y, width, height = plain_run.episodes[0].arrays("objects")["observations"][25, 2, :5].astype(int)
    moved = frame.copy()
    moved[y : y + height, x - 2 : x + width + 2] = np.roll(frame[y : y + height, x - 2 : x + width + 2], 1, axis=1)
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    stored = Jpeg(cv2.imencode(".jpg", frame[..., ::-1], options)[1].tobytes(), frame.shape)
    assert alike(stored, frame)
    assert not alike(stored, moved)


@pytest.mark.parametrize("arguments", [{"obs_type": "grayscale", "max_episode_steps": 8}, {"obs_type": "ram"}])
def test_other_stock_atari_observations_are_checked_too(arguments):
    collect(stock("ALE/Breakout-v5", **arguments), [1], 10, actions=4, jpeg_encoding=False, record_infos=False)
    assert len(import_dataset("tests/made-v0").added) == 1
    (episode,) = open_store().episodes()
    assert episode.verify().ok
    assert (len(episode), episode.end_reason) in [(8, "truncated"), (10, "abandoned")]


@pytest.mark.parametrize(
    ("name", "form"), [("FrozenLake-v1", "hdf5"), ("Blackjack-v1", "arrow"), ("CartPole-v1", "parquet")]
)
def test_other_environments_are_re_executed_and_verify(name, form):
    collect(gymnasium.make(name), [0, 1], 30, actions=2, data_format=form)
    import_dataset("tests/made-v0")
    assert [episode.verify().ok for episode in open_store().episodes()] == [True, True]


def test_another_environments_episode_that_does_not_reproduce_is_kept_as_stored_and_never_verifies(minari_root):
    collect(gymnasium.make("CartPole-v1"), [0, 1], 5, actions=2)
    with main_file(minari_root) as file:
        file["episode_1/observations"][3, 0] = 0.5
    with pytest.warns(UserWarning, match="episode 1 does not reproduce: at step 2"):
        assert list(import_dataset("tests/made-v0").not_reproduced) == [1]
    episodes = open_store().episodes()
    assert [episode.verify().outcome for episode in episodes] == ["match", "diverged"]
    assert episodes[1].arrays()["observations"][3, 0] == 0.5


def test_two_stores_that_imported_one_dataset_can_still_exchange_archives():
    collect(gymnasium.make("CartPole-v1"), [0], 5, actions=2)
    for name in ("one", "other"):
        import_dataset("tests/made-v0", store=name)
    before = all_rows("other")
    assert len(import_dataset(export_episodes(open_store("one").episodes(), "out").path, store="other").unchanged) == 1
    assert all_rows("other") == before


@pytest.mark.parametrize(
    "naming",
    [
        {"entry_point": "planted:Env"},
        {"id": "planted:Env-v0"},
        {"additional_wrappers": [{"name": "Env", "entry_point": "planted:Env", "kwargs": {}}]},
    ],
)
def test_code_that_a_dataset_names_is_never_run(obench, minari_root, monkeypatch, tmp_path, naming):
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    collect(gymnasium.make("CartPole-v1"), [0], 5, actions=2)
    edit_metadata(minari_root, lambda metadata: metadata["env_spec"].update(naming))
    assert "not verified" in obench("import", "tests/made-v0").err
    obench("replay", "--verify", status=3)
    edit_metadata(minari_root, lambda metadata: metadata.pop("observation_space"))
    assert "never runs code" in obench("import", "tests/made-v0", status=2).err
    assert not Path("ran").exists()


def point_elsewhere(root):
    with h5py.File("private.hdf5", "w") as other:
        other["secret"] = np.arange(5.0)
    with main_file(root) as file:
        del file["episode_1/rewards"]
        file["episode_1/rewards"] = h5py.ExternalLink(str(Path("private.hdf5").absolute()), "secret")


def shorten(root):
    with main_file(root) as file:
        file["episode_1/observations"].resize(3, axis=0)


def inflate(root):
    with main_file(root) as file:
        del file["episode_1/observations"]
        file.create_dataset("episode_1/observations", (6, 2**40), "f4", chunks=(1, 1024))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (point_elsewhere, "is a link"),
        (shorten, "unequal lengths"),
        (inflate, "over the limit"),
        (lambda root: edit_metadata(root, lambda metadata: metadata.update(total_episodes=3)), "episode_2 is missing"),
        (lambda root: (root / "tests/made-v0/data/main_data.hdf5").write_bytes(b"junk"), "cannot be read"),
        (lambda root: (root / "tests/made-v0/data/metadata.json").write_text("{"), "cannot be read"),
    ],
)
def test_a_malformed_dataset_is_refused_whole(obench, minari_root, store, harm, message):
    collect(gymnasium.make("tests/Counting-v0", lengths=[5, 5]), [0, 1], 5)
    harm(minari_root)
    assert message in obench("import", "tests/made-v0", status=1).err
    assert not list(store.glob("runs/[!.]*"))


def test_actions_saved_as_floats_are_cast_to_the_declared_space_or_refused(minari_root, obench):
    collect(gymnasium.make("CartPole-v1"), [0], 6, actions=2)
    with main_file(minari_root) as file:
        actions = file["episode_0"].pop("actions")[()]
        file["episode_0/actions"] = actions.astype(np.float32)
    obench("import", "tests/made-v0")
    assert open_store().episodes()[0].verify().ok
    assert open_store().sql("select requested_action from steps order by step")[0].to_pylist() == actions.tolist()
    with main_file(minari_root) as file:
        file["episode_0/actions"][4] = 0.5
    assert "episode 0, actions has 0.5 at step 4" in obench("import", "tests/made-v0", status=2).err
    assert len(open_store().episodes()) == 1


def test_an_atari_datasets_own_infos_are_kept_as_extras(minari_root):
    collect(gymnasium.make("ale_py:ALE/Pong-v5", obs_type="ram"), [0], 5)
    with main_file(minari_root) as file:
        infos = file["episode_0"].require_group("infos")
        infos["lives"], infos["agent/value"], infos["prompt"] = np.zeros(6), np.arange(6.0), "win"
    notes = " ".join(import_dataset("tests/made-v0").notes)
    (episode,) = open_store().episodes()
    assert {name: column.tolist() for name, column in episode.extras().items()} == {"info/agent/value": [1, 2, 3, 4, 5]}
    assert "info['agent'] is kept" in notes and "no place for info['prompt']." in notes
    assert episode.verify().ok and episode.game == "pong"
