"""What a policy is shown, against stock Gymnasium."""

import gymnasium
import numpy as np
import pytest

from observerbench import InputError, open_store, record, resume, score_policy
from tests.support.agents import Paddle
from tests.support.policies import Spy


class Seeing(Spy):
    def act(self, observation):
        return super().act(observation) % 3


def breakout(policy, **settings):
    return record("atari", game="breakout", policy=policy, seed=3, **{"max_steps": 12} | settings)


@pytest.mark.parametrize("kind", ["rgb", "gray84"])
def test_pixels_are_those_of_stock_gymnasium_stacked_oldest_first(kind):
    (episode,) = breakout(policy := Seeing(), observation=kind, frame_stack=3).episodes
    env = gymnasium.make("ALE/Breakout-v5", obs_type="rgb" if kind == "rgb" else "grayscale")
    if kind == "gray84":
        env = gymnasium.wrappers.ResizeObservation(env, (84, 84))
    env = gymnasium.wrappers.FrameStackObservation(env, 3)
    stock = [env.reset(seed=3)[0], *(env.step(action)[0] for action in episode.arrays("ram")["actions"][:-1])]
    assert np.abs(np.array(policy.seen, int) - stock).max() <= (kind == "gray84")  # OpenCV rounds differently
    np.testing.assert_array_equal(np.array(policy.seen)[:, -1], episode.arrays(kind)["observations"][:-1])
    assert episode.verify().ok


def test_pixels_are_not_stored(tmp_path):
    for kind in ("ram", "rgb"):
        breakout(Seeing(), observation=kind, store=kind)
    ram, rgb = (sum(file.stat().st_size for file in (tmp_path / kind).rglob("*.parquet")) for kind in ("ram", "rgb"))
    assert abs(rgb - ram) < 200


@pytest.mark.parametrize(
    "settings",
    [
        {"game": "breakout", "observation": "gray84", "frame_stack": 4},
        {"game": "breakout", "observation": Paddle(), "frame_stack": 2},
        {"game": "freeway", "observation": "objects"},
        {"game": "pong", "observation": "objects", "frame_stack": 2},
    ],
    ids=["pixels", "extractor", "freeway", "pong"],
)
def test_a_resume_and_an_offline_score_show_what_an_unbroken_run_saw(settings):
    whole = record("atari", policy=(unbroken := Seeing()), max_steps=12, store="whole", **settings)
    with pytest.raises(RuntimeError):
        record("atari", policy=Seeing(fail_at=7, error=RuntimeError()), max_steps=12, **settings)
    extractor = None if isinstance(settings["observation"], str) else Paddle()
    run = resume(open_store().episodes()[0].run_id, policy=(resumed := Seeing()), observation=extractor)
    np.testing.assert_equal([seen for seen, _ in resumed.history] + resumed.seen, unbroken.seen)
    query = "select * exclude (episode_id) from objects order by all"
    assert run.store.sql(query) == whole.store.sql(query)
    scores = score_policy(offline := Seeing(), run.episodes)
    assert scores.metrics == {"agreement": 1}
    np.testing.assert_equal(offline.seen, unbroken.seen)


def test_a_resume_needs_the_same_extractor():
    with pytest.raises(RuntimeError):
        breakout(Seeing(fail_at=2, error=RuntimeError()), observation=Paddle())
    for other in (None, Paddle("other")):
        with pytest.raises(InputError, match="recorded with the extractor 'paddle'"):
            resume(open_store().episodes()[0].run_id, policy=Seeing(), observation=other)


def test_an_extractors_observation_has_the_keys_of_pongs_and_true_velocities():
    breakout(own := Seeing(), observation=Paddle())
    record("atari_pong", policy=(pong := Seeing()), max_steps=1)
    before, now = own.seen[-2:]
    assert now.keys() == pong.seen[0].keys() and now["objects"][0].keys() == pong.seen[0]["objects"][0].keys()
    assert (now["schema_version"], now["extractor_version"]) == ("atari-extracted-objects-v1", "paddle")
    assert now["objects"][0]["velocity"] == [(now["objects"][0]["bbox"][0] - before["objects"][0]["bbox"][0]) / 4, 0]
    assert [entry["offset_raw_frames"] for entry in now["history"]] == [-12, -8, -4, 0]
    assert own.seen[0]["objects"][1]["velocity"] is None and now["objects"][1]["velocity"] == [0.25, 0]


def test_a_game_without_bundled_objects_asks_for_an_extractor():
    with pytest.raises(InputError, match="For breakout, give an extractor"):
        breakout("random", observation="objects")
