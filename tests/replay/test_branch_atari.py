"""`Episode.branch` in every stored form of an Atari game."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from observerbench import (
    CannotVerifyError,
    Decision,
    InputError,
    RecordEpisodes,
    branch_episodes,
    open_store,
    record,
    record_branch,
    score_policy,
    start_run,
)
from observerbench.policies.pong.track import Track
from observerbench.recorder.atari.emulator import ale_py
from tests.support.agents import Paddle
from tests.support.atari_wrappers import own_wrappers
from tests.support.branches import assert_as_bare, check_agents_episodes, exported, repeated, scripted
from tests.support.loops import gymnasium_loop, single_loop

ale_py()


def breakout(**arguments):
    return gymnasium.make("ALE/Breakout-v5", **arguments)


def preprocessed(limit=None, **arguments):
    env = wrappers.AtariPreprocessing(breakout(frameskip=1, max_episode_steps=limit), noop_max=3, **arguments)
    return wrappers.FrameStackObservation(env, 3)


def own_stack():
    return own_wrappers(breakout(frameskip=1))


def in_a_vector(make):
    return lambda: gymnasium.vector.SyncVectorEnv([make])


AGENTS = {
    "no wrappers": in_a_vector(lambda: breakout(max_episode_steps=40, obs_type="ram")),
    "game over": in_a_vector(
        lambda: wrappers.AtariPreprocessing(breakout(frameskip=1, max_num_frames_per_episode=150))
    ),
    "inner limit": in_a_vector(lambda: preprocessed(limit=141)),
    "outer limit": in_a_vector(lambda: wrappers.TimeLimit(preprocessed(), 35)),
    "lives": in_a_vector(lambda: preprocessed(terminal_on_life_loss=True)),
    "ale": lambda: gymnasium.make_vec("ALE/Breakout-v5", 1, max_num_frames_per_episode=150),
    "ale lives": lambda: gymnasium.make_vec("ALE/Breakout-v5", 1, episodic_life=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)
def test_the_recorded_actions_give_the_rest_of_the_agents_episode(make):
    with start_run() as run:
        gymnasium_loop(run.wrap(make()), 100)
    parent = run.episodes[min(1, len(run.episodes) - 1)]
    child = check_agents_episodes(parent)
    check_agents_episodes(child)
    with child.env_at(2) as env:
        np.testing.assert_array_equal(env.current_observation, child.arrays("agent")["observations"][2])
    assert parent in exported([child])


@pytest.mark.slow
def test_a_game_under_the_users_wrappers_goes_on_in_those():
    with start_run() as run:
        single_loop(run.wrap(own_stack()), 70)
    parent = run.episodes[0]
    with pytest.raises(CannotVerifyError, match="no make_env"):
        parent.branch(20, lambda observation: 0)
    check_agents_episodes(parent, own_stack, most=2)
    samples = [parent.branch(12, scripted([2, 3] * 30), 3, 12, make_env=own_stack).episodes for _ in range(2)]
    executed = [[[child.step(at)["executed_actions"] for at in range(len(child))] for child in run] for run in samples]
    assert executed[0] == executed[1] and len(set(map(str, executed[0]))) == 3
    assert all(child.verify().ok for child in samples[0])


def test_a_branch_at_the_wrappers_own_steps_begins_at_the_agents_next():
    with start_run() as run:
        single_loop(run.wrap(preprocessed()), 5)
    arrays, policy = run.episodes[0].arrays("agent"), scripted([0])
    run.episodes[0].branch(0, policy, max_steps=1)
    np.testing.assert_array_equal(policy.seen, arrays["observations"][:1])
    assert run.store.sql("select max(parent_step) from episodes")[0].to_pylist() == [arrays["steps"][0]] != [0]


@pytest.mark.parametrize("game", ["Breakout", "Qbert"])
def test_the_unwrapped_game_branches_from_within_a_decision(game):
    def bare():
        return gymnasium.make(f"ALE/{game}-v5", frameskip=1, max_episode_steps=50)

    with start_run() as run:
        single_loop(run.wrap(wrappers.AtariPreprocessing(bare(), noop_max=0)), 13)
    parent, actions = run.episodes[0], [1, 2, 3] * 20
    (child,) = parent.branch(10, scripted(actions), observations="env").episodes
    stock = bare()
    stock.reset(seed=0)
    for action in parent.arrays("env")["actions"][:10]:
        stock.step(action)
    assert_as_bare(child, stock, actions)
    assert (len(child), child.end_reason) == (40, "truncated") and child.verify().ok


def test_only_a_branch_of_the_agents_view_has_an_agent_return():
    with start_run() as run:
        single_loop(run.wrap(gymnasium.make("ALE/Pong-v5", obs_type="ram")), 61)
    for view in ("agent", "env"):
        assert run.episodes[0].branch(60, lambda observation: 0, max_steps=9, observations=view).episodes[0].verify().ok
    returns = run.store.sql("select total_reward, agent_return from episodes where task = 'branch'").to_pydict()
    assert returns == {"total_reward": [-1, -1], "agent_return": [-1, None]}


@pytest.mark.slow
@pytest.mark.parametrize("obs_type", ["rgb", "grayscale", "ram"])
def test_a_stock_game_goes_on_as_stock_gymnasium_does(obs_type):
    with RecordEpisodes(breakout(obs_type=obs_type, max_episode_steps=20)) as env:
        single_loop(env, 20)
    parent, stock = open_store().episodes()[0], breakout(obs_type=obs_type, max_episode_steps=20)
    repeated(repeated(parent, 6), 3)
    stock.reset(seed=0)
    for action in parent.arrays("ram")["actions"][:6]:
        stock.step(action)
    assert_as_bare(parent.branch(6, scripted([1, 3] * 7)).episodes[0], stock, [1, 3] * 7)


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "atari", "game": "breakout"},
        {"task": "atari", "game": "breakout", "observation": "gray84", "frame_stack": 4},
        {"task": "atari_pong"},
        {"task": "atari_pong", "frame_stack": 3},
        {"task": "atari_freeway"},
    ],
    ids=str,
)
def test_on_our_console_a_policy_is_shown_what_the_parents_was(settings):
    class Recorded:
        name, act = "recorded", staticmethod(scripted(actions := [1, 2, 1, 0, 2] * 6))

    (parent,) = record(policy=Recorded(), max_steps=30, **settings).episodes
    seen = Recorded.act.seen
    (child,) = parent.branch(20, policy := scripted(Recorded.actions[20:]), max_steps=10).episodes
    (grandchild,) = child.branch(1, later := scripted(Recorded.actions[21:]), max_steps=9).episodes
    score_policy(scored := scripted([0] * 9), [grandchild])
    np.testing.assert_equal([policy.seen, later.seen, scored.seen], [seen[20:], seen[21:], seen[21:]])
    np.testing.assert_array_equal(grandchild.arrays("ram")["observations"], parent.arrays("ram")["observations"][21:])
    if settings["task"] != "atari_freeway":
        np.testing.assert_array_equal(*(one.arrays("agent")["observations"][-10:] for one in (grandchild, parent)))
    assert len(exported([grandchild])) == 3


def test_pongs_samples_are_those_of_its_stored_branches():
    (parent,) = record("atari_pong", seed=2, max_steps=41).episodes
    branch_episodes([parent], warmup=40, samples=3, horizon=40)
    (root,) = set(open_store().sql("select root_id from branches")[0].to_pylist())

    class UpAndThenTrack:
        name = "up"

        def reset(self, seed):
            self.first = [Decision(2)]

        def act(self, observation):
            return self.first.pop() if self.first else Track().act(observation)

    children = parent.branch(40, UpAndThenTrack(), samples=3, max_steps=10).episodes
    executed = [[child.step(at)["executed_actions"] for at in range(10)] for child in children]
    for sample, child in enumerate(children):
        stored = record_branch(root, action=2, sample=sample)
        assert executed[sample] == [stored.step(at)["executed_actions"] for at in range(10)]
        assert child.verify().ok and child.labels == {"sample": sample}
    assert len(set(map(str, executed))) == 3


def test_objects_of_an_extractor_are_not_guessed_at():
    (parent,) = record("atari", game="breakout", policy="random", observation=Paddle(), max_steps=5).episodes
    with pytest.raises(CannotVerifyError, match="extractor"):
        parent.branch(2, lambda observation: 0)
    (child,) = parent.branch(2, policy := scripted([0]), max_steps=1, observations="env").episodes
    np.testing.assert_array_equal(policy.seen, [parent.frame(2)])
    assert child.verify().ok


@pytest.mark.slow
def test_a_game_that_is_stored_as_values_draws_its_sticky_actions_afresh():
    with RecordEpisodes(wrappers.FlattenObservation(breakout(obs_type="ram"))) as env:
        single_loop(env, 6)
    (parent,) = open_store().episodes()
    repeated(parent, 2)
    children = parent.branch(2, scripted([2, 3] * 15), 3, 10).episodes
    assert len({child.arrays()["observations"].tobytes() for child in children}) == 3
    assert all(child.verify().ok for child in children)


def test_ales_vector_that_is_stored_as_values_has_one_sample():
    with start_run() as run, pytest.warns(match="recorded as values"):
        gymnasium_loop(run.wrap(gymnasium.make_vec("ALE/Breakout-v5", 1, life_loss_info=True)), 6)
    repeated(run.episodes[0], 2)
    assert run.store.sql("select distinct reward_source from episodes")[0].to_pylist() == ["wrapped"]
    with pytest.raises(InputError, match="just one sample"):
        run.episodes[0].branch(2, lambda observation: 0, samples=2)
