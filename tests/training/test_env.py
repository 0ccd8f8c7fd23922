"""Reading `env`, against what a ledger beneath the wrappers kept."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from observerbench import (
    CannotVerifyError,
    InputError,
    ObenchError,
    RecordEpisodes,
    TransitionDataset,
    open_store,
    start_run,
    transition_batches,
)
from observerbench.inspection.episode import log_of
from observerbench.replay.arrays.assembly import assemble
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.trees import concatenate, take
from observerbench.schemas.unwrapped import decode_calls, encode_calls
from observerbench.training import stretches
from tests.golden.make import FOLDER
from tests.support.atari_wrappers import overhear
from tests.support.comparing import differences
from tests.support.ledger import STACKS, Drift, expected_transitions, record_beside_a_ledger, shrunk, stacked
from tests.support.loops import gymnasium_loop, single_loop
from tests.support.stores import alter
from tests.training.helpers import assert_equal


def check_arrays(episodes, truths):
    for episode, truth in zip(episodes, truths, strict=True):
        expected, _ = expected_transitions([truth])
        chosen_on = [item for part in truth for item in part["observations"][:-1]]
        expected["observations"] = stacked([*chosen_on, truth[-1]["observations"][-1]])
        expected["final_observations"] = stacked([part["observations"][-1] for part in truth])
        expected["episode_lengths"] = np.array([len(part["steps"]) for part in truth])
        del expected["next_observations"]
        arrays = episode.arrays("env")
        assert arrays.keys() == expected.keys()
        assert_equal(arrays, expected)


def check_dataset(episodes, truths):
    batch = TransitionDataset(episodes, "env", extras=["value"])[:]
    expected, values = expected_transitions(truths)
    assert_equal(batch, expected | {"extras": {"value": values}})


def in_order_of_rewards(batch, names):
    """No two of `Drift`'s rewards are alike, but for those of steps that stand still, whose observations differ."""
    seen = batch["observations"]
    seen = seen["point"] if isinstance(seen, dict) else seen
    order = np.lexsort([seen.reshape(len(seen), -1).sum(axis=1), batch["rewards"]])
    return {name: take(batch[name], order) for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("stack", STACKS)
def test_each_read_gives_what_the_environment_itself_was_given_and_returned(stack, monkeypatch):
    episodes, truths = record_beside_a_ledger(*STACKS[stack])
    check_arrays(episodes, truths)
    check_dataset(episodes, truths)

    monkeypatch.setattr(stretches, "_SOURCE_BYTES", 1000)  # so that stacks reach into the chunk before
    expected = TransitionDataset(episodes, "env", frame_stack=3)[:]
    del expected["episode_ids"]
    shards = [
        next(transition_batches(episodes, 999, observations="env", frame_stack=3, shard=n, shards=2)) for n in (0, 1)
    ]
    found = concatenate([{name: shard[name] for name in expected} for shard in shards])
    assert_equal(in_order_of_rewards(found, expected), in_order_of_rewards(expected, expected))

    episode, arrays = episodes[1], episodes[1].arrays("env")
    for step in (1, 0, arrays["episode_lengths"][0], len(arrays["steps"])):
        shown = episode.env_at(int(step), observations="env").current_observation
        assert_equal({"shown": shown}, {"shown": take(arrays["observations"], step)})


@pytest.mark.parametrize("stack", ["normalised", "uneven repeat", "marathon", "lives", "shrunk marathon"])
def test_the_steps_are_the_same_wherever_the_chunks_are_cut(stack):
    episodes, truths = record_beside_a_ledger(*STACKS[stack])
    chunks = list(assemble(EpisodeIndex.of(list(map(log_of, episodes))), "env", chunk_bytes=1))
    assert len(chunks) > 2 * len(episodes)
    found = {
        "observations": [frame for chunk in chunks for frame in chunk.frames.take(chunk.before).tolist()],
        "next_observations": [frame for chunk in chunks for frame in chunk.frames.take(chunk.before + 1).tolist()],
        "actions": [action for chunk in chunks for action in chunk.actions.tolist()],
    }
    for name in ("rewards", "terminations", "truncations", "steps", "ages", "parts", "numbers", "opens_row"):
        found[name] = np.concatenate([getattr(chunk, name) for chunk in chunks])
    expected, values = expected_transitions(truths)
    lengths = [[len(part["steps"]) for part in truth] for truth in truths]
    expected["ages"] = np.concatenate([np.arange(length) for some in lengths for length in some])
    expected["parts"] = np.concatenate([np.arange(len(some)).repeat(some) for some in lengths])
    expected["numbers"] = np.concatenate([np.arange(sum(some)) for some in lengths])
    assert_equal(
        {name: np.array(values) for name, values in found.items()}, expected | {"opens_row": ~np.isnan(values)}
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stack", "vector", "mode"),
    [
        ("marathon", "sync", AutoresetMode.NEXT_STEP),
        ("no-ops", "async", AutoresetMode.SAME_STEP),
        ("repeat", "async", AutoresetMode.NEXT_STEP),
        ("shrunk", "sync", AutoresetMode.SAME_STEP),
        ("lives", "sync", AutoresetMode.DISABLED),
    ],
)
def test_the_copies_of_a_vector_give_their_own_steps(stack, vector, mode):
    episodes, truths = record_beside_a_ledger(*STACKS[stack], vector, steps=25, autoreset_mode=mode)
    check_arrays(episodes, truths)
    check_dataset(episodes, truths)


def test_vector_wrappers_hide_nothing():
    def outer(envs):
        return wrappers.vector.NormalizeObservation(wrappers.vector.RescaleAction(envs, -3, 3))

    check_dataset(*record_beside_a_ledger(*STACKS["bare"], "sync", outer=outer))


class Slides(gymnasium.vector.VectorEnv):
    """Two copies that show random pictures, and end together after every third step."""

    num_envs = 2
    single_observation_space = spaces.Box(0, 255, (40, 40, 3), np.uint8)
    single_action_space = spaces.Discrete(2)
    observation_space, action_space = batch_space(single_observation_space, 2), batch_space(single_action_space, 2)

    def __init__(self, num_envs=2):
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def show(self):
        return self.np_random.integers(256, size=(2, 40, 40, 3), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def step(self, actions):
        self.count += 1
        over, info = np.full(2, self.count % 3 == 0), {"slide": self.count + np.array([0, 10])}
        if over.all():
            finals = np.fromiter(self.show(), object, 2)
            info = {"final_obs": finals, "_final_obs": over, "final_info": info, "_final_info": over}
        return self.show(), actions + 0.5, over, np.zeros(2, bool), info


gymnasium.register("tests/Slides-v0", vector_entry_point=Slides)


class Dimmed(gymnasium.vector.VectorWrapper):
    def reset(self, **arguments):
        observations, info = self.env.reset(**arguments)
        return observations // 2, info

    def step(self, actions):
        observations, rewards, *others = self.env.step(actions)
        return observations // 2, 2 * rewards, *others


@pytest.mark.parametrize(("name", "steps"), [("CartPole-v1", 40), ("tests/Slides-v0", 7)])
def test_a_whole_vector_gives_what_it_would_without_its_wrappers(name, steps):
    kept = gymnasium_loop(gymnasium.make_vec(name, 2, "vector_entry_point"), steps)
    with start_run() as run:
        gymnasium_loop(run.wrap(Dimmed(gymnasium.make_vec(name, 2, "vector_entry_point"))), steps)
    for copy in range(2):
        for episode, truth in zip(run.store.episodes(where=f"env_index = {copy}"), kept.of(copy), strict=True):
            expected = {name: np.array(truth[name]) for name in ("observations", "actions", "rewards")}
            assert_equal(episode.arrays("env"), expected)


def test_a_game_gives_its_own_steps_with_each_extra_once():
    def game():
        return gymnasium.make("ALE/Breakout-v5", frameskip=1, obs_type="grayscale")

    heard = overhear(bare := game())
    single_loop(wrappers.AtariPreprocessing(bare), 12)
    with start_run() as run:
        single_loop(run.wrap(wrappers.AtariPreprocessing(game())), 12, run.log)
    (truth,), arrays = heard, run.episodes[0].arrays("env")
    batch = TransitionDataset(run.episodes, "env", extras=True)[:]
    (shuffled,) = transition_batches(run.episodes, 999, observations="env")
    np.testing.assert_array_equal(arrays["observations"], truth["observations"])
    np.testing.assert_array_equal(batch["next_observations"], truth["observations"][1:])
    assert arrays["actions"].tolist() == batch["actions"].tolist() == truth["actions"]
    assert sorted(shuffled["steps"]) == arrays["steps"].tolist()
    np.testing.assert_array_equal(
        batch["extras"]["value"][-48:].reshape(12, 4).T, [range(12), *np.full((3, 12), np.nan)]
    )
    assert np.isnan(batch["extras"]["value"][:-48]).all()


def test_observations_that_were_not_kept_need_the_environment():
    kept = single_loop(Drift("image"), 5)
    with start_run() as run:
        single_loop(run.wrap(shrunk(Drift("image"))), 5)
    episodes, expected = run.episodes[:1], np.array(kept.of(0)[0]["observations"])
    reads = {
        "arrays": lambda **given: episodes[0].arrays("env", **given)["observations"][:-1],
        "batches": lambda **given: next(transition_batches(episodes, observations="env", **given))["observations"],
        "dataset": lambda **given: TransitionDataset(episodes, "env", **given)[:]["observations"],
    }
    for read in reads.values():
        with pytest.raises(CannotVerifyError, match=r"'env' of episode .* need a replay.*make_env="):
            read()
        with pytest.raises(ObenchError, match=episodes[0].episode_id):
            read(make_env=lambda: Drift("vector"))
        assert sorted(map(bytes, read(make_env=lambda: Drift("image")))) == sorted(map(bytes, expected[:-1]))


def test_what_a_worker_cannot_make_is_built_here():
    episodes, truths = record_beside_a_ledger(*STACKS["shrunk"], steps=20)

    class Elsewhere(ThreadPoolExecutor):
        def submit(self, function, job):
            with pytest.MonkeyPatch.context() as patch:
                patch.delitem(gymnasium.registry, "tests/Drift-v0")
                (future := super().submit(function, job)).exception()
            return future

    with Elsewhere(1) as executor:
        assert_equal(TransitionDataset(episodes, "env", executor=executor)[:], expected_transitions(truths)[0])


def test_record_episodes_gives_the_rewards_of_what_it_was_put_around_by_default():
    env = RecordEpisodes(wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0.25))
    single_loop(env, 5)
    episodes = open_store().episodes()
    for kind, reward in ((None, 0.25), ("agent", 0.25), ("env", 1.0)):
        batches = [TransitionDataset(episodes, kind)[:], *transition_batches(episodes, observations=kind)]
        assert {one for read in (episodes[0].arrays(kind), *batches) for one in read["rewards"]} == {reward}


@pytest.mark.slow
@pytest.mark.parametrize("vector", [None, "sync", "async"])
@pytest.mark.parametrize("stack", ["bare", "repeat"])
def test_infos_have_an_item_for_each_of_the_agents_steps(stack, vector):
    for episode, (truth,) in zip(*record_beside_a_ledger(*STACKS[stack], vector, steps=20), strict=True):
        last_of_row = dict(zip(truth["steps"], truth["infos"], strict=True))
        assert {key: array.tolist() for key, array in episode.infos().items()} == {
            "count": [info["count"] for info in last_of_row.values()]
        }


@pytest.mark.parametrize("version", ["format1", "format2"])
def test_an_older_log_gives_it_only_where_nothing_stood_in_between(version):
    store = open_store(shutil.copytree(FOLDER / version / "store", "golden"))
    refused = {"Pendulum-v1": "came through NormalizeReward", "unknown": "was copied"}
    episodes = [episode for episode in store.episodes() if log_of(episode).start.env is not None]
    assert len(episodes) == {"format1": 4, "format2": 14}[version]
    for episode in episodes:
        if episode.game in refused:
            with pytest.raises(InputError, match=f"cannot give the observations 'env'.*{refused[episode.game]}"):
                TransitionDataset([episode], "env")
        else:
            own, usual = episode.arrays("env"), episode.arrays()
            assert not list(differences("arrays", usual, {name: own[name] for name in usual}))


def test_infos_of_a_whole_vector_are_each_copys_own():
    with start_run() as run:
        gymnasium_loop(run.wrap(gymnasium.make_vec("tests/Slides-v0", 2)), 6)
    for copy in range(2):
        found = [episode.infos()["slide"].tolist() for episode in run.store.episodes(where=f"env_index = {copy}")]
        assert found == (np.arange(1, 7).reshape(2, 3) + 10 * copy).tolist()


def test_the_cache_knows_an_episode_by_the_environments_view_too(store):
    episodes, _ = record_beside_a_ledger(*STACKS["repeat"], steps=8)
    before = TransitionDataset(episodes[:1], "env")[:]["steps"].tolist()

    def shorten(row):
        row["env_calls"] = encode_calls(decode_calls(row["env_calls"])[1:])

    alter(store, "env_steps", shorten, episode_id=episodes[0].episode_id, step=0)
    assert TransitionDataset(open_store().episodes()[:1], "env")[:]["steps"].tolist() == before[1:]
