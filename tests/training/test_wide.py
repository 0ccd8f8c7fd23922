"""Every way of reading a wide run gives what its loop saw, however the files and the chunks cut its episodes."""

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest

from observerbench import TransitionDataset, cache_usage, export_episodes, open_store, transition_batches
from observerbench.storage import scan, table_writer
from observerbench.storage.compact import compact_source
from observerbench.storage.sources.opening import open_source
from observerbench.training import stretches
from observerbench.training.cache import building, contents, keys
from tests.support.loops import gymnasium_loop
from tests.support.stores import alter, copy_store, small_segments
from tests.training.helpers import assert_equal, check_dataset, record_loop, transitions_kept

ENVIRONMENTS = {
    "short episodes": lambda: gymnasium.make_vec("CartPole-v1", 24),
    "long episodes": lambda: gymnasium.make_vec("Pendulum-v1", 5, "sync"),
}


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def wide(request, tmp_path_factory):
    """The episodes, copy by copy, what the loop saw of them, and their store."""
    store = tmp_path_factory.mktemp("wide")
    with pytest.MonkeyPatch.context() as patch, small_segments(60):
        patch.setattr(table_writer, "_GROUP_BYTES", 40_000)
        episodes, kept = record_loop(ENVIRONMENTS[request.param](), gymnasium_loop, 230, store)
    assert len(list(store.rglob("env_steps.parquet"))) > 2
    return episodes, kept, store


@pytest.fixture
def small_chunks(monkeypatch):
    for module, name in ((contents, "_CHUNK_BYTES"), (keys, "_CHUNK_BYTES"), (scan, "BUCKET_BYTES")):
        monkeypatch.setattr(module, name, 9000)
    monkeypatch.setattr("observerbench.datasets.flat.transitions.CHUNK_BYTES", 9000)
    monkeypatch.setattr("observerbench.replay.episodes.index.MOST_EPISODES", 70)
    monkeypatch.setattr(building, "_JOB_BYTES", 30_000)
    monkeypatch.setattr(stretches, "_SOURCE_BYTES", 1)
    monkeypatch.setattr(scan, "_WAITING_BYTES", 0)


@pytest.mark.slow
def test_a_dataset_has_the_episodes_as_they_were_given(wide, small_chunks):
    episodes, kept, _ = wide
    check_dataset([*episodes, episodes[3]], [*kept, kept[3]])


def test_an_episodes_key_does_not_depend_on_how_it_was_cut(wide, store, request):
    episodes, _, recorded = wide
    TransitionDataset(episodes, extras=True)
    cached = cache_usage()
    request.getfixturevalue("small_chunks")
    copy_store(recorded, store)
    assert compact_source(open_source(store)).segments_merged
    TransitionDataset(open_store().episodes()[::2], extras=True)
    assert cache_usage().steps == cached.steps
    assert cache_usage().bytes <= cached.bytes


def test_an_extra_that_has_changed_is_read_again(wide, store):
    (episode,) = copy_store(wide[2], store).episodes(wide[0][0].episode_id)
    assert TransitionDataset([episode], extras=True)[2]["extras"]["value"] == 2
    alter(store, "extras", lambda row: row.update(number=77.0), episode_id=episode.episode_id, step=2)
    assert TransitionDataset(open_store().episodes(episode.episode_id), extras=True)[2]["extras"]["value"] == 77


@pytest.mark.parametrize("shards", [1, 3])
def test_shuffled_batches_have_each_stack_once(wide, shards, small_chunks):
    episodes, kept, _ = wide
    expected = {}
    for episode, saw in zip(episodes, kept, strict=True):
        padded = saw["observations"][:1] * 2 + saw["observations"]
        for step, action in enumerate(saw["actions"]):
            expected[episode.episode_id, step] = padded[step : step + 3], padded[step + 1 : step + 4], action
    found = []
    for shard in range(shards):
        for batch in transition_batches(episodes, 50, frame_stack=3, buffer_size=90, shard=shard, shards=shards):
            names = zip(batch["episode_ids"], batch["steps"].tolist(), strict=True)
            before, after, actions = map(np.array, zip(*map(expected.get, names := list(names)), strict=True))
            assert_equal(batch, {"observations": before, "next_observations": after, "actions": actions})
            found += names
    assert sorted(found) == sorted(expected)


def test_flat_parquet_has_each_transition_with_its_extra(wide, small_chunks):
    episodes, kept, _ = wide
    kept = [saw for _, saw in sorted(zip([episode.episode_id for episode in episodes], kept, strict=True))]
    rows, expected = pq.read_table(export_episodes(episodes, "flat", format="parquet").path), transitions_kept(kept)
    for name in ("observation", "next_observation", "action", "reward"):
        np.testing.assert_array_equal(rows[name].to_pylist(), expected[f"{name}s"], name)
    assert [extras["value"] for extras in rows["extras"].to_pylist()] == [v for saw in kept for v in saw["value"]]
