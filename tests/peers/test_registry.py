"""Every environment that Gymnasium registers and that installs here, and twenty of MiniGrid's."""

from copy import deepcopy

import gymnasium
import jax
import minigrid  # noqa: F401
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence

from observerbench import RecordEpisodes, open_store, start_run, verify_episodes
from observerbench.recorder.adapters.tap import DRAW_ONLY_TO_RESET
from observerbench.schemas.values import decode, encode
from tests.support.loops import check_recording, gymnasium_loop
from tests.support.stores import alter

pytestmark = pytest.mark.filterwarnings("ignore")
FAMILIES = ("classic_control", "toy_text", "box2d", "mujoco", "phys2d", "tabular")
STOCK = [
    name
    for name, spec in gymnasium.registry.items()
    if isinstance(spec.entry_point, str)
    and spec.entry_point.startswith(tuple(f"gymnasium.envs.{one}" for one in FAMILIES))
]
_GRIDS = {name.split("-")[1]: name for name in gymnasium.registry if name.startswith("MiniGrid-") and "WFC" not in name}
MINIGRID = list(_GRIDS.values())[:20]


def made(env_id):
    try:
        return gymnasium.make(env_id)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        pytest.skip(f"it does not install here: {error}")


def record_some(env, seeds=(0, None, 5, None), steps=40):
    """What the loop saw of each episode: its actions, and what each returned."""
    seen = []
    with RecordEpisodes(env) as wrapped:
        wrapped.action_space.seed(0)
        for seed in seeds:
            wrapped.reset(seed=seed)
            seen.append([])
            while len(seen[-1]) < steps and not (seen[-1] and any(seen[-1][-1][1][2:])):
                action = wrapped.action_space.sample()
                seen[-1].append((action, deepcopy(wrapped.step(action)[:4])))
    return seen


@pytest.mark.parametrize("env_id", STOCK + MINIGRID)
def test_it_verifies_and_goes_on_from_any_step(env_id):
    seen, chance = record_some(made(env_id)), np.random.default_rng(0)
    episodes = open_store().episodes()
    assert [(result.outcome, result.detail) for result in verify_episodes(episodes) if not result.ok] == []
    assert episodes[-1].verify().ok
    for episode, steps in list(zip(episodes, seen, strict=True))[2:]:
        step = int(chance.integers(len(episode)))
        with episode.env_at(step) as env:
            for action, returned in steps[step:]:
                assert data_equivalence(*jax.tree.map(np.asarray, (env.step(action)[:4], returned)), exact=True)


def test_twenty_seeds_of_the_walker_match_together_and_alone():
    record_some(gymnasium.make("BipedalWalker-v3"), range(20), 100)
    episodes = open_store().episodes()
    alone = [episode.verify() for episode in episodes]
    assert all(verify_episodes(episodes)) and all(alone)
    assert any("in order" in (result.detail or "") for result in alone)


def _changed(value):
    if isinstance(value, list):
        return [_changed(value[0]), *value[1:]]
    return value + 0.25 if isinstance(value, float) else value ^ 1


def _alter_observation(row):
    if row["encoded_observation"] is None:
        row["observation"] = _changed(row["observation"])
    else:
        row["encoded_observation"] = encode(decode(row["encoded_observation"]) | {"direction": 7})


@pytest.mark.parametrize(
    "env_id", ["Acrobot-v1", "CliffWalking-v1", "BipedalWalker-v3", "Hopper-v5", "MiniGrid-GoToDoor-8x8-v0"]
)
@pytest.mark.parametrize(
    ("step", "edit"),
    [
        (3, lambda row: row.update(action=_changed(row["action"]))),
        (4, _alter_observation),
        (3, lambda row: row.update(reward=9.0)),
    ],
    ids=["action", "observation", "reward"],
)
def test_one_altered_value_is_caught_at_its_step_in_each_family(env_id, step, edit, store):
    with RecordEpisodes(env := gymnasium.make(env_id)) as wrapped:
        for seed in (0, None):
            wrapped.reset(seed=seed)
            for _ in range(8):
                wrapped.step(np.zeros(env.action_space.shape, np.float32) if env.action_space.shape else 0)
    alter(store, "env_steps", edit, episode_id=f"{wrapped.run_id}-0001", step=step)
    first, second = verify_episodes(open_store().episodes())
    assert (first.outcome, second.outcome, second.step) == ("match", "diverged", 3)


def continuous_control():
    env = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(gymnasium.make("Hopper-v5")))
    env = wrappers.NormalizeObservation(wrappers.ClipAction(env))
    env = wrappers.TransformObservation(env, lambda observation: np.clip(observation, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))


def test_the_continuous_control_stack_verifies_with_no_flag_and_with_its_function_is_played_too(obench):
    def make(wrap):
        return gymnasium.vector.SyncVectorEnv([continuous_control] * 2)

    check_recording(make, gymnasium_loop, 150, make_env=continuous_control)
    assert "was checked by digests" in obench("replay").out
    assert "checked too" in obench("replay", "--make-env", "tests.peers.test_registry:continuous_control").out


def test_minigrid_verifies_from_the_command_line_and_in_a_vector(obench):
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("MiniGrid-GoToDoor-5x5-v0", 2, "sync"))
        missions = envs.reset(seed=0)[0]["mission"]
        for _ in range(20):
            envs.step(envs.action_space.sample())
    assert run.episodes[1].arrays()["observations"]["mission"][0] == missions[1]
    assert "--import minigrid" in obench.process("replay", status=3).out
    obench.process("replay", "--import", "minigrid")


@pytest.mark.parametrize(
    "env_id", [name for name in STOCK if gymnasium.spec(name).entry_point.startswith(DRAW_ONLY_TO_RESET)]
)
def test_an_environment_whose_generator_is_not_watched_never_draws_in_a_step(env_id):
    env = made(env_id)
    env.reset(seed=0)
    before = env.np_random.bit_generator.state
    for _ in range(50):
        env.step(env.action_space.sample())
    assert env.np_random.bit_generator.state == before
