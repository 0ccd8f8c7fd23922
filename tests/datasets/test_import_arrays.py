import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from observerbench import InputError, export_episodes, import_arrays, open_store
from observerbench.recorder.runs.values import stored_infos
from observerbench.replay.simulators.choice import simulator_of
from observerbench.store.episode import log_of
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
    assert simulator_of(log_of(episodes[0])).spaces() == (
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
        ({"episodes": [episode()], "env_id": "CartPole-v1"}, r"shape \(2,\), and CartPole-v1 has .* \(4,\)"),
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
