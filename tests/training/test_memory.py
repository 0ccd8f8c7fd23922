"""A dataset's own memory does not follow the size of its cache."""

import tracemalloc

import gymnasium
import numpy as np
import pytest

from observerbench import TransitionDataset, cache_usage, open_store, start_run
from observerbench.training.cache import building, contents, rows
from tests.support.loops import single_loop
from tests.training.helpers import Camera, Scripted, assert_equal, record_loop, transitions_kept


def traced(episodes):
    """A dataset, the bytes that it holds, and the most that were held while it was made."""
    tracemalloc.start()
    try:
        return TransitionDataset(episodes), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_long_episode_is_written_as_it_is_read_and_then_only_mapped(monkeypatch):
    for module, name in ((building, "_JOB_BYTES"), (contents, "_CHUNK_BYTES"), (rows, "_MOST_BYTES")):
        monkeypatch.setattr(module, name, 2**19)
    episodes, kept = record_loop(Camera([4000]), single_loop, 4000)
    dataset, held, most = traced(episodes)
    assert max(5 * held, 2 * most) < cache_usage().bytes
    assert_equal(dataset[:], transitions_kept(kept))


def test_a_step_takes_under_four_bytes():
    episodes, _ = record_loop(Scripted([900] * 6), single_loop, 5400)
    TransitionDataset(episodes)
    few, many = traced(episodes[:1])[1], traced(episodes)[1]
    assert 0 < (many - few) / 4500 < 4


def test_listing_episodes_and_indexing_them_keeps_little_for_each():
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("CartPole-v1", 512, "vector_entry_point", max_episode_steps=2))
        envs.reset(seed=0)
        for _ in range(120):
            envs.step(np.zeros(512, int))
    store = open_store()
    TransitionDataset(store.episodes())
    tracemalloc.start()
    try:
        dataset = TransitionDataset(episodes := store.episodes())
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held / len(episodes) < 260
    batch = dataset[np.arange(-len(dataset), 0)]
    assert batch["episode_ids"] == [episode.episode_id for episode in episodes for _ in range(2)]
    assert batch["steps"].tolist() == [0, 1] * len(episodes)
