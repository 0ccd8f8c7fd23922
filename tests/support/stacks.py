"""Wrappers such as projects write for themselves, and the check that a recording sees beneath them."""

from copy import deepcopy

import gymnasium
import numpy as np
from gymnasium import wrappers

from tests.support.cli import Obench
from tests.support.loops import check_recording


class Ledger(gymnasium.Wrapper):
    """Keeps what passes through it, by episode. Placed innermost, it is the independent account of the environment."""

    def __init__(self, env):
        super().__init__(env)
        self.ledger = []

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        self.ledger.append({"observations": [deepcopy(observation)], "actions": [], "rewards": []})
        return observation, info

    def step(self, action):
        given = deepcopy(action)
        observation, reward, *rest = self.env.step(action)
        for name, value in (("observations", deepcopy(observation)), ("actions", given), ("rewards", float(reward))):
            self.ledger[-1][name].append(value)
        return observation, reward, *rest


class Repeat(gymnasium.Wrapper):
    def step(self, action):
        total = 0.0
        for _ in range(3):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class Idle(gymnasium.Wrapper):
    """Takes two steps of its own in each reset."""

    def reset(self, **arguments):
        self.env.reset(**arguments)
        for _ in range(2):
            observation, *_, info = self.env.step(np.zeros(self.action_space.shape, self.action_space.dtype)[()])
        return observation, info


class Randomised(gymnasium.Wrapper):
    """Draws new masses before each reset, from a generator that only it knows."""

    def __init__(self, env):
        super().__init__(env)
        self._draws = np.random.default_rng(7)

    def reset(self, **arguments):
        core = self.unwrapped
        if hasattr(core, "model"):
            core.model.body_mass[1:] *= self._draws.uniform(0.8, 1.25, core.model.nbody - 1)
        else:
            core.m = self._draws.uniform(0.5, 2)
        return self.env.reset(**arguments)


class Windy(gymnasium.Wrapper):
    """Changes gravity before each step, by a draw on the environment's own generator."""

    def step(self, action):
        self.unwrapped.g = 10 + self.np_random.normal()
        return self.env.step(action)


class InPlace(gymnasium.Wrapper):
    """Scales the environment's own array, and the agent's."""

    def step(self, action):
        action = np.array(action)
        action *= 0.5
        observation, *rest = self.env.step(action)
        observation *= 0.5
        return observation, *rest


class Hasty(gymnasium.Wrapper):
    """Terminates an episode that its environment would go on with."""

    def step(self, action):
        observation, reward, terminated, *rest = self.env.step(action)
        return observation, reward - 1, terminated or bool(np.ravel(observation)[-1] > 0.7), *rest


def cleanrl_continuous(env):
    env = wrappers.ClipAction(wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(env)))
    env = wrappers.NormalizeObservation(env)
    env = wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))


def ledgers_of(envs):
    """Return each copy's ledger, without the resets that no step followed."""
    found = [envs.get_wrapper_attr("ledger")] if isinstance(envs, gymnasium.Env) else envs.unwrapped.get_attr("ledger")
    return [[episode for episode in ledger if episode["actions"]] for ledger in found]


def check_beneath(together, make_core, stack, loop, steps):
    """Check a set-up's recording against a bare loop that has a ledger innermost, and verify it with no flag.

    `together` makes the environment to step, given the function that makes one copy.
    """
    run = check_recording(lambda wrap: together(lambda: stack(make_core())), loop, steps)
    bare, ledgers = together(lambda: stack(Ledger(make_core()))), []
    close, bare.close = bare.close, lambda: (ledgers.extend(ledgers_of(bare)), close())
    loop(bare, steps)
    for copy, ledger in enumerate(ledgers):
        episodes = run.store.episodes(run.run_id, where=f"env_index = {copy}")
        assert 1 < len(episodes) <= len(ledger) <= len(episodes) + 1  # a wrapper may have stepped in a last reset
        for episode, kept in zip(episodes, ledger, strict=False):
            np.testing.assert_allclose(episode.total_reward, sum(kept["rewards"]), rtol=1e-13)
            arrays = episode.arrays("env")
            for name, values in kept.items():
                np.testing.assert_array_equal(arrays[name], np.array(values), name)
    assert {result["outcome"] for result in Obench()("replay", "--verify", run.run_id, "--json").json()} == {"match"}
    last = run.episodes[-1]
    assert last.verify().ok and "in order" not in last.verify().detail
    return run
