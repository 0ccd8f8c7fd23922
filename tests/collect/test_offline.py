"""Scoring a policy against the decisions of recorded episodes."""

import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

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
from tests.support.loops import gymnasium_loop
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


def test_continuous_actions_have_a_distance_and_one_query_finds_where_two_policies_differ_most():
    with start_run() as run:
        gymnasium_loop(run.wrap(gymnasium.make_vec("Pendulum-v1", 2, "sync", max_episode_steps=6)), 6)
    early, late = (score_policy(policy, run.episodes) for policy in (lambda seen: seen[:1], lambda seen: seen[2:]))
    apart = {}
    for episode in run.episodes:
        seen, actions = episode.arrays()["observations"][:-1].astype(float), episode.arrays()["actions"]
        distance = np.abs(seen[:, :1] - actions).mean()
        assert early.by_episode[episode.episode_id] == {"action_distance": pytest.approx(distance)}
        apart |= {(episode.episode_id, step): abs(row[0] - row[2]) for step, row in enumerate(seen)}
    (most,) = run.store.sql(f"""
        select episode_id, step from policy_steps a join policy_steps b using (episode_id, step)
        where a.run_id = '{early.run_id}' and b.run_id = '{late.run_id}'
        order by list_distance(a.policy_vector, b.policy_vector) desc limit 1""").to_pylist()
    assert tuple(most.values()) == max(apart, key=apart.get)


def test_the_integer_actions_of_a_logged_rollout_agree_or_do_not():
    seen, no = np.arange(4.0).reshape(4, 1), np.zeros((4, 1), bool)
    with start_run() as run:
        arrays = {"observations": seen, "actions": np.array([[0], [1], [7], [3]]), "next_observations": seen + 1}
        run.log_rollout(**arrays, rewards=seen, terminations=no, truncations=no, env_id="Counting")
    assert score_policy(lambda observation: int(observation), run.episodes).metrics == {"agreement": 0.75}


class Acts(gymnasium.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {}


def one_step(space, action):
    with RecordEpisodes(Acts(space)) as env:
        env.reset(seed=0)
        env.step(action)
    return open_store().episodes(env.run_id)


PLANE = spaces.Box(-9, 9, (2,), np.float64)
MIXED = spaces.Dict(move=PLANE, tool=spaces.Discrete(5))
ACTIONS = [
    (PLANE, np.array([1.0, 1.0]), [4, 5], 5, [4, 5]),
    (spaces.Box(0, 9, (2, 2), np.uint8), np.full((2, 2), 3, np.uint8), np.ones((2, 2), np.uint8), 4, [1] * 4),
    (spaces.Discrete(3, start=-1), -1, 1, 1, None),
    (spaces.MultiDiscrete([9] * 5), np.arange(5), np.array([0, 8, 8, 8, 8]), 2, [0, 8, 8, 8, 8]),
    (spaces.MultiBinary(2), np.array([0, 1], np.int8), [1, 1], 1, [1, 1]),
    (spaces.Text(5), "left", "right", 1, []),
    (spaces.Tuple([spaces.Discrete(4), spaces.Text(2)]), (0, "a"), (3, "a"), 1, [3]),
    (MIXED, {"move": np.zeros(2), "tool": 0}, {"tool": 4, "move": [2, 2]}, 3, [2, 2, 4]),
]


@pytest.mark.parametrize(("space", "recorded", "other", "distance", "vector"), ACTIONS, ids=lambda one: str(one)[:14])
def test_every_kind_of_action_is_scored(space, recorded, other, distance, vector):
    episodes = one_step(space, recorded)
    same, different = score_policy(lambda seen: recorded, episodes), score_policy(lambda seen: other, episodes)
    if "Box" in str(space):
        assert (same.metrics, different.metrics) == ({"action_distance": 0}, {"action_distance": distance})
    else:
        assert (same.metrics, different.metrics) == ({"agreement": 1}, {"agreement": 0})
    query = f"select agrees, distance, policy_vector from policy_steps where run_id = '{different.run_id}'"
    assert same.store.sql(query).to_pylist() == [{"agrees": False, "distance": distance, "policy_vector": vector}]


@pytest.mark.parametrize(
    ("space", "answer", "message"),
    [
        (PLANE, (np.zeros(2), None), r"numbers of the shape \(2,\)"),
        (PLANE, np.zeros((1, 2)), r"numbers of the shape \(2,\)"),
        (MIXED, {"move": np.zeros(2)}, "needs the part 'tool'"),
        (MIXED, {"move": np.zeros(3), "tool": 1}, r"numbers of the shape \(2,\)"),
        (MIXED, {"move": np.zeros(2), "tool": 5}, "from 0 to 4"),
    ],
)
def test_an_answer_of_another_form_is_refused_with_its_step(space, answer, message):
    with pytest.raises(InputError, match=f"'<lambda>' gave a bad answer at step 0 .* {message}"):
        score_policy(lambda seen: answer, one_step(space, space.sample()))


def test_a_policy_can_be_scored_on_the_unwrapped_environments_view():
    def lean(observation):
        return int(observation[2] > 0)

    with start_run() as run:
        own = gymnasium.make("CartPole-v1")
        env = run.wrap(gymnasium.wrappers.TransformObservation(own, np.negative, own.observation_space))
        seen, _ = env.reset(seed=0)
        for _ in range(8):
            seen, *_ = env.step(lean(-seen))
    assert score_policy(lean, run.episodes, observations="env").metrics == {"agreement": 1}
    assert score_policy(lean, run.episodes).metrics == {"agreement": 0}
    with pytest.raises(InputError, match="Give observations='env'"):
        score_policy(lean, run.episodes, observation="env")


def test_in_atari_that_view_is_each_of_the_consoles_screens():
    with start_run() as run:
        env = run.wrap(
            gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1), noop_max=0)
        )
        env.reset(seed=0)
        env.step(2)
    shapes = []
    score = score_policy(lambda seen: shapes.append(seen.shape) or 2, run.episodes, observations="env")
    assert score.metrics == {"agreement": 1} and shapes == [(210, 160, 3)] * 4
