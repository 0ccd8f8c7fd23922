"""What a loop writes into MuJoCo's model and data between two steps is replayed at that step."""

import gymnasium
import numpy as np
import pytest

from observerbench import start_run


def heavier(core):
    core.model.body_mass[1] *= 2


def stronger_gravity(core):
    core.model.opt.gravity[2] -= 2


def thrown(core):
    core.set_state(core.data.qpos.copy(), core.data.qvel + 0.5)


def pushed(core):
    core.data.xfrc_applied[1, 0] += 20


def finer_steps(core):
    core.model.opt.timestep /= 2


def play(env, change, at):
    env.reset(seed=1)
    for step in range(-1, 6):
        if step in at:
            change(env.unwrapped)
        observation = env.reset(seed=0)[0] if step < 0 else env.step(np.full(3, 0.1, np.float32))[0]
    return observation


@pytest.mark.parametrize("wrapper", [lambda env: env, gymnasium.wrappers.NormalizeObservation])
@pytest.mark.parametrize(
    ("change", "at"),
    [(heavier, [3]), (stronger_gravity, [3]), (thrown, [2, 3]), (pushed, [0, 3, 4]), (finer_steps, [-1])],
)
def test_it_matches_and_restores(change, at, wrapper):
    with start_run() as run:
        play(run.wrap(wrapper(gymnasium.make("Hopper-v5"))), change, at)
    (episode,) = run.episodes
    changed, unchanged = (play(gymnasium.make("Hopper-v5"), change, steps) for steps in (at, []))
    assert episode.verify().outcome == "match" and not np.array_equal(changed, unchanged)
    np.testing.assert_array_equal(episode.env_at(6, observations="env").current_observation, changed)
