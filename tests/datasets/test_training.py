import pickle
from collections import Counter

import gymnasium
import numpy as np
import pytest

from observerbench import InputError, open_store, record, transition_batches
from observerbench.replay.gray import luminance
from observerbench.schemas.errors import DivergedError
from tests.datasets.helpers import Counting, play, recorded, stock
from tests.support.stores import alter, rewrite


def drawn(batches):
    return [pair for batch in batches for pair in zip(batch["episode_ids"], batch["steps"].tolist(), strict=True)]


def every_step(episodes):
    return Counter((episode.episode_id, step) for episode in episodes for step in range(len(episode)))


@pytest.mark.parametrize("kind", ["rgb", "ram"])
def test_arrays_equal_what_stock_gymnasium_returns(plain_run, kind):
    arrays = plain_run.episodes[1].arrays(None if kind == "rgb" else kind)
    env = stock(obs_type=kind)
    first, _ = env.reset(seed=6)
    observations, rewards, terminations, *_ = zip(*map(env.step, arrays["actions"]), strict=True)
    assert np.array_equal(arrays["observations"], [first, *observations])
    assert (arrays["rewards"].tolist(), arrays["terminations"].tolist()) == (list(rewards), list(terminations))
    assert arrays["rewards"].any()
    assert arrays["truncations"].tolist() == [False] * 79 + [True]


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "ALE/AirRaid-v5"])
def test_gray84_is_within_one_level_of_gymnasiums_preprocessing(store, name):
    (episode,) = recorded(stock(name), store, [1], steps=30, choose=lambda step: step % 6)
    preprocessed = gymnasium.wrappers.AtariPreprocessing(stock(name), frame_skip=1, noop_max=0)
    (expected,) = play(preprocessed, [1], 30, lambda step: step % 6)
    difference = np.abs(episode.arrays("gray84")["observations"].astype(int) - expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.01
    assert np.array_equal(luminance(episode.frame(30)), preprocessed.unwrapped.ale.getScreenGrayscale())


def test_object_arrays_hold_the_objects_view_and_survive_a_lost_end(pong):
    episode = pong.episodes()[0]
    rows = pong.sql(
        f"""select present::int, x, y, width, height, (vx is not null)::int, vx, vy from objects
        where episode_id = '{episode.episode_id}'
        order by step, list_position(['player', 'opponent', 'ball'], object)"""
    )
    features = episode.arrays("objects")["observations"]
    assert np.array_equal(features[:-1].reshape(-1, 8).T, [column.fill_null(0).to_numpy() for column in rows.columns])
    rewrite(pong, "episode_ends", lambda rows: rows.slice(1))
    assert pong.episodes()[0].end_reason == "interrupted"
    assert np.array_equal(pong.episodes()[0].arrays("objects")["observations"], features)


def test_a_terminated_episode_is_not_truncated(store):
    arrays = recorded(Counting(), store, [1])[0].arrays()
    assert (arrays["terminations"].tolist(), arrays["truncations"].tolist()) == ([True], [False])


@pytest.mark.parametrize(("kind", "depth"), [("rgb", None), ("gray84", 4), ("ram", 1), ("objects", 3)])
def test_each_transition_comes_once_with_the_frames_of_its_own_episode(pong_run, plain_run, kind, depth):
    episodes = [pong_run.episodes[0], plain_run.episodes[0]]
    arrays = {episode.episode_id: episode.arrays(kind) for episode in episodes}
    batches = list(transition_batches(episodes, 50, observations=kind, frame_stack=depth, buffer_size=128))
    assert [len(batch["steps"]) for batch in batches] == [50] * 7 + [30]
    assert Counter(drawn(batches)) == every_step(episodes)
    offsets = 0 if depth is None else np.arange(1 - depth, 1)
    for batch in batches:
        for row, (name, step) in enumerate(drawn([batch])):
            own = arrays[name]
            assert np.array_equal(batch["observations"][row], own["observations"][np.maximum(step + offsets, 0)])
            assert np.array_equal(
                batch["next_observations"][row], own["observations"][np.maximum(step + 1 + offsets, 0)]
            )
            assert all(
                batch[key][row] == own[key][step] for key in ("actions", "rewards", "terminations", "truncations")
            )


@pytest.mark.parametrize("game", ["enduro", "qbert"])
def test_rgb_batches_of_other_games_and_of_snapshot_starts_hold_the_exact_screens(game):
    (whole,) = record("atari", game=game, policy="random", max_steps=120).episodes
    whole.snapshot(100).save("root.msgpack")
    for episode in (whole, *record(from_snapshot="root.msgpack", policy="random", max_steps=9).episodes):
        screens, (batch,) = episode.arrays()["observations"], transition_batches([episode], 120)
        assert np.array_equal(batch["observations"], screens[batch["steps"]])
        assert np.array_equal(batch["next_observations"], screens[batch["steps"] + 1])


def test_the_order_is_shuffled_and_depends_only_on_the_seed(pong_run):
    def order(episodes, seed):
        return drawn(transition_batches(episodes, observations="ram", seed=seed, buffer_size=200))

    first = order(pong_run.episodes, 1)
    assert first == order(pickle.loads(pickle.dumps(pong_run.episodes[::-1])), 1)
    assert first != order(pong_run.episodes, 2)
    assert len({name for name, _ in first[:300]}) == 2
    assert np.mean(np.diff([step for _, step in first]) == 1) < 0.05


@pytest.mark.parametrize("case", ["one pong episode", "qbert", "few", "many"])
def test_shards_are_disjoint_and_complete_whatever_their_seeds(pong_run, store, case):
    episodes = {
        "one pong episode": lambda: pong_run.episodes[:1],
        "qbert": lambda: record("atari", game="qbert", policy="random", episodes=3, max_steps=70).episodes,
        "few": lambda: recorded(Counting(), store, range(3)),
        "many": lambda: recorded(Counting([3] * 40), store, range(40)),
    }[case]()
    shards = [drawn(transition_batches(episodes, frame_stack=2, seed=i, shard=i, shards=3)) for i in range(3)]
    assert all(shards)
    assert Counter(pair for shard in shards for pair in shard) == every_step(episodes)


def test_regenerated_screens_are_checked_against_the_digests(pong):
    alter(pong, "atari_steps", lambda row: row.update(screen_digest=1), step=75)
    episodes = open_store(pong).episodes()
    for read in (episodes[0].arrays, lambda: list(transition_batches(episodes[:1]))):
        with pytest.raises(DivergedError, match="at step 75"):
            read()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"frame_stack": 1.5}, "frame_stack must be"),
        ({"shard": 2, "shards": 2}, "no shard 2 of 2"),
        ({"observations": "grey84"}, "Did you mean 'gray84'"),
        ({"episodes": []}, "No episodes"),
        ({"episodes": ["abc-0000"]}, "Expected episodes"),
    ],
)
def test_bad_arguments_are_refused_before_any_batch(plain_run, arguments, message):
    with pytest.raises(InputError, match=message):
        transition_batches(**{"episodes": plain_run.episodes} | arguments)
