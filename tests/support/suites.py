"""Training runs whose returns a test chooses."""

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from observerbench import start_run


class Payout(gymnasium.Env):
    """Episodes of one step, whose reward is the action."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (), np.float64)

    def __init__(self, **settings):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


def payout(game="A-v0", **settings):
    return gymnasium.make(EnvSpec(game, f"{__name__}:Payout", disable_env_checker=True), **settings)


def play(env, returns, seed=None):
    for number, value in enumerate(returns):
        env.reset(seed=None if number else seed)
        env.step(np.float64(value))


def train(returns=(1,), seed=None, game="A-v0", evaluation=(), crash=False, settings=(), **options):
    """Record a run whose episodes have these returns, and return its id."""
    run = start_run(**options)
    play(run.wrap(payout(game, **dict(settings))), returns, seed)
    if len(evaluation):
        play(run.wrap(payout(game), split="development"), evaluation, 1000)
    run.__exit__(None, RuntimeError("out of memory") if crash else None, None)
    return run.run_id


def train_suite(scores, games, **options):
    """Record a run for each arm, seed and game, from a table of seeds by games for each arm."""
    for arm, table in scores.items():
        for seed, row in enumerate(table):
            for game, score in zip(games, row, strict=True):
                config = {"algo": arm, "env_id": game, "seed": seed}
                train([score], seed, game, config=config, name=f"{arm}-{game}-{seed}", **options)
