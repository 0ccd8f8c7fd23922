"""Users' extractors, over recordings and while recording."""

from types import SimpleNamespace

import gymnasium
import pytest

from observerbench import InputError, RecordEpisodes, extract_objects, open_store, record
from observerbench.collect import extraction
from observerbench.recorder.atari.console import Console
from tests.support.agents import DrawnPaddle, Paddle


@pytest.fixture
def episodes():
    return record("atari", game="breakout", episodes=2, max_steps=10).episodes


def boxes(extractor, name="paddle", column="x"):
    query = (
        f"select {column} from objects where (extractor, object) = ('{extractor}', '{name}') order by episode_id, step"
    )
    return open_store().sql(query)[0].to_pylist()


def test_old_recordings_get_the_live_boxes_without_a_replay(episodes, monkeypatch):
    record("atari", game="breakout", episodes=2, max_steps=10, observation=Paddle("live"))
    monkeypatch.delattr(Console, "play")
    assert extract_objects(episodes, Paddle()) == 20
    assert boxes("paddle") == boxes("live") and len(set(boxes("live"))) > 3
    assert boxes("paddle", "count") == [*range(1, 11)] * 2


def test_running_it_again_adds_nothing_and_another_stands_beside_it(episodes):
    assert [extract_objects(some, Paddle()) for some in (episodes[:1], episodes * 2, episodes)] == [10, 10, 0]
    assert extract_objects(episodes, DrawnPaddle()) == 20
    drawn = [DrawnPaddle().extract(SimpleNamespace(rgb=each.frame(4)))[0][1] for each in episodes]
    assert boxes("drawn")[4::10] == drawn and len(boxes("paddle")) == len(boxes("drawn")) == 20
    assert all(episode.verify().ok for episode in open_store().episodes())


FAULTS = {
    "raises": lambda: 1 / 0,
    "nothing": lambda: None,
    "short": lambda: [("a", 1, 2, 3)],
    "short then long": lambda: [("a", 1, 2, 3), (4, "b", 1, 2, 3, 4)],
    "fraction": lambda: [("a", 1.5, 2, 3, 4)],
    "negative size": lambda: [("a", 1, 2, -3, 4)],
    "huge": lambda: [("a", 2**40, 2, 3, 4)],
    "unnamed": lambda: [(None, 1, 2, 3, 4)],
    "list for a name": lambda: [([], 1, 2, 3, 4)],
    "endless": lambda: iter(lambda: ("a", 1, 2, 3, 4), None),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_faulty_extractor_is_named_with_its_step_and_leaves_nothing(episodes, store, fault):
    before = set(store.rglob("*.parquet"))
    with pytest.raises(InputError, match=f"extractor 'paddle' .* at step 3 of {episodes[1].episode_id}"):
        extract_objects(episodes, Paddle(fault=fault))
    assert set(store.rglob("*.parquet")) == before


def test_after_a_fault_whole_episodes_stay_and_the_rest_can_be_added(episodes, monkeypatch):
    monkeypatch.setattr(extraction, "_SEGMENT_STEPS", 5)
    with pytest.raises(InputError):
        extract_objects(episodes, Paddle(fault=FAULTS["raises"]))
    assert len(boxes("paddle")) == 10
    assert extract_objects(episodes, Paddle()) == 10


def test_a_live_fault_keeps_the_steps_before_it_with_their_objects():
    with pytest.raises(InputError, match=r"'paddle' gave the bad box .* at step 3"):
        record("atari", game="breakout", episodes=2, max_steps=5, observation=Paddle(fault=FAULTS["short"]))
    assert [len(episode) for episode in open_store().episodes()] == [5, 3] and len(boxes("paddle")) == 8


def test_only_atari_has_objects():
    with RecordEpisodes(gymnasium.make("CartPole-v1")) as env:
        env.reset(seed=0)
        env.step(0)
    with pytest.raises(InputError, match="Atari"):
        extract_objects(open_store().episodes(), Paddle())


def test_lost_lives_are_where_gymnasium_counts_them_however_the_game_was_recorded():
    (episode,) = record("atari", game="breakout", seed=1).episodes
    with RecordEpisodes(gymnasium.make("ALE/Breakout-v5")) as env:
        lives = [env.reset(seed=1)[1]["lives"]]
        lives += [env.step(action)[4]["lives"] for action in episode.arrays("ram")["actions"]]
    lost = [step for step in range(len(episode)) if lives[step + 1] < lives[step]]
    query = "select list(step order by step) from events where event = 'life_lost' group by episode_id"
    assert len(lost) == 5 and open_store().sql(query)[0].to_pylist() == [lost, lost]
    assert extract_objects(open_store().episodes(), Paddle()) == 2 * len(episode)
    assert boxes("paddle")[: len(episode)] == boxes("paddle")[len(episode) :]
