"""The unwrapped Atari environment's own steps, against those that it gave in a loop that was not recorded."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing

from observerbench import InputError, RecordEpisodes, open_store, record, start_run
from observerbench.inspection.episode import log_of
from observerbench.replay.arrays.atari import game_parts
from observerbench.replay.arrays.views import ENV
from tests.support.atari_wrappers import overhear, own_wrappers
from tests.support.loops import single_loop

WRAPPERS = {
    "none": lambda env: env,
    "known": AtariPreprocessing,
    "own": own_wrappers,
}


def game(obs_type):
    return gymnasium.make("ALE/SpaceInvaders-v5", frameskip=1, obs_type=obs_type, max_num_frames_per_episode=290)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrappers", "obs_type"),
    [("none", "ram"), ("known", "rgb"), ("known", "grayscale"), ("own", "rgb"), ("RecordEpisodes", "ram")],
)
def test_every_step_of_the_game_is_read_and_can_be_restored(wrappers, obs_type):
    wrap, bare = WRAPPERS.get(wrappers, WRAPPERS["none"]), game(obs_type)
    heard = overhear(bare)
    single_loop(wrap(bare), 100)
    if wrappers in WRAPPERS:
        with start_run() as run:
            single_loop(run.wrap(wrap(game(obs_type))), 100)
    else:
        single_loop(RecordEpisodes(game(obs_type)), 100)
    for episode, truth in zip(open_store().episodes(), heard, strict=True):
        (part,) = game_parts(log_of(episode), ENV)
        found = {"observations": list(part.observations()), **part.outcomes._asdict()}
        for name, values in truth.items():
            np.testing.assert_array_equal(found[name], values, name)
        assert part.observation_space == bare.observation_space
        assert np.unique(part.steps).tolist() == list(range(len(episode)))
        for step in (0, *range(len(part) - 5, len(part) + 1)):
            env = episode.env_at(step, observations="env")
            np.testing.assert_array_equal(env.current_observation, truth["observations"][step])
            if step < len(part):
                env.step(truth["actions"][step])
                np.testing.assert_array_equal(env.current_observation, truth["observations"][step + 1])
        with pytest.raises(InputError, match=f"from 0 to {len(part)}"):
            episode.env_at(len(part) + 1, observations="env")


def test_the_own_steps_of_our_console_are_its_rows():
    record("atari", game="breakout", max_steps=20)
    (episode,) = open_store().episodes()
    (part,) = game_parts(log_of(episode), ENV)
    np.testing.assert_array_equal(list(part.observations()), episode.arrays("rgb")["observations"])


def test_the_own_steps_of_ales_vector_are_its_frames():
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("ALE/Breakout-v5", 1))
        envs.reset(seed=0)
        for _ in range(10):
            *_, info = envs.step(np.array([3]))
    (part,) = game_parts(log_of(run.episodes[0]), ENV)
    assert len(part) == info["episode_frame_number"][0] == len(list(part.observations())) - 1
    assert part.outcomes.actions[-40:].tolist() == [3] * 40
