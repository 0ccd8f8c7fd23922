"""`env_at` and `diff`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from observerbench import DivergedError, InputError, RecordEpisodes, diff_episodes, open_store, record, start_run
from observerbench.recorder.atari.emulator import ale_py
from tests.support.loops import gymnasium_loop, single_loop
from tests.support.stores import alter

ale_py()


def preprocessed():
    env = gymnasium.make("ALE/Breakout-v5", frameskip=1)
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env, noop_max=3), 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.vector.SyncVectorEnv([lambda: wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))]),
        lambda: gymnasium.make_vec("CartPole-v1", 1),
        lambda: gymnasium.vector.SyncVectorEnv([preprocessed]),
        lambda: gymnasium.make_vec("ALE/Breakout-v5", 1, max_num_frames_per_episode=150, reward_clipping=False),
    ],
    ids=["normalised", "whole", "preprocessed", "ale"],
)
def test_the_recorded_actions_give_the_rest_that_the_loop_saw(make):
    with start_run() as run:
        seen = gymnasium_loop(run.wrap(make()), 60).of(0)[-1]
    episode = run.episodes[-1]
    own_steps = len(episode) - len(seen["actions"])
    for step in (0, len(seen["actions"]) // 2):
        with episode.env_at(own_steps + step) as env:
            rest = [env.step(action)[:2] for action in seen["actions"][step:]]
        np.testing.assert_array_equal([observation for observation, _ in rest], seen["observations"][step + 1 :])
        assert [reward for _, reward in rest] == seen["rewards"][step:]


def test_a_recorded_game_goes_on_as_stock_gymnasium_does_and_resets_to_its_step():
    (episode,) = record("atari", game="breakout", seed=3, max_steps=90).episodes
    actions, stock = episode.arrays("ram")["actions"], gymnasium.make("ALE/Breakout-v5")
    stock.reset(seed=3)
    screens = [stock.step(action)[0] for action in actions]
    env = episode.env_at(70)
    for _ in range(2):
        np.testing.assert_array_equal([env.step(action)[0] for action in actions[70:]], screens[70:])
        np.testing.assert_array_equal(env.reset()[0], screens[69])
    with pytest.raises(InputError, match="no step 91"):
        episode.env_at(91)


def test_the_way_there_is_checked(store):
    with RecordEpisodes(gymnasium.make("CartPole-v1")) as env:
        single_loop(env, 6)
    alter(store, "env_steps", lambda row: row.update(reward=0.0), step=2)
    assert open_store().episodes()[0].env_at(2).step(0)[1] == 1
    with pytest.raises(DivergedError, match="at step 2"):
        open_store().episodes()[0].env_at(4)


def played(actions, seed=0, **options):
    with RecordEpisodes(gymnasium.make("Pendulum-v1", **options)) as env:
        env.reset(seed=seed)
        for action in actions:
            env.step(np.array([action], np.float32))
    return open_store().episode(env.run_id)


def test_diff_names_the_first_step_of_each_channel_and_both_values(obench):
    base, turned = played([0, 0, 0, 0]), played([0, 0, 1, 0], max_episode_steps=50)
    found = diff_episodes(base, turned)
    assert (found.step, found.channel, found.a.tolist(), found.b.tolist()) == (2, "action", [0], [1])
    assert {name: parting.step for name, parting in found.channels.items()} == {
        "action": 2,
        "reward": 2,
        "observation": 3,
    }
    assert found.settings == {"env.max_episode_steps": (200, 50)}
    told = obench("diff", base.episode_id, turned.episode_id, status=1).out
    assert "200 in A, 50 in B" in told and f"obench view {turned.episode_id} --step 2" in told
    assert obench("diff", base.episode_id, turned.episode_id, "--json", status=1).json()["b"] == [1]


def test_diff_of_equal_shorter_and_differently_seeded_episodes(obench):
    base, same = played([0, 0, 0]), played([0, 0, 0])
    assert diff_episodes(base, same) is None
    assert "All 3 steps are the same" in obench("diff", base.episode_id, same.episode_id).out
    shorter, other = diff_episodes(base, played([0, 0])), diff_episodes(base, played([0, 0, 0], seed=1))
    assert (shorter.step, shorter.channel, shorter.a, shorter.b) == (1, "end", "goes on", "stops")
    assert (other.step, other.channel, other.settings) == (0, "observation", {"seed": (0, 1)})


def test_diff_of_atari_needs_no_emulator(store, pong_run):
    first, second = (record("atari_pong", deadband=gap, max_steps=60).episodes[0].episode_id for gap in (2, 30))
    alter(store, "episode_starts", lambda row: row["atari"]["setup"]["cartridge"].update(rom_sha256="0" * 64))
    found = diff_episodes(open_store().episode(first), open_store().episode(second))
    query = "select min(step) from steps a join steps b using (step)"
    query += f" where a.episode_id = '{first}' and b.episode_id = '{second}'"
    assert found.step == open_store().sql(f"{query} and a.requested_action != b.requested_action")[0][0].as_py()
    assert (found.channel, found.settings) == ("action", {"deadband": (2, 30)})
    assert found.channels["observation"].step > found.step
