"""A dataset's own memory does not follow the size of its cache."""

import tracemalloc

from observerbench import TransitionDataset, cache_usage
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


def test_a_long_episode_is_written_as_it_is_read_and_then_only_mapped(monkeypatch):
    for module, name in ((building, "_JOB_BYTES"), (contents, "_CHUNK_BYTES"), (rows, "_MOST_BYTES")):
        monkeypatch.setattr(module, name, 2**19)
    episodes, kept = record_loop(Camera([4000]), single_loop, 4000)
    dataset, held, most = traced(episodes)
    assert max(5 * held, 2 * most) < cache_usage().bytes
    assert_equal(dataset[:], transitions_kept(kept))


def test_a_step_takes_under_twenty_bytes():
    episodes, _ = record_loop(Scripted([900] * 6), single_loop, 5400)
    TransitionDataset(episodes)
    few, many = traced(episodes[:1])[1], traced(episodes)[1]
    assert 0 < (many - few) / 4500 < 20
