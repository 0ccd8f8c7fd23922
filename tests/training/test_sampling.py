"""Stacks, returns and windows against a plain reference, which works on what a live loop kept."""

import pickle

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from observerbench import InputError, TransitionDataset, start_run
from tests.support.loops import gymnasium_loop, single_loop
from tests.training.helpers import Scripted, assert_equal, lives, record_loop


@pytest.fixture(scope="module", params=["values", "lives", "zero-padded lives"])
def recording(request, tmp_path_factory):
    """Short episodes that terminate, are truncated or are cut off, and games that hold several of their agent's."""
    make, loop, steps = {
        "values": (lambda: Scripted([1, 2, 7, 3, 1, 12]), single_loop, 30),
        "lives": (lives, single_loop, 60),
        "zero-padded lives": (lambda: gymnasium.make_vec("ALE/Breakout-v5", 1, episodic_life=True), gymnasium_loop, 60),
    }[request.param]
    folder = tmp_path_factory.mktemp("sampling")
    return *record_loop(make(), loop, steps, store=folder / "store"), folder / "cache"


def reference(episode, step, frame_stack, padding, n_step, gamma):
    def seen(at):
        observations = episode["observations"]
        if frame_stack is None:
            return observations[at]
        filler = observations[0] if padding == "reset" else np.zeros_like(observations[0])
        return np.array(([filler] * frame_stack + observations[: at + 1])[-frame_stack:])

    rewards = episode["rewards"][step : step + n_step]
    terminated, truncated = episode["ends"][step + len(rewards) - 1]
    return {
        "observations": seen(step),
        "next_observations": seen(step + len(rewards)),
        "actions": np.int64(episode["actions"][step]),
        "rewards": np.float64(sum(gamma**k * reward for k, reward in enumerate(rewards))),
        "discounts": np.float64(0 if terminated else gamma ** len(rewards)),
        "terminations": np.bool_(terminated),
        "truncations": np.bool_(truncated),
        "value": np.float32(episode["value"][step]),
    }


@pytest.mark.slow
@given(
    frame_stack=st.none() | st.integers(1, 5),
    padding=st.sampled_from(["reset", "zero"]),
    n_step=st.integers(1, 14),
    gamma=st.sampled_from([0.0, 0.5, 0.75, 1.0]),  # their sums are exact
    window=st.none() | st.integers(1, 4),
    data=st.data(),
)
def test_stacks_returns_and_windows_equal_a_plain_reference(
    recording, frame_stack, padding, n_step, gamma, window, data
):
    episodes, kept, cache = recording
    settings = {"frame_stack": frame_stack, "padding": padding, "n_step": n_step, "gamma": gamma}
    dataset = TransitionDataset(episodes, "agent", window=window, extras=["value"], cache=cache, **settings)
    places = [(episode, step) for episode in kept for step in range(len(episode["actions"]))]
    edges = [at for at, (episode, step) in enumerate(places) if not 2 < step < len(episode["actions"]) - 3]
    indices = data.draw(st.lists(st.sampled_from(edges) | st.integers(0, len(places) - 1), min_size=1, max_size=4))
    batch = dataset[indices]
    batch |= batch.pop("extras")
    assert len(dataset) == len(places)
    for row, index in enumerate(indices):
        episode, step = places[index]
        steps = range(step, min(step + (window or 1), len(episode["actions"])))
        real = [reference(episode, at, **settings) for at in steps]
        expected = real[0]
        if window is not None:
            padded = real + [{name: np.zeros_like(value) for name, value in real[0].items()}] * (window - len(real))
            expected = {name: np.array([one[name] for one in padded]) for name in real[0]}
            expected["mask"] = np.arange(window) < len(real)
        assert_equal({name: batch[name][row] for name in expected}, expected)


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    return record_loop(Scripted([3, 2, 4]), single_loop, 9, store=tmp_path_factory.mktemp("short"))[0]


def test_indices_run_in_the_order_of_the_episodes_given(episodes):
    chosen = [episodes[2], episodes[0], episodes[2]]
    dataset = TransitionDataset(chosen)
    expected = [(episode.episode_id, step) for episode in chosen for step in range(len(episode))]
    assert [(one["episode_ids"], one["steps"]) for one in dataset] == expected
    assert dataset[np.array([5, -1], np.int8)]["steps"].tolist() == dataset[5::5]["steps"].tolist() == [1, 3]
    assert dataset[[]]["observations"].shape == (0, 2)
    assert_equal(pickle.loads(pickle.dumps(dataset))[:], dataset[:])
    with pytest.raises(IndexError):
        dataset[[0, 11]]
    for index in (1.0, [True, False], [[1]], "steps"):
        with pytest.raises(InputError, match="An index is a whole number"):
            dataset[index]


def test_samples_are_uniform_over_steps_and_follow_their_generator(episodes):
    dataset = TransitionDataset(episodes)
    batch = dataset.sample(9000, np.random.default_rng(3))
    counts = np.unique(batch["observations"], axis=0, return_counts=True)[1]
    assert len(counts) == 9 and counts.min() > 900
    assert_equal(dataset.sample(9000, 3), batch)
    with pytest.raises(InputError, match="rng must be"):
        dataset.sample(1, "three")


def test_a_batch_is_the_callers_to_change(episodes):
    dataset = TransitionDataset(episodes, frame_stack=2)
    batch, expected = dataset[:], dataset[:]
    batch["observations"][...] = -1
    assert_equal(batch, {"next_observations": expected["next_observations"]})
    assert_equal(dataset[:], expected)


def test_an_extra_that_some_steps_lack_is_nan_or_none_there():
    with start_run() as run:
        env = run.wrap(Scripted([2, 2, 2]))
        for logs in ([{}, {}], [{"count": 1, "why": "a"}, {"count": 2}], [{"count": 3, "q": [1.0, 2.0]}, {}]):
            env.reset()
            for logged in logs:
                run.log(**logged)
                env.step(0)
    blank = [np.nan] * 2
    expected = {
        "count": np.array([*blank, 1, 2, 3, np.nan]),
        "why": np.array([None, None, "a", None, None, None]),
        "q": np.array([blank] * 4 + [[1, 2], blank]),
    }
    assert_equal(TransitionDataset(run.episodes, extras=True)[:], {"extras": expected})
    assert TransitionDataset(run.episodes[1:2], extras=["count"])[:]["extras"]["count"].dtype == np.int64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frame_stack": 0}, "frame_stack must be"),
        ({"frame_stack": 10**9}, "at most 1,024"),
        ({"n_step": 2.0}, "n_step must be"),
        ({"window": True}, "window must be"),
        ({"gamma": float("nan")}, "gamma must be"),
        ({"padding": "edge"}, "'reset' or 'zero'"),
        ({"extras": "value"}, "a list of names"),
        ({"extras": ["values"]}, "Did you mean 'value'"),
        ({"observations": "rgb"}, "which is for Atari"),
        ({"workers": 0}, "workers must be"),
        ({"episodes": []}, "No episodes"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_built(episodes, arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        TransitionDataset(**{"episodes": episodes} | arguments)
    assert not (tmp_path / "cache").exists()
