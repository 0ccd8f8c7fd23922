"""Rollouts from JAX and torch, held against the arrays that their loops returned."""

from functools import partial

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.experimental import io_callback

from observerbench import InputError, TransitionDataset, export_episodes, start_run, verify_episodes

STEPS, COPIES, UPDATES = 32, 4, 3


def train_ppo(log):
    """Train a linear policy and value on gymnax's CartPole, under one `jit`. Return the rollouts and the weights."""
    env, settings = gymnax.make("CartPole-v1")
    settings = settings.replace(max_steps_in_episode=20)

    def heads(weights, observations):
        outputs = observations @ weights
        return jax.nn.log_softmax(outputs[..., :2]), outputs[..., 2]

    def act(weights, carried, key):
        (observations, state), (choosing, stepping) = carried, jax.random.split(key)
        chances, values = heads(weights, observations)
        actions = jax.random.categorical(choosing, chances)
        step = jax.vmap(env.step, (0, 0, 0, None))
        after, state, rewards, terminated, truncated, info = step(
            jax.random.split(stepping, COPIES), state, actions, settings
        )
        return (after, state), {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "next_observations": info["final_observation"],
            "terminations": terminated,
            "truncations": truncated,
            "extras": {"value": values, "log_prob": jnp.take_along_axis(chances, actions[:, None], 1)[:, 0]},
        }

    def loss(weights, rollout):
        chances, values = heads(weights, rollout["observations"])
        later = jax.lax.stop_gradient(heads(weights, rollout["next_observations"])[1]) * ~rollout["terminations"]
        targets = rollout["rewards"] + 0.99 * later
        advantages = targets - rollout["extras"]["value"]
        chosen = jnp.take_along_axis(chances, rollout["actions"][..., None], 2)[..., 0]
        ratios = jnp.exp(chosen - rollout["extras"]["log_prob"])
        gain = jnp.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages)
        return ((values - targets) ** 2 - gain).mean()

    def update(carried, key):
        weights, standing = carried
        standing, rollout = jax.lax.scan(partial(act, weights), standing, jax.random.split(key, STEPS))
        log(rollout)
        return (weights - 0.1 * jax.grad(loss)(weights, rollout), standing), rollout

    @jax.jit
    def train(key):
        standing = jax.vmap(env.reset, (0, None))(jax.random.split(key, COPIES), settings)
        (weights, _), rollouts = jax.lax.scan(update, (jnp.zeros((4, 3)), standing), jax.random.split(key, UPDATES))
        return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), rollouts), weights

    return train(jax.random.key(0))


def assert_holds(run, rollout):
    for copy in range(COPIES):
        episodes = run.store.episodes(run.run_id, where=f"env_index = {copy}")
        batch = TransitionDataset(episodes, observations="agent", extras=True)[:]
        for key in ("observations", "actions", "rewards", "next_observations", "terminations", "truncations"):
            np.testing.assert_array_equal(batch[key], rollout[key][:, copy], key)
        np.testing.assert_array_equal(batch["extras"]["value"], rollout["extras"]["value"][:, copy])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with start_run(store=tmp_path_factory.mktemp("jax")) as run:
        callback = partial(run.log_rollout, env_id="CartPole-v1")
        rollout, weights = train_ppo(lambda rollout: io_callback(callback, None, **rollout, ordered=True))
    return run, jax.tree.map(np.array, rollout), weights


def test_a_ppo_under_jit_and_scan_is_recorded_as_it_ran(trained):
    run, rollout, weights = trained
    assert rollout["terminations"].any() and rollout["truncations"].any() and weights.any()
    assert_holds(run, rollout)
    assert run.store.sql("select max(global_step) from episodes")[0][0].as_py() == UPDATES * STEPS * COPIES
    assert {result.outcome for result in verify_episodes(run.episodes)} == {"cannot_verify"}
    assert export_episodes(run.episodes, "flat.parquet", format="parquet").steps == UPDATES * STEPS * COPIES


def test_torchs_tensors_are_recorded_the_same(trained):
    _, rollout, _ = trained
    tensors = jax.tree.map(torch.from_numpy, rollout)
    tensors["extras"]["value"].requires_grad_()
    with start_run() as run:
        run.log_rollout(**tensors)
    assert_holds(run, rollout)


def test_a_call_under_jit_without_a_callback_says_what_to_do():
    with start_run() as run, pytest.raises(InputError, match="io_callback"):
        train_ppo(lambda rollout: run.log_rollout(**rollout))
