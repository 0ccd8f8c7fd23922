"""Branches in MuJoCo, Box2D, MiniGrid, SB3's Atari stack and PettingZoo, against parents and bare environments."""

from contextlib import closing
from copy import deepcopy
from functools import partial

import envpool
import gymnasium
import minigrid  # noqa: F401
import numpy as np
import pettingzoo
import pytest
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from observerbench import CannotVerifyError, Decision, InputError, open_store, score_policy, start_run, verify_episodes
from tests.support.branches import assert_as_bare, check_agents_episodes, exported, repeated, scripted
from tests.support.loops import sb3_loop, single_loop
from tests.support.multi_agent import make_game, play
from tests.support.stacks import cleanrl_continuous

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")

DRAWS_IN_STEPS = {
    "Hopper-v5": False,
    "Ant-v5": False,
    "LunarLander-v3": True,
    "BipedalWalker-v3": False,
    "MiniGrid-DoorKey-5x5-v0": False,
    "MiniGrid-Dynamic-Obstacles-16x16-v0": True,
}


def made(name, **options):
    return gymnasium.make(name, max_episode_steps=14, **options)


def drawn_actions(space, count, seed):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


@pytest.mark.parametrize("name", DRAWS_IN_STEPS)
def test_a_branch_equals_its_parent_or_a_bare_environment(name):
    """The parent is a later episode, which began without a seed. MiniGrid only turns in it, so as not to collide."""
    bare = made(name)
    space = gymnasium.spaces.Discrete(2) if "MiniGrid" in name else bare.action_space
    recorded, others = drawn_actions(space, 28, 0), drawn_actions(space, 14, 1)

    def play_to_the_first_step(env):
        env.reset(seed=1)
        for action in recorded[:14]:
            if any(env.step(action)[2:4]):
                break
        env.reset()

    def play_to_the_root(env):
        play_to_the_first_step(env)
        for action in recorded[14:19]:
            env.step(action)

    with start_run() as run, closing(run.wrap(made(name))) as env:
        play_to_the_root(env)
        for action in recorded[19:]:
            if any(env.step(action)[2:4]):
                break
    parent = run.episodes[1]
    child = repeated(parent, 5)
    play_to_the_root(bare)
    (other,) = parent.branch(5, scripted(others)).episodes
    assert_as_bare(other, bare, others)
    assert other.finished and other.arrays()["actions"].tolist() != child.arrays()["actions"].tolist()
    samples = parent.branch(5, lambda observation: others[1] if "Lunar" not in name else 2, 3).episodes
    seen = [episode.arrays()["observations"] for episode in samples]
    distinct = {(one["image"] if isinstance(one, dict) else one).tobytes() for one in seen}
    assert len(distinct) == (3 if DRAWS_IN_STEPS[name] else 1)
    exported([other, *samples])
    if "v5" not in name:  # MuJoCo draws only with OpenGL
        play_to_the_first_step(drawing := made(name, render_mode="rgb_array"))
        for action in recorded[14:22]:  # Box2D's pictures depend on the earlier ones, the parent's included
            drawing.render()
            drawing.step(action)
        np.testing.assert_array_equal(child.frame(3), drawing.render())


def test_mujoco_goes_on_under_normalising_wrappers():
    def make():
        return cleanrl_continuous(made("Hopper-v5"))

    with start_run() as run:
        single_loop(run.wrap(make()), 30)
    assert repeated(run.episodes[1], 4, make_env=make).verify().ok


def test_an_environment_in_jax_draws_afresh():
    with start_run() as run:
        single_loop(run.wrap(gymnasium.make("tabular/Blackjack-v0")), 1)
    samples = run.episodes[0].branch(0, lambda observation: 1, samples=3, max_steps=1).episodes
    assert len({episode.arrays()["observations"].tobytes() for episode in samples}) == 3
    assert samples[2].verify().ok


def test_under_sb3s_vector_wrappers_the_unwrapped_environment_branches():
    with start_run() as run:
        sb3_loop(run.wrap(VecNormalize(make_vec_env(partial(made, "Hopper-v5"), 2))), 30)
    parent = run.episodes[2]
    with pytest.raises(CannotVerifyError, match='observations="env"'):
        parent.branch(4, np.zeros_like)
    exported([repeated(parent, 4, "env")])


def test_sb3s_atari_stack_gives_the_rest_of_each_life():
    with start_run() as run:
        sb3_loop(run.wrap(VecFrameStack(make_atari_env("ale_py:BreakoutNoFrameskip-v4", seed=0), 4)), 110)
    child = check_agents_episodes(run.episodes[0])
    assert child.arrays("agent")["terminations"][-1]


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    ("task", "settings", "source"),
    [
        ("CartPole-v1", {}, "environment"),
        ("Breakout-v5", {}, "environment"),
        ("Pong-v5", {"reward_clip": True}, "wrapped"),
    ],
)
def test_a_copy_of_envpool_has_one_sample(task, settings, source):
    with start_run() as run:
        pool = run.wrap(envpool.make_gymnasium(task, num_envs=2, seed=0, max_episode_steps=8, **settings))
        pool.reset()
        for step in range(18):
            pool.step(np.full(2, step % 2))
    parent = run.episodes[-1]
    exported([child := repeated(parent, 3)])
    np.testing.assert_array_equal(child.frame(1), parent.frame(4))
    assert run.store.sql("select reward_source from episodes where task = 'branch'")[0].to_pylist() == [source]
    with pytest.raises(InputError, match="just one sample"):
        parent.branch(3, lambda observation: 0, samples=2)


PARALLEL, TURNS = partial(partial, make_game, "parallel"), partial(partial, make_game, "aec")
GAMES = {
    "simple_spread": PARALLEL("mpe/simple_spread", max_cycles=7),
    "simple_spread in turns": TURNS("mpe/simple_spread", max_cycles=4, continuous_actions=True),
    "connect four": TURNS("classic/connect_four"),
    "pistonball": PARALLEL("butterfly/pistonball", n_pistons=8, max_cycles=6),
    "knights": PARALLEL("butterfly/knights_archers_zombies", spawn_delay=1, max_cycles=12),
    "pursuit in turns": TURNS("sisl/pursuit", n_pursuers=2, n_evaders=9, x_size=8, y_size=8, max_cycles=6),
}


def recorded_game(make):
    with start_run() as run, closing(run.wrap(make())) as env:
        game = play(env, seed=3)
    return run.episodes[0], game


def stored_steps(episode, first=0):
    """Return what SQL has of each agent's steps from `first` on, apart from rows in which nothing happened to one."""
    return (
        open_store()
        .sql(f"""
        select step - {first} as step, agent, observation_vector, action_vector, reward, terminated, truncated
        from agent_steps where episode_id = '{episode.episode_id}' and step >= {first}
            and (action_vector is not null or reward != 0 or terminated or truncated)
        order by all""")
        .to_pylist()
    )


@pytest.mark.parametrize("make", GAMES.values(), ids=GAMES)
def test_the_recorded_actions_give_the_rest_of_a_game(make):
    parent, game = recorded_game(make)
    (child,) = parent.branch(3, scripted([one for one in game.given[3:] if one is not None])).episodes
    assert (len(child), child.end_reason) == (len(parent) - 3, parent.end_reason)
    assert stored_steps(child) == stored_steps(parent, 3) != []
    np.testing.assert_array_equal(child.frame(1), parent.frame(4))
    (grandchild,) = child.branch(1, scripted([one for one in game.given[4:] if one is not None])).episodes
    assert stored_steps(grandchild) == stored_steps(parent, 4)
    assert set(exported([grandchild])) == {parent, child, grandchild}


class MasksInInfos(pettingzoo.utils.BaseParallelWrapper):
    """Forbids another action at each step, by a mask in each agent's info."""

    def reset(self, seed=None, options=None):
        self.time = 0
        return super().reset(seed=seed, options=options)[0], self.masks()

    def step(self, actions):
        self.time += 1
        return *super().step(actions)[:4], self.masks()

    def masks(self):
        return {agent: {"action_mask": np.int8(np.arange(3) != self.time % 3)} for agent in self.possible_agents}


def test_a_branch_of_a_parallel_game_keeps_the_masks_of_its_infos():
    def make():
        return MasksInInfos(make_game("parallel", "classic/rps", max_cycles=6))

    parent, game = recorded_game(make)
    (child,) = parent.branch(2, scripted(game.given[2:]), make_env=make).episodes
    masks = child.arrays(agent="player_0")["observations"]["action_mask"]
    assert masks.argmin(axis=1).tolist() == [2, 0, 1, 2, 0]
    assert child.verify(make_env=make).ok


def last_legal(space, observation):
    if isinstance(space, gymnasium.spaces.Box):
        return space.high
    return int(np.flatnonzero(observation["action_mask"])[-1] if isinstance(observation, dict) else space.n - 1)


def bare_returns(env, given, policies):
    """Play these actions and then the policies in a plain loop, and return each agent's rewards after the actions."""
    returns, observations = dict.fromkeys(env.possible_agents, 0.0), env.reset(seed=3)
    for action in given:
        observations = env.step(action)
    while env.agents:
        if isinstance(env, pettingzoo.AECEnv):
            observation, _, terminated, truncated, _ = env.last()
            env.step(None if terminated or truncated else policies[env.agent_selection](observation))
            rewards = env.rewards
        else:
            observations = env.step({agent: policies[agent](observations[0][agent]) for agent in env.agents})
            rewards = observations[1]
        for agent, reward in rewards.items():
            returns[agent] += reward
    return returns


@pytest.mark.parametrize("make", GAMES.values(), ids=GAMES)
def test_a_policy_for_each_agent_gets_what_it_would_in_a_bare_game(make):
    parent, game = recorded_game(make)
    bare, seen = make(), {"bare": [], "branch": []}

    def policies(where):
        def act(agent, observation):
            seen[where].append((agent, deepcopy(observation)))
            return last_legal(bare.action_space(agent), observation)

        return {agent: partial(act, agent) for agent in bare.possible_agents}

    returns = bare_returns(bare, game.given[:3], policies("bare"))
    (child,) = parent.branch(3, policies("branch")).episodes
    np.testing.assert_equal(seen["branch"], seen["bare"])
    found = open_store().sql(
        f"select agent, sum(reward) from agent_steps where episode_id = '{child.episode_id}' group by all"
    )
    assert dict(zip(*found.to_pydict().values(), strict=True)) == pytest.approx(returns)
    assert child.finished and child.verify().ok


def test_a_games_samples_draw_afresh_and_alike_each_time():
    parent, _ = recorded_game(GAMES["pursuit in turns"])
    one, other = (parent.branch(2, lambda observation: 4, samples=3, max_steps=6).episodes for _ in range(2))
    seen = [[str(stored_steps(episode)) for episode in run] for run in (one, other)]
    assert seen[0] == seen[1] and len(set(seen[0])) == 3
    assert {(len(episode), episode.end_reason) for episode in one} == {(6, "step_limit")}
    assert all(verify_episodes(one))


def test_a_team_logs_each_agents_extras_and_must_have_a_policy_for_every_agent():
    parent, _ = recorded_game(GAMES["connect four"])
    team = {"player_0": lambda observation: Decision(0, extras={"value": 0.5}), "player_1": lambda observation: 1}
    (child,) = parent.branch(0, team).episodes
    np.testing.assert_array_equal(child.extras()["player_0.value"][:3], [0.5, np.nan, 0.5])
    assert (child.policy, child.end_reason) == ("player_0: <lambda>, player_1: <lambda>", "terminated")
    with pytest.raises(InputError, match="player_1 has to act, and has no policy"):
        parent.branch(0, {"player_0": team["player_0"]})


def test_one_agents_decisions_are_scored():
    parent, game = recorded_game(GAMES["connect four"])
    with pytest.raises(InputError, match="Choose one with agent="):
        score_policy(lambda observation: 0, [parent])
    seen = game.agents["player_1"]
    scores = score_policy(policy := scripted([0] * len(seen.actions)), [parent], agent="player_1")
    assert scores.metrics == {"agreement": seen.actions.count(0) / len(seen.actions)}
    assert open_store().sql("select step from policy_steps")[0].to_pylist() == seen.steps
    np.testing.assert_equal(policy.seen, seen.observations[:-1])
