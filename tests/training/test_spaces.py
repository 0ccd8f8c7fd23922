"""Every kind of observation comes out of the cache and the shuffle buffer as it went in."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from observerbench import (
    InputError,
    TransitionDataset,
    cache_usage,
    export_episodes,
    record,
    start_run,
    transition_batches,
)
from observerbench.recorder import spaces as recorded_spaces
from observerbench.schemas.trees import map_leaves
from observerbench.training.cache import rows
from tests.datasets.helpers import Counting, Structured, recorded
from tests.support.environments import Nested
from tests.support.loops import single_loop
from tests.training.helpers import Camera, Scripted, assert_equal, record_loop


@pytest.mark.parametrize("kind", ["rgb", "gray84", "ram", "objects", "agent"])
def test_a_games_transitions_are_those_of_its_arrays(kind):
    (episode,) = record("atari_pong", max_steps=30, **({"observation": "gray84"} if kind == "agent" else {})).episodes
    arrays = episode.arrays(kind)
    expected = {name: arrays[name] for name in ("actions", "rewards", "terminations", "truncations")}
    expected |= {"observations": arrays["observations"][:-1], "next_observations": arrays["observations"][1:]}
    assert_equal(TransitionDataset([episode], kind)[:], expected)


def test_text_tuples_and_a_dtype_that_widens_late_are_kept(store):
    def choose(step):
        return step % 2, np.full(2, 0.5, np.float32)

    short, long = (recorded(Structured(), store, [0], steps=steps, choose=choose)[0] for steps in (5, 310))
    assert TransitionDataset([short])[0]["observations"]["grid"].dtype == np.float32
    batch, arrays = TransitionDataset([short, long])[5:], long.arrays()
    after = {key: values[1:] for key, values in arrays["observations"].items()}
    assert_equal(batch, {"next_observations": after, "actions": arrays["actions"]})
    first = TransitionDataset([long], frame_stack=2, padding="zero")[0]
    assert first["observations"]["word"].tolist() == [None, "w0"]


def test_every_standard_space_is_kept():
    (episode, *_), _ = record_loop(Nested(), single_loop, 4)
    batch, arrays = TransitionDataset([episode])[:], episode.arrays()
    assert repr(batch["next_observations"]) == repr(map_leaves(lambda values: values[1:], arrays["observations"]))


class Undeclared(Scripted):
    """Its observations have a key that its space lacks, and from the second episode another."""

    observation_space = spaces.Dict(place=Scripted.observation_space)

    def observe(self):
        return {"place": super().observe(), "count": np.int16(self.count)} | ({"late": "x"} if self.number else {})


@pytest.mark.filterwarnings("ignore:.*observation space")
def test_a_key_that_the_space_lacks_is_kept():
    episodes, _ = record_loop(Undeclared([2, 2]), single_loop, 4)
    assert_equal(episodes[0].arrays()["observations"], {"count": np.arange(3, dtype=np.int16)})
    seen = TransitionDataset(episodes)[:]["observations"]
    assert_equal(seen, {"count": np.int16([0, 1, 0, 1]), "late": np.array([None, None, "x", "x"])})
    (batch,) = transition_batches(episodes)
    assert batch["observations"]["count"].tolist() == batch["steps"].tolist()


def test_discrete_spaces_are_rebuilt_with_the_arguments_of_gymnasium_1_2_0(store, monkeypatch):
    episodes, build = recorded(Counting(), store, [0]), spaces.Discrete.__init__
    monkeypatch.setattr(recorded_spaces, "_built", recorded_spaces._built.__wrapped__)
    monkeypatch.setattr(spaces.Discrete, "__init__", lambda self, n, seed=None, start=0: build(self, n, seed, start))
    assert episodes[0].arrays()["actions"].tolist() == [step % 7 for step in range(9)]


def test_episodes_of_different_spaces_are_refused(store, pong_run):
    values, (other, *_) = recorded(Counting(), store, [1]), record_loop(Scripted([2]), single_loop, 2)[0]
    tall = record("atari", game="air_raid", max_steps=1).episodes
    for episodes in ([*values, other], [*values, *tall], [*tall, *values], [*tall, pong_run.episodes[0]]):
        with pytest.raises(InputError, match="different observation or action spaces"):
            TransitionDataset(episodes)


def test_frames_that_never_repeat_cost_little_more_than_their_own_bytes(monkeypatch):
    monkeypatch.setattr("observerbench.training.cache.building._JOB_BYTES", 2**20)
    episodes, kept = record_loop(Camera([20, 20, 250]), single_loop, 290)
    seen = np.array([frame for episode in kept for frame in episode["observations"][1:]])
    assert_equal(TransitionDataset(episodes)[:], {"next_observations": seen})
    assert cache_usage().bytes < 1.03 * seen.nbytes


@given(st.lists(st.lists(st.lists(st.integers(0, 40), min_size=3, max_size=3), min_size=1), min_size=1, max_size=4))
def test_rows_survive_any_number_of_full_dictionaries(chunks):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_CODES", 8)
        frames = [np.uint8(chunk)[..., None].repeat(2, axis=2) for chunk in chunks]
        codes, begins, added = map(np.concatenate, zip(*map(rows.RowDictionary(2).encode, frames), strict=True))
    assert codes.max() < 8
    assert np.array_equal(added[codes + begins[:, None]], np.concatenate(frames))


class Unpowered(Scripted):
    """As in dm_control, one of its sensors has no readings."""

    observation_space = spaces.Dict(activation=spaces.Box(0, 1, (0,)), place=Scripted.observation_space)

    def observe(self):
        return {"activation": np.zeros(0, np.float32), "place": super().observe()}


def test_an_array_with_no_items_is_kept():
    episodes, _ = record_loop(Unpowered([2, 2]), single_loop, 4)
    seen = TransitionDataset(episodes, frame_stack=2)[[1, 2]]["observations"]
    assert_equal(seen, {"activation": np.zeros((2, 2, 0), np.float32)})
    assert seen["place"].tolist() == [[[1, 1], [1, 2]], [[2, 1], [2, 1]]]


def test_two_environments_of_one_run_are_not_taken_for_one():
    with start_run() as run:
        for name in ("FrozenLake-v1", "CliffWalking-v1"):
            single_loop(run.wrap(gymnasium.make(name)), 2)
    for read in (TransitionDataset, transition_batches, partial(export_episodes, format="minari", dataset_id="two-v0")):
        with pytest.raises(InputError, match="different observation or action spaces"):
            read(run.episodes)


def test_the_refusal_of_two_environments_shows_their_spaces_and_the_ways_that_work():
    with start_run() as run:
        for wrap in (gymnasium.wrappers.NormalizeObservation, lambda env: env):
            env = run.wrap(wrap(gymnasium.make("CartPole-v1")))
            env.reset(seed=0)
            env.step(0)
    with pytest.raises(InputError) as refusal:
        TransitionDataset(run.episodes)
    for words in ("env_group 1)", "observations are in Box(-inf, inf", '--where "env_group = 0"', "--observations env"):
        assert words in str(refusal.value)
    assert len(TransitionDataset(run.episodes, observations="env")) == 2
