"""Seeded loops that play an environment, with odd resets and extras of every kind."""

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode


def extras_at(tick, count):
    """Return extras of every kind for `count` copies. Some names are missing on some steps."""
    values = np.arange(count, dtype=np.float32) + tick / 4
    extras = {"value": values}
    if tick % 3:
        extras |= {"logits": np.outer(values, [1, -1, 0.5]), "count": np.arange(count) * tick, "sure": values > 3}
    if tick % 5 == 1:
        extras |= {"said": [f"step {tick} of {copy}" for copy in range(count)], "plan": [{"to": [tick]}] * count}
    if tick % 7 == 2:
        extras |= {"grid": np.full((count, 2, 2), tick % 256, np.uint8), "lost": np.full(count, np.nan)}
    return extras if tick % 11 != 4 else {}


def annotate(run, tick, count):
    """Log extras for the next step, and sometimes change the labels. `count` is None for one environment."""
    extras = extras_at(tick, count or 1)
    run.log(**(extras if count else {name: items[0] for name, items in extras.items()}))
    if tick % 10 == 3:
        run.label(checkpoint=tick, phase=None if tick % 20 == 13 else "warm")


def play_single(env, run, steps, options=None, past_end=True):
    """Play at random, with resets that are repeated, early and unseeded, and with steps past one episode's end."""
    env.action_space.seed(0)
    env.reset(seed=9)
    env.reset(seed=3, options=options)
    for tick in range(steps):
        annotate(run, tick, None)
        try:
            ended = any(env.step(env.action_space.sample())[2:4])
        except RuntimeError:
            env.reset(seed=tick)
            continue
        if ended and past_end:
            past_end = False
            env.step(env.action_space.sample())
            env.step(env.action_space.sample())
        if ended or tick == 11:
            env.reset()
        if tick == 20:
            env.reset()
            env.reset(seed=41)


def play_vector(envs, run, steps, partial_resets=True, seed=5, notes=annotate):
    """Play at random in the vector's own autoreset mode, with resets that are repeated, early and partial."""
    count, mode = envs.num_envs, AutoresetMode(envs.metadata["autoreset_mode"])
    envs.action_space.seed(0)
    envs.reset(seed=1)
    envs.reset(seed=seed)
    for tick in range(steps):
        notes(run, tick, count)
        try:
            _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        except RuntimeError:
            if isinstance(envs.unwrapped, AsyncVectorEnv):
                raise
            envs.reset(seed=tick)
            continue
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
        if partial_resets and tick in (8, 9, 17):
            envs.reset(options={"reset_mask": np.arange(count) == tick % count})
        if tick == 24:
            envs.reset()
            envs.reset(seed=70)


def play_ale_batches(envs, run, steps):
    """Play ALE's vector environment through `send` and `recv`."""
    envs.reset(seed=0)
    for tick in range(steps):
        annotate(run, tick, envs.num_envs)
        envs.send((np.arange(envs.num_envs) + tick) % 4)
        envs.recv()


def play_sb3(envs, run, steps, notes=annotate):
    envs.action_space.seed(0)
    envs.seed(2)
    envs.reset()
    for tick in range(steps):
        notes(run, tick, envs.num_envs)
        envs.step(np.array([envs.action_space.sample() for _ in range(envs.num_envs)]))
        if tick == 14:
            envs.reset()
            envs.seed(30)
            envs.reset()


def log_two(run, tick, count):
    run.log(value=np.arange(count, dtype=np.float32) + tick, log_prob=np.full(count, -tick / 8))


def label_only(run, tick, count):
    if tick % 100 == 0:
        run.label(checkpoint=tick)
