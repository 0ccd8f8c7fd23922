"""Branches in stock Gymnasium: each is replayed from the seed, with no snapshot and none of our code."""

import ale_py
import gymnasium
import numpy as np

gymnasium.register_envs(ale_py)


def make_pong(sticky):
    return gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=sticky, obs_type="ram")


def track(ram):
    paddle, ball_x, ball_y = (int(ram[address]) for address in (51, 49, 54))
    top = max(34, paddle - 13)
    height = paddle - 33 if paddle < 47 else min(15, 194 - top)
    if paddle < 34 or height <= 0 or ball_y == 0 or ball_x <= 49:
        return 0
    gap = (ball_y - 14 + 2) - (top + height / 2)
    return 2 if gap < -2 else 3 if gap > 2 else 0


def replay(env, seed, frames):
    """The RAM after the reset, its no-ops and an action for each of these frames."""
    ram, _ = env.reset(seed=seed)
    for action in [0] * np.random.default_rng(seed).integers(0, 31) + frames:
        ram = env.step(action)[0]
    return ram


def first_point(env, action, horizon, executed=lambda requested: requested):
    """The outcome and its raw frames."""
    for frame in range(1, horizon + 1):
        ram, reward, *_ = env.step(executed(action))
        if reward:
            return int(reward), frame
        if frame % 4 == 0:
            action = track(ram)
    return 0, horizon
