"""A diff compares both the agent's and the environment's view, so it finds a difference that a wrapper hides."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from observerbench import RecordEpisodes, diff_episodes, open_store, start_run
from tests.support.ledger import Repeat


def played(wrap=lambda env: env, shown="vector", seed=0, pushes=(0.1, 0.2, 0.3)):
    with start_run() as run:
        env = run.wrap(wrap(gymnasium.make("tests/Drift-v0", shown=shown)))
        env.reset(seed=seed)
        for push in pushes:
            env.step(np.float32([push]))
    return run.episodes[0]


def blind(env):
    return wrappers.TransformObservation(env, lambda seen: np.int64(0), gymnasium.spaces.Discrete(1))


def clipped(most):
    return lambda env: wrappers.ClipReward(env, -9, most)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ({"wrap": Repeat}, {"wrap": Repeat}, None),
        ({}, {"wrap": wrappers.ClipAction}, None),
        ({"wrap": Repeat}, {"wrap": Repeat, "pushes": (0.1, 0, 0.3)}, (1, "action", "action[0]")),
        ({"wrap": Repeat}, {"wrap": lambda env: Repeat(env, (2, 3))}, (1, "executed_actions", "env_actions")),
        ({"wrap": blind}, {"wrap": blind, "seed": 1}, (0, "observation", "env_observation[0]")),
        (
            {"wrap": blind, "shown": "image"},
            {"wrap": blind, "shown": "image", "seed": 1},
            (0, "observation", "env_observation_digest"),
        ),
        ({"wrap": clipped(9)}, {"wrap": clipped(0.7)}, (1, "reward", "agent_reward")),
    ],
)
def test_the_first_difference_is_named(one, other, expected):
    found = diff_episodes(played(**one), played(**other))
    assert (found and (found.step, found.channel, found.field)) == expected


def test_record_episodes_compares_the_rewards_of_what_it_was_put_around():
    for most in (0.25, 0.5):
        with RecordEpisodes(clipped(most)(gymnasium.make("CartPole-v1"))) as env:
            env.reset(seed=0)
            env.step(0)
    found = diff_episodes(*open_store().episodes())
    assert (found.channel, found.field, {found.a, found.b}) == ("reward", "reward", {0.25, 0.5})


@pytest.mark.parametrize(("view", "root", "pushes"), [("agent", 1, [0.2, 0.3]), ("env", 2, [0.2, 0.2, 0.3, 0.3])])
def test_a_branch_is_compared_from_its_root_in_the_view_that_it_played(obench, view, root, pushes):
    def wrap(env):
        return wrappers.TransformObservation(Repeat(env, (2,)), lambda seen: seen + 1, env.observation_space)

    def branch(pushes):
        actions = iter(np.float32(pushes).reshape(-1, 1))
        options = {"observations": view, "make_env": lambda: wrap(gymnasium.make("tests/Drift-v0", shown="vector"))}
        return parent.branch(root, lambda seen: next(actions), max_steps=len(pushes), **options).episodes[0]

    parent = played(wrap)
    same, other = branch(pushes), branch([*pushes[:-1], 0])
    assert diff_episodes(parent, same) is None and diff_episodes(same, parent) is None
    for pair in ((parent, other), (other, parent), (same, other)):
        found = diff_episodes(*pair)
        assert (found.step, found.channel) == (len(pushes) - 1, "action") and set(found.settings) <= {"policy"}
    shown = obench("diff", parent.episode_id, other.episode_id, status=1).out
    assert "step 1 of A and step 0 of B" in shown and f"view {parent.episode_id} --step 2" in shown
    assert "executed_actions" not in shown


@pytest.mark.parametrize(("view", "root", "steps"), [("agent", 8, 4), ("env", 34, 14)])
def test_so_is_a_branch_of_an_atari_game_under_wrappers(obench, view, root, steps):
    game = wrappers.AtariPreprocessing(gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1), noop_max=0)
    with start_run() as run:
        env = run.wrap(wrappers.FrameStackObservation(game, 4))
        env.reset(seed=0)
        for _ in range(12):
            env.step(2)
    (parent,) = run.episodes
    (same,) = parent.branch(root, lambda seen: 2, max_steps=steps, observations=view).episodes
    (other,) = parent.branch(root, lambda seen: 3, max_steps=steps, observations=view).episodes
    assert diff_episodes(parent, same) is None
    shown = obench("diff", parent.episode_id, other.episode_id, status=1).out
    assert "The action first differs at step 0" in shown and f"view {parent.episode_id} --step 8" in shown
