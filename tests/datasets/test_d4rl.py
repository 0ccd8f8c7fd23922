"""HDF5 files in D4RL's layout, checked against the rows that were written to them."""

import json
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest

from observerbench import InputError, import_dataset, open_store

LIMIT = 12
ENDS = [(9, "terminated"), (12, "truncated"), (10, "terminated"), (12, "truncated"), (3, "abandoned")]


@pytest.fixture(scope="module")
def rows():
    """CartPole's steps as D4RL would save them. Pushing one way falls early, and alternating lasts to the limit."""
    env, steps = gymnasium.make("CartPole-v1", max_episode_steps=LIMIT), []
    for seed, (length, end) in zip((1, 0, 2, 3, 4), ENDS, strict=True):
        observation, _ = env.reset(seed=seed)
        for step in range(length):
            action = 1 if end == "terminated" else step % 2
            following, _, terminated, truncated, _ = env.step(action)
            steps.append((observation, action, float(len(steps)), following, terminated, truncated))
            observation = following
        assert (terminated, truncated) == (end == "terminated", end == "truncated")
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


def saved(columns, name="data.hdf5", without=(), **options):
    with h5py.File(name, "w") as file:
        for key, column in columns.items():
            if key not in without:
                file.create_dataset(key, data=column, **options)
    return name


def ends():
    return [(len(episode), episode.end_reason) for episode in open_store().episodes()]


def transitions():
    """Return the store's steps in the file's layout."""
    episodes = [episode.arrays() for episode in open_store().episodes()]
    return {
        "observations": np.concatenate([each["observations"][:-1] for each in episodes]),
        "next_observations": np.concatenate([each["observations"][1:] for each in episodes]),
        "actions": np.concatenate([each["actions"] for each in episodes]),
        "rewards": np.concatenate([each["rewards"] for each in episodes]),
        "terminals": np.concatenate([each["terminations"] for each in episodes]),
    }


def assert_has_the_transitions(rows):
    for key, column in transitions().items():
        np.testing.assert_array_equal(column, rows[key], key)


def renamed(rows, **names):
    return {names.get(key, key): column for key, column in rows.items()}


def with_dones(rows, without):
    return {key: rows[key] for key in rows.keys() - without} | {"dones": rows["terminals"] | rows["timeouts"]}


VARIANTS = {
    "as D4RL saves it": lambda rows: saved(rows, compression="gzip"),
    "no suffix": lambda rows: saved(rows, "rollouts"),
    "a capital suffix and a user block": lambda rows: with_user_block(rows),
    "all as floats": lambda rows: saved({key: column.astype(np.float32) for key, column in rows.items()}),
    "columns of width one": lambda rows: saved({key: column.reshape(len(column), -1) for key, column in rows.items()}),
    "big-endian": lambda rows: saved({key: one.astype(one.dtype.newbyteorder(">")) for key, one in rows.items()}),
    "capitals": lambda rows: saved({key.title(): column for key, column in rows.items()}),
    "short names": lambda rows: saved(renamed(rows, observations="obs", next_observations="next_obs", actions="acts")),
    "Gymnasium's names": lambda rows: saved(renamed(rows, terminals="terminations", timeouts="truncations")),
    "dones and timeouts": lambda rows: saved(with_dones(rows, {"terminals"})),
    "dones and terminals": lambda rows: saved(with_dones(rows, {"timeouts"})),
}


def with_user_block(rows):
    with h5py.File("DATA.H5", "w", userblock_size=512) as file:
        file.update(rows)
    return "DATA.H5"


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_gives_its_own_transitions(variant, rows, obench):
    obench("import", VARIANTS[variant](rows), "--env", "CartPole-v1", "--policy", "medium")
    assert ends() == ENDS
    assert_has_the_transitions(rows)
    found = obench.rows("select requested_action from steps order by episode_id, step")
    assert [row["requested_action"] for row in found] == rows["actions"].tolist()
    assert obench.rows("select task, policy from runs") == [{"task": "d4rl", "policy": "medium"}]


@pytest.mark.parametrize("limit", [None, LIMIT])
def test_next_observations_show_the_ends_that_are_not_marked(limit, rows):
    done = import_dataset(saved(rows, without=["timeouts"]), max_episode_steps=limit)
    assert_has_the_transitions(rows)
    assert ends() == [(length, end if limit or end == "terminated" else "abandoned") for length, end in ENDS]
    assert f"In {'episode 4' if limit else 'episodes 1, 3, 4'}, the file marks no end" in " ".join(done.notes)


def test_dones_alone_are_terminations_except_at_the_time_limit(rows):
    done = import_dataset(saved(with_dones(rows, {"terminals", "timeouts"})), max_episode_steps=LIMIT)
    assert ends() == ENDS
    assert "dones does not tell a termination from a timeout" in " ".join(done.notes)


def test_ends_are_found_across_reads_and_whatever_the_precision_or_nan(rows, monkeypatch):
    monkeypatch.setattr("observerbench.datasets.d4rl._READ_BYTES", 50)
    doubles = {key: rows[key].astype(float) * [1.1, 1.1, 1.1, np.nan] for key in ("observations", "next_observations")}
    doubles["observations"] = doubles["observations"].astype(np.float32)
    import_dataset(saved(rows | doubles, without=["timeouts"]), max_episode_steps=LIMIT)
    assert ends() == ENDS


def test_a_shuffled_buffer_keeps_every_transition(rows):
    order = np.random.default_rng(0).permutation(len(rows["rewards"]))
    shuffled = {key: column[order] for key, column in rows.items()}
    import_dataset(saved(shuffled))
    assert_has_the_transitions(shuffled)


@pytest.mark.parametrize("marks", ["timeouts", "the flag", "the registry"])
def test_without_next_observations_no_transition_crosses_a_reset_and_no_reward_is_lost(marks, rows, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Short-v0", gymnasium.spec("CartPole-v1").entry_point)
    spec.max_episode_steps = LIMIT
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    options = {"timeouts": {}, "the flag": {"max_episode_steps": LIMIT}, "the registry": {"env_id": spec.id}}[marks]
    without = ["next_observations"] if marks == "timeouts" else ["next_observations", "timeouts"]
    notes = " ".join(import_dataset(saved(rows, without=without), **options).notes)
    known = ~rows["timeouts"]
    known[-1] = False
    expected = {key: column[known] for key, column in rows.items()}
    expected["next_observations"][expected["terminals"]] = expected["observations"][expected["terminals"]]
    assert_has_the_transitions(expected)
    labels = [episode.labels for episode in open_store().episodes()]
    assert [each.get("last_observation") for each in labels] == ["repeated", None, "repeated", None, None]
    assert [each["left_out_reward"] for each in labels if "left_out_reward" in each] == rows["rewards"][~known].tolist()
    assert "In episodes 0, 2, the file has no observation" in notes
    assert "In episodes 1, 3, 4, the last step is left out" in notes


def test_a_file_that_cannot_show_its_time_limit_asks_for_it(rows, obench):
    path = saved(rows, without=["next_observations", "timeouts"])
    assert "--max-episode-steps" in obench("import", path, status=2).err
    obench("import", path, "--max-episode-steps", 0)
    assert ends() == [(9, "terminated"), (22, "terminated"), (14, "abandoned")]


@pytest.mark.parametrize("without", [[], ["next_observations"]])
def test_a_run_of_terminal_rows_keeps_every_reward(without):
    states, at_goal = np.arange(9.0)[:, None], np.arange(8) >= 4
    columns = {"observations": states[:-1], "next_observations": states[1:], "actions": np.zeros((8, 2))}
    columns |= {"rewards": at_goal * 1.0, "terminals": at_goal, "timeouts": np.arange(8) == 7}
    import_dataset(saved(columns, without=without))
    assert [(len(each), each.total_reward) for each in open_store().episodes()] == [(5, 1), (1, 1), (1, 1), (1, 1)]
    np.testing.assert_array_equal(transitions()["observations"], states[:-1])


def test_groups_infos_and_metadata_are_kept_or_named(rows, obench):
    count = len(rows["rewards"])
    columns = {key: column for key, column in rows.items() if "observations" not in key}
    for key in ("observations", "next_observations"):
        columns |= {f"{key}/cart": rows[key][:, :2], f"{key}/pole/angle": rows[key][:, 2]}
    columns |= {"infos/qpos": rows["observations"], "infos/goal": np.ones(count), "goal": np.zeros(count)}
    columns |= {"task": np.array(["é".encode()] * count), "metadata/algorithm": "SAC", "metadata/weights": np.ones(99)}
    with h5py.File(saved(columns), "a") as file:
        file.attrs["iteration"] = 7
    assert "nor a setting: metadata/weights." in obench("import", "data.hdf5").err
    assert ends() == ENDS
    second = open_store().episodes()[1]
    np.testing.assert_array_equal(second.arrays()["observations"]["pole"]["angle"][:-1], rows["observations"][9:21, 2])
    extras = second.extras()
    np.testing.assert_array_equal(extras.pop("qpos"), rows["observations"][9:21])
    assert {name: column[0] for name, column in extras.items()} == {"goal": 0, "infos/goal": 1, "task": "é"}
    assert json.loads(open_store().sql("from runs")["config"][0].as_py()) == {
        "iteration": 7,
        "metadata/algorithm": "SAC",
    }


def test_importing_again_adds_nothing_and_the_export_has_the_environments_spec(rows, obench):
    first, again = (import_dataset(saved(rows), env_id="CartPole-v1") for _ in range(2))
    assert (again.added, again.unchanged) == ([], first.added)
    obench("export", "--format", "minari", "--dataset-id", "pole-v0")
    assert minari.load_dataset("pole-v0").recover_environment().spec.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: {f"demo_0/{key}": one for key, one in rows.items()}, r"keys are \['demo_0'\].*import_arrays"),
        (lambda rows: rows | {"actions": rows["actions"][1:]}, "observations has 46, .*actions has 45"),
        (lambda rows: rows | {"terminals": rows["terminals"] * 0.5}, "must be 0 or 1, and is 0.5 in row 8"),
        (lambda rows: rows | {"timeouts": np.zeros((46, 2))}, "timeouts needs one truth value a row"),
        (lambda rows: rows | {"next_observations": np.zeros((46, 3))}, "other keys or shapes"),
        (lambda rows: renamed(rows, rewards="rewards/shaped"), "rewards is a group"),
        (lambda rows: rows | {"rewards": np.zeros((46, 2))}, "rewards must have one real number a step"),
        (lambda rows: {key: column[:0] for key, column in rows.items()}, "has 0 rows"),
    ],
)
def test_a_file_of_another_layout_is_refused_with_the_cause(change, message, rows, store):
    with pytest.raises(InputError, match=message):
        import_dataset(saved(change(rows)))
    assert not list(store.glob("runs/[!.]*"))


def test_a_cut_file_and_a_link_to_another_file_add_nothing(rows, obench, store):
    Path("cut.hdf5").write_bytes(Path(saved(rows)).read_bytes()[:3000])
    with h5py.File(saved(rows, "linked.hdf5"), "a") as file:
        file["copy"] = h5py.ExternalLink("data.hdf5", "rewards")
    assert "cannot be read" in obench("import", "cut.hdf5", status=1).err
    assert "is a link" in obench("import", "linked.hdf5", status=1).err
    assert not store.exists()


def test_an_option_that_would_have_no_effect_is_refused(rows, obench):
    assert "marks its own timeouts" in obench("import", saved(rows), "--max-episode-steps", 5, status=2).err
    obench("import", "data.hdf5")
    obench("export", "--out", "all.zip")
    assert "are for a local HDF5 file" in obench("import", "all.zip", "--policy", "mine", status=2).err
