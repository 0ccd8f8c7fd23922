"""A whole run is damaged if it has lost an episode, and an excerpt of one is not."""

import shutil
from pathlib import Path

import gymnasium
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from gymnasium import wrappers

from observerbench import export_episodes, open_store, record, start_run, sync_store, verify_episodes
from observerbench.replay import verify
from observerbench.replay.episodes.index import POSITIONED
from tests.golden.make import FOLDER
from tests.support.stores import alter, rewrite, small_segments


def train(ticks=9):
    """Record two copies, with three episodes each, and return the ids."""
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync", max_episode_steps=2))
        envs.reset(seed=0)
        for _ in range(ticks):
            envs.step([0, 1])
    return [episode.episode_id for episode in run.episodes]


def remove(store, ids, tables=POSITIONED):
    for table in tables:
        rewrite(store, table, lambda rows: rows.filter(~pc.field("episode_id").isin(ids)))


def uncount(store):
    """Make the run's end like that of one whose workers recorded too."""
    alter(store, "run_ends", lambda row: row.update(episodes=None))


def faults(store=None):
    return [result for result in verify_episodes(open_store(store).episodes()) if not result.ok]


@pytest.mark.parametrize("lost", [[0], [2], [5], [2, 3]])
def test_a_lost_episode_is_named_wherever_it_was(lost, store, obench):
    ids = train()
    remove(store, [ids[number] for number in lost])
    (fault,) = faults()
    assert (fault.outcome, fault.episode_id) == ("damaged", ids[lost[0]]) and ids[lost[-1]] in fault.detail
    assert f"{ids[lost[0]]}  damaged" in obench("replay", "--verify", status=1).out


def test_without_a_count_a_gap_in_a_copys_ordinals_shows_the_loss(store):
    ids = train()
    uncount(store)
    remove(store, [ids[3]])
    (fault,) = faults()
    assert fault.episode_id == ids[3] and "copy 1 has no episode of ordinal 1" in fault.detail


def test_a_copy_that_went_on_after_an_error_is_sound(store):
    with start_run() as run:
        env = run.wrap(gymnasium.make("CartPole-v1"))
        env.reset(seed=0), env.step(0)
        with pytest.raises(AssertionError):
            env.step(7)
        with pytest.warns(Warning, match="after an error"):
            env.step(0)
        env.reset(seed=1), env.step(0)
    uncount(store)
    assert pq.read_table(next(store.rglob("episode_starts.parquet")))["ordinal"].to_pylist() == [0, 2]
    assert not faults()


def test_a_finished_recording_counts_its_games(store):
    last = record("atari", game="breakout", episodes=2, max_steps=2).episodes[1].episode_id
    remove(store, [last])
    assert [(fault.episode_id, fault.outcome) for fault in faults()] == [(last, "damaged")]


@pytest.mark.parametrize(("number", "is_counted"), [(2, False), (5, True)])
def test_a_lost_end_is_damage(number, is_counted, store):
    ids = train(ticks=7)  # the last two episodes are cut short, so only the count shows that they had ends
    if not is_counted:
        uncount(store)
    remove(store, [ids[number]], ["episode_ends"])
    assert [(fault.episode_id, fault.outcome) for fault in faults()] == [(ids[number], "damaged")]


def test_some_of_a_runs_episodes_are_verified_without_a_look_at_the_others(store, monkeypatch):
    ids = train()
    remove(store, [ids[2]])
    monkeypatch.delattr(verify, "gaps_in")
    assert open_store().episode(ids[5]).verify().ok


def test_an_excerpt_stays_sound_through_import_export_and_sync(obench):
    train()
    export_episodes(open_store().episodes()[::2], "first")
    obench("import", "first", "--store", "other")
    export_episodes(open_store("other").episodes(), "second")
    sync_store(bucket := Path("bucket").absolute().as_uri(), store="other")
    for place in ("first", "other", "second", bucket):
        assert "3 match" in obench("replay", "--all", "--store", place).err


def test_a_whole_run_is_not_made_an_excerpt_by_an_export_or_by_importing_a_part_of_itself(store, obench):
    ids = train()
    export_episodes(open_store().episodes()[:1], "part")
    obench("import", "part")
    remove(store, [ids[2]])
    export_episodes(open_store().episodes(), "rest")
    for place in (store, "rest"):
        assert "1 damaged" in obench("replay", "--all", "--store", place, status=1).err


def test_salvage_names_a_lost_episode_and_leaves_a_sound_archive(store, obench):
    ids = train()
    remove(store, [ids[2]])
    assert ids[2] in obench("export", "--all", "--salvage", "--out", "saved").err
    assert "5 match" in obench("replay", "--all", "--store", "saved").err


def test_an_older_run_is_not_damaged_by_a_gap_and_the_result_says_what_is_absent():
    shutil.copytree(FOLDER / "format2" / "store", "golden")
    first, second, *_ = open_store("golden").episodes(where="game = 'Pendulum-v1'")
    remove("golden", [second.episode_id])
    results = verify_episodes(open_store("golden").episodes(first.run_id))
    assert len(results) == 3 and all(results)
    assert [f"lacks episode {second.episode_id}" in (result.detail or "") for result in results] == [False, True, False]


def test_an_archive_carries_both_views_and_a_vectors_states(obench):
    with small_segments(40), start_run() as run:
        envs = run.wrap(wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2)))
        envs.reset(seed=0)
        for tick in range(60):
            if tick == 5:
                envs.unwrapped.gravity = 3.0
            envs.step(envs.action_space.sample())
    export_episodes(run.episodes, "archive")
    obench("import", "archive", "--store", "other")
    steps = "from steps order by episode_id, step"
    for place in ("archive", "other"):
        assert any(Path(place).rglob("vector_states.parquet"))
        assert open_store(place).sql(steps).equals(open_store().sql(steps))
        obench("replay", "--all", "--store", place)


def test_many_episodes_with_one_cause_get_one_line_and_a_count(obench, monkeypatch):
    ids = train()
    monkeypatch.delitem(gymnasium.registry, "CartPole-v1")
    ended = obench("replay", "--verify", status=3)
    (line,) = ended.out.splitlines()
    assert line.startswith(f"{ids[0]} and 5 more  cannot verify") and "6 cannot verify" in ended.err
    assert len(obench("replay", "--json", status=3).json()) == 6


def test_divergences_are_counted_by_their_cause(store, obench):
    ids = train()
    for episode_id in ids[:5]:
        alter(store, "env_steps", lambda row: row.update(reward=0.0), episode_id=episode_id, step=1)
    alter(store, "episode_starts", lambda row: row.update(game="other"), episode_id=ids[5])
    heads = [line for line in obench("replay", status=1).out.splitlines() if not line.startswith(" ")]
    assert heads == [
        f"{ids[0]} and 4 more  diverged, the first at step 1, channel rewards",
        f"{ids[5]}  diverged at step 0, channel start",
    ]
