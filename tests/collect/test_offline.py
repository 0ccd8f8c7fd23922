import zlib

import gymnasium
import numpy as np
import pytest

from observerbench import (
    InputError,
    Observer,
    RecordEpisodes,
    compare_runs,
    export_episodes,
    open_store,
    record,
    score_observer,
    score_policy,
    start_run,
)
from observerbench.tasks import CurrentGap, FixedDirection, InterceptGap, evaluate_atari_pong_observer
from tests.support.agents import Steps, Talker
from tests.support.stores import copy_store

LEVEL = Observer("level", CurrentGap(), FixedDirection(1.0))


@pytest.fixture
def episodes(pong_run, store):
    return open_store(copy_store(pong_run.store.path, store)).episodes()


def test_an_offline_score_of_track_equals_the_closed_loop_run_of_the_same_games(episodes):
    config = {"episodes": 2, "seed": 5, "max_steps": 300, "store": "data/store"}
    closed = evaluate_atari_pong_observer(LEVEL, config=config, outdir="out")
    scores = score_observer(LEVEL, episodes)
    assert (
        scores.metrics == {"estimate_error": closed.metrics["estimate_error"]} and scores.metrics["estimate_error"] > 1
    )
    query = "select step, estimate, truth from observer_steps where run_id = '{}' order by episode_id, step"
    assert scores.store.sql(query.format(scores.run_id)) == scores.store.sql(query.format(closed.metadata["run_id"]))


def test_a_policy_agrees_with_its_own_recording_and_the_recording_is_unchanged(episodes, store):
    def files():
        return {path: path.read_bytes() for path in (store / "runs" / episodes[0].run_id).rglob("*") if path.is_file()}

    before = files()
    own, other = score_policy("track", episodes), score_policy(Talker(), episodes)
    assert own.metrics == {"agreement": 1} and files() == before
    ups = [float((episode.arrays()["actions"] == 2).mean()) for episode in episodes]
    comparison = compare_runs(own.run_id, other.run_id)
    assert comparison.comparable and comparison.scores[1].differences == pytest.approx([up - 1 for up in ups])
    query = f"select sum((extras ->> 'cost')::double) from policy_steps where run_id = '{other.run_id}'"
    assert own.store.sql(query)[0][0].as_py() == 150
    assert [score.metric for score in compare_runs(episodes[0].run_id).scores] == ["return"]
    assert compare_runs(own.run_id, where="seed = 6").scores[0].n == 1
    mixed = compare_runs(episodes[0].run_id, own.run_id)
    assert "task (score_policy against atari_pong)" in mixed.reasons[0] and "A limit cut" not in str(mixed.notes)


def test_scores_are_paired_by_episode_and_not_by_seed():
    first, second = (record("atari_pong", policy=name, max_steps=70).episodes for name in ("track", "random"))
    ahead = Observer("ahead", InterceptGap(), FixedDirection(1.0))
    comparison = compare_runs(score_observer(LEVEL, first + second).run_id, score_observer(ahead, first).run_id)
    assert [(score.n, score.pairs) for score in comparison.scores] == [(2, 0), (1, 1)]
    assert f"only level has {second[0].episode_id}" in comparison.reasons[0]


def test_any_pong_recording_gives_the_same_score():
    (own,) = record("atari_pong", seed=2, noop_max=0, max_steps=70).episodes
    with RecordEpisodes(gymnasium.make("ALE/Pong-v5"), "wrapped") as env:
        env.reset(seed=2)
        for action in own.arrays()["actions"]:
            env.step(action)
    export_episodes([own], "archive")
    with pytest.raises(InputError, match="read-only"):
        score_observer(LEVEL, open_store("archive").episodes())
    found = [
        score_observer(LEVEL, open_store(name).episodes(), store="scores").metrics for name in ("wrapped", "archive")
    ]
    assert found == [score_observer(LEVEL, [own]).metrics] * 2
    assert score_policy("track", open_store("wrapped").episodes()).metrics == {"agreement": 1}


def test_a_failure_keeps_the_episodes_scored_before_it(episodes):
    with pytest.raises(RuntimeError):
        score_observer(Observer("steps", Steps(fail_in=2), FixedDirection(1.0)), episodes)
    comparison = compare_runs(open_store().sql("select run_id from runs where policy = 'steps'")[0][0].as_py())
    assert (comparison.arms[0].finished, comparison.arms[0].unfinished, comparison.scores[0].n) == (1, 1, 1)


def test_what_cannot_be_scored_is_refused(episodes):
    breakout = record("atari", game="breakout", max_steps=2).episodes
    for score, message in [
        (lambda: score_observer(LEVEL, breakout), "only Pong"),
        (lambda: score_observer(CurrentGap(), episodes), "Expected an Observer"),
        (lambda: score_policy("random", episodes + breakout), "differ in their game"),
        (lambda: score_policy("track", []), "episode"),
    ]:
        with pytest.raises(InputError, match=message):
            score()
    assert open_store().sql("from runs").num_rows == 2


class Hashing:
    """Any change to its observation may change its action."""

    name = "hashing"

    def act(self, observation):
        return (zlib.crc32(np.ascontiguousarray(observation)) >> 1) & 1


def preprocessed_breakout():
    env = gymnasium.make("ale_py:ALE/Breakout-v5", frameskip=1)
    env = gymnasium.wrappers.AtariPreprocessing(env, terminal_on_life_loss=True)
    return gymnasium.wrappers.FrameStackObservation(env, 4)


@pytest.mark.parametrize(
    "make",
    [preprocessed_breakout, lambda: gymnasium.make("ale_py:ALE/Breakout-v5"), lambda: gymnasium.make("CartPole-v1")],
)
def test_an_agent_agrees_with_the_recording_of_its_own_loop(make):
    with start_run(policy="hashing") as run:
        env = run.wrap(make())
        observation, _ = env.reset(seed=0)
        for _ in range(40):
            observation, _, ended, *_ = env.step(Hashing().act(observation))
            observation = env.reset()[0] if ended else observation
    scores = score_policy(Hashing(), run.episodes)
    assert scores.metrics == {"agreement": 1}
    actions = scores.store.sql("select action from policy_steps")[0].to_pylist()
    assert len(actions) == 40 and set(actions) == {0, 1}


def test_continuous_actions_have_no_agreement():
    with RecordEpisodes(gymnasium.make("Pendulum-v1")) as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
    with pytest.raises(InputError, match="needs actions numbered from 0"):
        score_policy(Hashing(), open_store().episodes())
