"""The reader and the index give what a loop saw, however the files interleave its episodes."""

from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from observerbench import RecordEpisodes, open_store, start_run
from observerbench.inspection.episode import log_of
from observerbench.replay.episodes import reader
from observerbench.replay.episodes.index import EpisodeIndex, index_episodes
from observerbench.replay.episodes.reader import read, read_by_tick
from observerbench.replay.verdict import first_difference
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.schemas.tables.episode_ids import episode_ids, episode_numbers
from observerbench.storage import row_groups, scan, table_writer
from observerbench.storage.compact import compact_source
from observerbench.storage.sources.opening import open_source
from observerbench.storage.table_file import TableFile
from tests.support.loops import gymnasium_loop
from tests.support.stores import alter, cartpole_run, copy_store, rewrite, small_segments

COPIES, TICKS = 12, 150
SMALL = 3000
COLUMNS = ("observation", "action", "next_observation", "reward", "terminated")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A store whose episodes are spread over many small segments and row groups, and what its loop saw."""
    store = tmp_path_factory.mktemp("wide")
    with pytest.MonkeyPatch.context() as patch, small_segments(40), start_run(store=store) as run:
        patch.setattr(table_writer, "_GROUP_BYTES", 20_000)
        kept = gymnasium_loop(run.wrap(gymnasium.make_vec("CartPole-v1", COPIES)), TICKS)
    return store, kept


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(reader, "BUCKET_BYTES", SMALL)
    monkeypatch.setattr(scan, "BUCKET_BYTES", SMALL)


def logs_in(store):
    return [log_of(episode) for episode in open_store(store).episodes()]


def seen_by_loop(kept, episode):
    return kept.of(episode.start.env_index)[episode.start.ordinal]


def check_rows(chunk, kept):
    values = [chunk.observations.tolist(), chunk.next_observations.tolist(), chunk.actions.tolist()]
    rows = zip(chunk.places, chunk.steps, *values, chunk.array("reward"), chunk.column("terminated"), strict=True)
    for place, step, before, after, action, reward, terminated in rows:
        saw = kept.of(chunk.episodes.copies[place])[chunk.episodes.ordinals[place]]
        np.testing.assert_array_equal([before, after], saw["observations"][step : step + 2])
        assert (action, reward, terminated.as_py()) == (
            saw["actions"][step],
            saw["rewards"][step],
            saw["ends"][step][0],
        )


@pytest.mark.parametrize("waiting_bytes", [0, 2**30], ids=["spilled", "in memory"])
@pytest.mark.parametrize("steps", [None, range(3, 17)])
def test_episodes_come_in_the_order_given(wide, steps, waiting_bytes, small_chunks, monkeypatch):
    monkeypatch.setattr(scan, "_WAITING_BYTES", waiting_bytes)
    store, kept = wide
    logs = logs_in(store)
    chosen = [logs[place] for place in np.random.default_rng(0).permutation(len(logs))[:60]]
    found = []
    for chunk in read(chosen, COLUMNS, steps, SMALL):
        check_rows(chunk, kept)
        found += [(chunk.episodes[place].id, step) for place, step in zip(chunk.places, chunk.steps, strict=True)]
    lengths = {episode.id: len(seen_by_loop(kept, episode)["actions"]) for episode in chosen}
    wanted = steps or range(TICKS)
    assert found == [(name, step) for name, length in lengths.items() for step in range(length) if step in wanted]


@pytest.mark.parametrize("window", [range(TICKS), range(TICKS // 3, TICKS // 2)])
def test_steps_come_by_tick_and_then_by_copy(wide, small_chunks, window):
    store, kept = wide
    index, found = EpisodeIndex.of(logs_in(store)), []
    for chunk in read_by_tick(index, COLUMNS, window):
        check_rows(chunk, kept)
        ticks, copies = index.ticks[chunk.places] + chunk.steps, index.copies[chunk.places]
        assert not found or ticks[0] > found[-1][0]
        for tick, copy, after in zip(ticks, copies, chunk.next_observations.tolist(), strict=True):
            np.testing.assert_array_equal(after, kept.returned[tick][0][copy])
            found.append((tick, copy))
    assert index.lengths.sum() == sum(len(episode["actions"]) for copy in range(COPIES) for episode in kept.of(copy))
    spans = zip(index.ticks, index.lengths, index.copies, strict=True)
    stored = [(tick, copy) for first, length, copy in spans for tick in range(first, first + length)]
    assert found == sorted(pair for pair in stored if pair[0] in window)


def test_each_row_group_is_decoded_once(wide, small_chunks, monkeypatch):
    index = EpisodeIndex.of(logs_in(wide[0])[::-1])
    total, decoded, decode = index.lengths.sum(), Counter(), TableFile._decode_group

    def counting(file, number, *how):
        decoded[file.path, number] += 1
        return decode(file, number, *how)

    monkeypatch.setattr(TableFile, "_decode_group", counting)
    monkeypatch.setattr(row_groups.RECENT_GROUPS, "get", lambda key, decode: decode())
    assert sum(map(len, read(index, COLUMNS, chunk_bytes=SMALL))) == total
    assert len(decoded) > 10
    assert set(decoded.values()) == {1}


def test_the_rows_of_any_table_come_by_episode(wide, small_chunks):
    index = EpisodeIndex.of(logs_in(wide[0])[::-2])
    pieces = list(scan.rows_by_episode(index.log, "env_steps", index.chosen, ["episode_id", "step"]))
    rows = pa.concat_tables(piece.rows for piece in pieces)
    assert len(pieces) > 1
    assert rows.to_pylist() == [{"episode_id": one.id, "step": step} for one in index for step in range(len(one))]


def test_a_read_goes_on_when_its_segments_are_merged(wide, small_chunks, store):
    copy_store(wide[0], store)
    index = EpisodeIndex.of(logs_in(store))
    chunks, scanned = read(index, COLUMNS, chunk_bytes=SMALL), index.scan("env_steps", ["step"])
    counts = [len(next(chunks)), len(next(scanned).rows)]
    row_groups.RECENT_GROUPS.clear()
    assert compact_source(open_source(store)).segments_merged
    counts[1] += sum(len(piece.rows) for piece in scanned)
    for chunk in chunks:
        check_rows(chunk, wide[1])
        counts[0] += len(chunk)
    assert counts == [index.lengths.sum()] * 2


class Drifting(gymnasium.Env):
    """Its observations leave their first layout in mid-episode, and come back to it."""

    observation_space = gymnasium.spaces.Box(-99, 99, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.full(2, self.count, np.float64 if self.count == 2 else np.float32), 1.0, self.count == 4, False, {}


def test_values_outside_the_layout_keep_their_types():
    seen, actions = [], [0, np.int32(1), 1, 0]
    with RecordEpisodes(Drifting()) as env:
        for _ in range(2):
            seen.append([env.reset()[0], *(env.step(action)[0] for action in actions)])
    (chunk,) = read(logs_in(None), COLUMNS)
    assert first_difference("before", chunk.observations.tolist(), seen[0][:-1] + seen[1][:-1]) is None
    assert first_difference("after", chunk.next_observations.tolist(), seen[0][1:] + seen[1][1:]) is None
    assert list(map(type, chunk.actions.tolist())) == list(map(type, actions * 2))


def test_format_1_gives_what_its_environment_does(small_chunks):
    golden = Path(__file__).parents[2] / "golden" / "format1" / "store"
    episode = next(log for log in logs_in(copy_store(golden, "old").path) if log.start.game == "CartPole-v1")
    env = gymnasium.make("CartPole-v1")
    before, steps = env.reset(seed=episode.start.seed)[0], 0
    for chunk in read([episode], COLUMNS, chunk_bytes=SMALL):
        stored = zip(chunk.observations.tolist(), chunk.actions.tolist(), chunk.next_observations.tolist(), strict=True)
        for observation, action, following in stored:
            np.testing.assert_array_equal(observation, before)
            np.testing.assert_array_equal(following, before := env.step(action)[0])
            steps += 1
    assert steps == len(episode) > 0


def test_the_index_has_what_the_loop_saw(wide):
    store, kept = wide
    logs = logs_in(store)[::-1]
    indexes = list(index_episodes(logs, most=25))
    saw = [seen_by_loop(kept, episode) for episode in logs]
    expected = {
        "lengths": [len(one["actions"]) for one in saw],
        "total_rewards": [sum(one["rewards"]) for one in saw],
        "finished": [any(one["ends"][-1]) for one in saw],
        "ticks": [one["value"][0] - episode.start.env_index for one, episode in zip(saw, logs, strict=True)],
    }
    for name, values in expected.items():
        assert np.concatenate([getattr(index, name) for index in indexes]).tolist() == values, name
    assert [episode.id for index in indexes for episode in index] == [episode.id for episode in logs]
    assert [index.faults() for index in indexes] == [{}] * len(indexes)


def test_an_episode_without_an_end_has_the_steps_that_are_there(store):
    cartpole_run(limit=5)
    rewrite(store, "episode_ends", lambda rows: rows.slice(1))
    index = EpisodeIndex.of(logs_in(store))
    assert (index.lengths.tolist(), index.total_rewards.tolist()) == ([5, 5], [5, 5])
    assert index.ended.tolist() == [False, True]


def second_without(step):
    return lambda rows: rows.filter(pc.or_(pc.ends_with(rows["episode_id"], "0"), pc.not_equal(rows["step"], step)))


@pytest.mark.parametrize(
    ("change", "step"),
    [(second_without(0), 0), (second_without(2), 2), (second_without(4), 4), (lambda t: t.take([*range(10), 8]), 3)],
    ids=["first", "middle", "last", "repeated"],
)
def test_a_gap_or_a_repeat_is_damage(store, change, step):
    run_id = cartpole_run(limit=5)
    rewrite(store, "env_steps", change)
    with pytest.raises(DamagedError, match=f"{run_id}-0001 is damaged: step {step} is missing"):
        list(read(logs_in(store), COLUMNS))
    assert list(EpisodeIndex.of(logs_in(store)).faults()) == [1]


@pytest.mark.parametrize(
    ("table", "edit", "fault"),
    [
        ("episode_ends", {"steps": 4}, "its end does not agree"),
        ("episode_ends", {"position": 9}, "event 6 of its sequence"),
        ("episode_starts", {"index": 7}, "its id does not go"),
        ("episode_starts", {"env": None}, "start event is not valid"),
    ],
)
def test_the_index_names_what_is_not_whole(store, table, edit, fault):
    run_id = cartpole_run(episodes=3, limit=5)
    alter(store, table, lambda row: row.update(edit), episode_id=f"{run_id}-0001")
    faults = EpisodeIndex.of(logs_in(store)).faults()
    assert list(faults) == [1]
    assert fault in str(faults[1])


def test_ids_and_numbers_convert_both_ways():
    numbers = [0, 7, 9999, 10_000, 123_456_789]
    ids = [episode_id_of("run", number) for number in numbers]
    assert episode_ids("run", np.array(numbers)).to_pylist() == ids
    strays = ["other-0001", "run-1", "run-00001", "run-", "run-00x1", "run-" + "9" * 30, "ruñ-0001", None]
    assert episode_numbers("run", pa.array(ids + strays)).tolist() == numbers + [-1] * len(strays)
