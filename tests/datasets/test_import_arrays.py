from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces

from observerbench import InputError, export_episodes, import_arrays, open_store
from observerbench.inspection.episode import log_of
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.episodes.values import stored_infos
from tests.datasets.helpers import Structured, recorded


def episode(**changes):
    given = {"observations": np.zeros((4, 2), np.float32), "actions": [0, 1, 2], "rewards": [0.0, 0.5, 1.0]}
    given |= {"terminations": [0, 0, 1], "truncations": [False] * 3}
    return {key: value for key, value in (given | changes).items() if value is not None}


def arrays_of(name, seeds):
    episodes = recorded(gymnasium.make(name), "source", seeds, steps=8, choose=lambda step: step % 2)
    return [one.arrays() | {"seed": one.seed} for one in episodes]


def outcomes(**arguments):
    return [one.verify(**arguments).outcome for one in open_store().episodes()]


@pytest.mark.parametrize("source", ["structured", "pong"])
def test_it_is_the_inverse_of_arrays(source, plain_run):
    if source == "pong":
        given = [one.arrays("ram") for one in plain_run.episodes]
    else:
        episodes = recorded(Structured(), "source", [0], choose=lambda step: (step % 2, np.zeros(2, np.float32)))
        given = [one.arrays() for one in episodes]
    done = import_arrays(iter(given), policy="expert")
    found = open_store().episodes()
    assert done.added == [one.episode_id for one in found]
    for one, arrays in zip(found, given, strict=True):
        np.testing.assert_equal(one.arrays(), arrays)
        assert repr(one.arrays()) == repr(arrays)  # which shows the dtypes
        assert (one.policy, one.verify().outcome) == ("expert", "cannot_verify")
    assert export_episodes(found, format="minari", dataset_id="out-v0").steps == sum(map(len, found))


def test_a_list_of_dictionaries_is_a_dict_space():
    seen = [{"goal": np.float32([step, 1]), "body": {"word": "ab"[step % 2]}} for step in range(4)]
    import_arrays([episode(observations=seen)])
    found = open_store().episodes()[0].arrays()["observations"]
    assert (found["goal"][:, 0].tolist(), found["body"]["word"].tolist()) == ([0, 1, 2, 3], list("abab"))
    with pytest.raises(InputError, match=r"observations has the keys \['goal'\] at step 3"):
        import_arrays([episode(observations=[*seen[:3], {"goal": 1}])])


def test_infos_extras_labels_and_config_are_kept(obench):
    infos = {"lives": np.array([3, 3, 2, 2]), "body": {"speed": [0.1, 0.2, 0.3]}}
    given = episode(infos=infos, extras={"value": np.arange(3.0), "said": ["a", None, "c"]}, labels={"n": 1}, seed=7)
    import_arrays([given, episode(infos=[{"x": 1}, {}, {"y": 2}])], config={"lr": 3}, labels={"from": "paper"})
    first, second = open_store().episodes()
    assert list(stored_infos(log_of(first)))[:2] == [{"lives": 3}, {"lives": 3, "body": {"speed": 0.1}}]
    assert list(stored_infos(log_of(second))) == [{}, {"x": 1}, {}, {"y": 2}]
    assert {name: column.tolist() for name, column in first.extras().items()} == {
        "value": [0, 1, 2],
        "said": ["a", None, "c"],
    }
    assert (first.labels, first.seed, first.split) == ({"from": "paper", "n": 1}, 7, "development")
    assert obench.rows("select config ->> 'lr' as lr from runs") == [{"lr": "3"}]


def test_the_spaces_cover_every_episode_and_an_episode_may_have_no_end_or_no_step():
    empty = {"observations": np.zeros((1, 2), np.float32), "actions": np.zeros(0, int), "rewards": []}
    given = [
        episode(),
        episode(actions=[5, -1, 0], terminations=[0] * 3),
        empty | {"terminations": [], "truncations": []},
    ]
    import_arrays(given)
    episodes = open_store().episodes()
    assert contents_of(log_of(episodes[0])).spaces() == (
        spaces.Box(-np.inf, np.inf, (2,)),
        spaces.Discrete(7, start=-1),
    )
    assert [(len(one), one.end_reason) for one in episodes] == [(3, "terminated"), (3, "abandoned"), (0, "abandoned")]


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1"])
def test_episodes_verify_given_an_environment_and_seeds(name):
    done = import_arrays(arrays_of(name, [0, None, 5]), env_id=name)
    assert (outcomes(), done.notes) == (["match"] * 3, [])


def test_an_episode_that_does_not_replay_or_has_no_seed_cannot_be_verified():
    given = arrays_of("CartPole-v1", [0, 1, 2, 3])
    given[1]["observations"][3, 0] = 0.5
    given[2]["seed"] = None
    with pytest.warns(UserWarning, match="Episode 1 does not reproduce: at step 2"):
        done = import_arrays(given, env_id="CartPole-v1")
    assert (list(done.not_reproduced), outcomes()) == ([1], ["match", "cannot_verify", "cannot_verify", "match"])
    assert "In episode 2, there is no seed" in done.notes[0]
    assert open_store().episodes()[1].arrays()["observations"][3, 0] == 0.5


def test_an_environment_that_is_not_registered_is_only_a_name_until_a_function_makes_it():
    given, make = arrays_of("FrozenLake-v1", [0, 1]), lambda: gymnasium.make("FrozenLake-v1")
    given[1]["observations"][1] += 1
    assert "lake-expert-v2 was not in" in import_arrays(given, env_id="lake-expert-v2").notes[0]
    assert (outcomes(), outcomes(make_env=make)) == (["cannot_verify"] * 2, ["match", "diverged"])
    import_arrays(given[:1], "made", make_env=make)
    assert open_store("made").episodes()[0].verify().ok


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (episode(observations=np.zeros((3, 2))), "observations has 3 items, and needs 4: the one after the last step"),
        (episode(observations=np.zeros((4, 3))), r"observations has items of the shape \(3,\), and an earlier episode"),
        (episode(observations={"x": np.zeros((4, 2))}), r"observations has the keys \['x'\]"),
        (episode(observations=[[0], [1, 2], [3], [4]]), "observations has items of different shapes"),
        (episode(actions=[0, 1]), "actions has 2 items, and needs 3"),
        (episode(actions=["a", "b", "c"]), "actions has items that are not numbers"),
        (episode(actions=None), "the key 'actions' is missing"),
        (episode(rewards=np.zeros((3, 2))), "rewards must have one real number a step"),
        (episode(terminations=[0, 1, 0]), "terminations is true at step 1"),
        (episode(truncations=[0, 0, 2]), "truncations must be true or false"),
        (episode(seed=-1), "seed must be a whole number"),
        (episode(info={}), "the key 'info' is unknown.*infos"),
        (episode(infos={"x": [1]}), r"infos\['x'\] has 1 items"),
        (episode(extras={"x": [1]}), r"extras\['x'\] has 1 items"),
        (episode(extras={"x": [1, 2, object()]}), "Cannot log x"),
        (episode(episode_lengths=[1, 2]), "episode_lengths shows several"),
        ([1, 2], "expected a mapping"),
    ],
)
def test_a_wrong_episode_is_named_with_its_key_and_nothing_is_added(wrong, message, store):
    with pytest.raises(InputError, match=f"^In episode 1, {message}"):
        import_arrays([episode(), wrong])
    assert not list(store.glob("runs/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": []}, "no episodes"),
        ({"episodes": episode()}, "list or generator"),
        (
            {"episodes": [episode(actions=[0] * 3)], "env_id": "CartPole-v1"},
            r"shape \(2,\), and CartPole-v1 has .* \(4,\)",
        ),
        ({"episodes": [episode()], "make_env": lambda: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_other_mistakes_are_refused(arguments, message, store):
    with pytest.raises(InputError, match=message):
        import_arrays(**arguments)
    assert not list(store.glob("runs/*"))


def test_a_pickle_in_a_npz_file_is_never_loaded():
    np.savez("rollout.npz", **episode(infos=np.array([{}] * 3)))
    with np.load("rollout.npz") as file, pytest.raises(InputError, match=r"infos cannot be read: .*allow_pickle"):
        import_arrays([file])


def in_space(space):
    """Return a function that makes an environment whose observations and actions are both in `space`."""

    def make():
        env = gymnasium.Env()
        env.observation_space = env.action_space = space
        return env

    return make


def one_step(values, first):
    return {"observations": values, "actions": first, "rewards": [0], "terminations": [1], "truncations": [0]}


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (spaces.Discrete(3), [2.0, 0.0], np.int64([2, 0])),
        (spaces.Discrete(3, start=-1), [[-1], [1]], np.int64([-1, 1])),
        (spaces.Discrete(2), [True, False], np.int64([1, 0])),
        (spaces.MultiDiscrete([2, 3]), [[1.0, 2.0], [0.0, 0.0]], np.int64([[1, 2], [0, 0]])),
        (spaces.MultiBinary(2), [[1.0, 0.0], [0.0, 1.0]], np.int8([[1, 0], [0, 1]])),
        (spaces.Box(0, 9, (1,), np.uint8), [255.0, 3.0], np.uint8([[255], [3]])),
        (spaces.Box(-1, 1, (1,)), [[5], [0]], np.float32([[5], [0]])),
        (spaces.Box(-1, 1, (1,)), [[0.1], [0.2]], np.float64([[0.1], [0.2]])),
    ],
)
def test_values_are_cast_to_the_environments_spaces_where_that_loses_nothing(space, given, expected):
    nested = spaces.Dict(part=spaces.Tuple([space]))
    import_arrays([one_step({"part": (given,)}, {"part": (given[:1],)})], make_env=in_space(nested))
    arrays = open_store().episodes()[0].arrays()
    np.testing.assert_array_equal(arrays["observations"]["part"][0], expected, strict=True)
    np.testing.assert_array_equal(arrays["actions"]["part"][0], expected[:1], strict=True)


@pytest.mark.parametrize(
    ("space", "good", "bad"),
    [
        *((spaces.Discrete(3), 0, bad) for bad in (1.5, 3, -1, np.nan, np.inf, 1e30)),
        (spaces.MultiDiscrete([2, 3]), [0, 2], [2, 0]),
        (spaces.MultiBinary(2), [0, 1], [0, 2]),
        *((spaces.Box(0, 255, (1,), np.uint8), [0], [bad]) for bad in (0.5, 256, -1)),
        (spaces.Box(0, 9, (1,), np.uint64), [0], [-1]),
        (spaces.Box(0, 1, (1,), np.float64), [0], [2**53 + 1]),
    ],
)
def test_a_value_that_is_not_in_the_environments_space_is_refused_with_its_step(space, good, bad, store):
    with pytest.raises(InputError, match=r"^In episode 0, observations has \S+ at step 1, which is not in"):
        import_arrays([one_step([good, bad], [good])], make_env=in_space(space))
    with pytest.raises(InputError, match=r"^In episode 0, actions has \S+ at step 0, which is not in"):
        import_arrays([one_step([good, good], [bad])], make_env=in_space(space))
    assert not list(store.glob("runs/*"))


def test_an_episode_saved_as_doubles_verifies_and_shows_in_sql():
    given = arrays_of("CartPole-v1", [0, 1])
    given[1]["seed"] = None
    doubles = [one | {key: one[key].astype(float) for key in ("observations", "actions")} for one in given]
    import_arrays(doubles[::-1], env_id="CartPole-v1")
    assert outcomes() == ["cannot_verify", "match"]
    assert open_store().episodes()[0].arrays()["observations"].dtype == np.float32
    actions = open_store().sql("select requested_action from steps order by episode_id, step")[0].to_pylist()
    assert actions == [0, 1] * 8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Episode 1 does not reproduce")
@pytest.mark.parametrize("seeds", [[None, None], [0, 1], [0, 7]], ids=["no seeds", "replayed", "one wrong"])
@pytest.mark.parametrize("name", ["CartPole-v1", "ALE/Pong-v5"])
def test_a_minari_export_has_the_spec_of_the_environment_that_was_named(name, seeds):
    given = [one | {"seed": seed} for one, seed in zip(played(name, [0, 1], lambda step: 1), seeds, strict=True)]
    if seeds == [0, 7]:
        given[1]["rewards"] += 1
    import_arrays(given, env_id=name)
    notes = " ".join(export_episodes(open_store().episodes(), format="minari", dataset_id="out-v0").notes)
    env = minari.load_dataset("out-v0").recover_environment()
    np.testing.assert_array_equal(env.reset(seed=0)[0], given[0]["observations"][0])
    assert ("without a seed (2 here)" in notes, "does not replay" in notes) == (seeds[0] is None, seeds[1] == 7)


def played(name, seeds, choose):
    """Return six steps from each seed, as a script without ObserverBench would collect them."""
    env, episodes = gymnasium.make(f"ale_py:{name}" if name.startswith("ALE") else name), []
    for seed in seeds:
        first, actions = env.reset(seed=seed)[0], list(map(choose, range(6)))
        seen, *outcome, _ = zip(*map(env.step, actions), strict=True)
        columns = map(np.array, ([first, *seen], actions, *outcome))
        names = "observations", "actions", "rewards", "terminations", "truncations"
        episodes.append(dict(zip(names, columns, strict=True)) | {"seed": seed})
    return episodes


@pytest.mark.parametrize(
    ("key", "dtype", "cause"),
    [
        ("rewards", np.float32, "rounded to float32, first in the reward at step 0"),
        ("observations", np.float16, "rounded to float16, first in the observation at the reset"),
        ("actions", np.float32, "differ by only .*rounded to float32. The source's are float32"),
    ],
)
def test_rounding_is_named_as_the_cause(key, dtype, cause):
    (given,) = played("Pendulum-v1", [0], lambda step: np.array([0.1 * (step + 1)]))
    assert not import_arrays([given], env_id="Pendulum-v1").not_reproduced
    with pytest.warns(UserWarning, match=cause):
        import_arrays([given | {key: given[key].astype(dtype)}], env_id="Pendulum-v1")
    assert sorted(outcomes()) == ["cannot_verify", "match"]


def test_rounding_does_not_hide_a_real_difference_later_on():
    (given,) = played("Pendulum-v1", [0], lambda step: np.array([0.1]))
    given["rewards"] = given["rewards"].astype(np.float32)
    given["observations"][5] += 0.01
    with pytest.warns(UserWarning, match="at step 4, re-execution gives another observation") as caught:
        import_arrays([given], env_id="Pendulum-v1")
    assert "float32" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("name", "argument", "what"),
    [
        ("steps.CSV", "steps.CSV", "a CSV file"),
        ("steps.jsonl", "steps.jsonl", "a file of another format"),
        ("robot/meta/info.json", "robot", "a LeRobot dataset"),
        ("rollouts/0.npz", "rollouts", "a folder with neither"),
    ],
)
def test_the_command_says_what_to_do_with_another_format(name, argument, what, obench, store):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("{}")
    said = obench("import", argument, status=2).err
    assert what in said and "import_arrays" in said and "zip" not in said
    assert not store.exists()
