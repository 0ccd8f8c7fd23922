"""PettingZoo's games, and plain loops over them that keep what each agent saw."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import pettingzoo
from gymnasium import spaces


def make_game(interface, name, **arguments):
    if name.startswith("mpe/"):
        import mpe2  # noqa: F401
    return pettingzoo.make(interface, name, **arguments)


@dataclass
class Seen:
    """What a loop got for one agent. `rewards` and the flags come with each observation that followed an action."""

    observations: list = field(default_factory=list)
    infos: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    rewards: list = field(default_factory=list)
    terminations: list = field(default_factory=list)
    truncations: list = field(default_factory=list)
    total: float = 0.0

    def add(self, observation, reward, terminated, truncated, info):
        self.observations.append(deepcopy(observation))
        self.infos.append(deepcopy(info))
        self.total += float(reward)
        if self.actions:
            self.rewards.append(float(reward))
            self.terminations.append(bool(terminated))
            self.truncations.append(bool(truncated))

    def choose(self, step, space, chance):
        """Draw an action that the latest mask allows."""
        observation = self.observations[-1]
        mask = (observation if isinstance(observation, dict) else self.infos[-1]).get("action_mask")
        if isinstance(space, spaces.Box):
            action = chance.uniform(space.low, space.high).astype(space.dtype)
        else:
            action = int(chance.choice(np.flatnonzero(mask) if mask is not None and mask.any() else space.n))
        self.steps.append(step)
        self.actions.append(action)
        return action


@dataclass
class Game:
    """What a loop saw of each agent, by its id, and all that it gave to `step`."""

    agents: dict = field(default_factory=lambda: defaultdict(Seen))
    given: list = field(default_factory=list)


def play(env, seed=None, chance=0, most=10_000, after_step=lambda: None):
    """Play one game with random legal actions, for at most so many steps."""
    loop = _play_turns if isinstance(env, pettingzoo.AECEnv) else _play_parallel
    game = Game()
    for given in loop(env, seed, np.random.default_rng(chance), most, game):
        game.given.append(given)
        after_step()
    return game


def _play_turns(env, seed, chance, most, game):
    env.reset(seed=seed)
    for step, agent in enumerate(env.agent_iter(most)):
        _, _, terminated, truncated, _ = last = env.last()
        game.agents[agent].add(*last)
        action = None if terminated or truncated else game.agents[agent].choose(step, env.action_space(agent), chance)
        env.step(action)
        yield action
    for agent in env.agents:  # the game was cut short, and these have not heard of their last rewards
        if agent == env.agent_selection:
            game.agents[agent].add(*env.last())
        else:
            game.agents[agent].total += env._cumulative_rewards[agent]


def _play_parallel(env, seed, chance, most, game):
    observations, infos = env.reset(seed=seed)
    for agent in env.agents:
        game.agents[agent].add(observations[agent], 0, False, False, infos[agent])
    while env.agents and len(game.given) < most:
        actions = {one: game.agents[one].choose(len(game.given), env.action_space(one), chance) for one in env.agents}
        results = env.step(actions)
        for agent in results[0]:
            game.agents[agent].add(*(result[agent] for result in results))
        yield actions


def stacked(values):
    """Return values as arrays, in a dictionary if they are dictionaries."""
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    return np.array(values)


def assert_identical(found, expected):
    """Assert that two trees of arrays have the same keys, types and bytes."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_identical(found[key], expected[key])
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
