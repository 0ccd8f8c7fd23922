"""What is special to each kind of environment: autoreset modes, odd resets, wrappers and Atari's options."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from observerbench import start_run, verify_episodes
from observerbench.recorder.atari.emulator import ale_py
from tests.support.environments import Counter
from tests.support.loops import check_recording, gymnasium_loop, single_loop

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork"),
    pytest.mark.filterwarnings("error::observerbench.schemas.errors.ObenchWarning"),
]
ale_py()


def normalised(env_id="Pendulum-v1"):
    env = wrappers.ClipAction(gymnasium.make(env_id, max_episode_steps=9))
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env))


def breakout(env_id="BreakoutNoFrameskip-v4", **settings):
    env = gymnasium.make(env_id, frameskip=1, max_num_frames_per_episode=settings.pop("frames", 150))
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env, **settings), 4)


def vector(kind, make, mode=AutoresetMode.NEXT_STEP, copies=2):
    return lambda wrap: kind([lambda: wrap(make())] * copies, autoreset_mode=mode)


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("make", [partial(gymnasium.make, "FrozenLake-v1"), normalised], ids=["lake", "normalised"])
def test_vector_environments_in_each_mode_with_a_partial_reset(make, kind, mode):
    check_recording(vector(kind, make, mode, 3), gymnasium_loop, 40, partial_reset_at=12)


@pytest.mark.slow
@pytest.mark.parametrize("inside", ["only", "too"])
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_copies_wrapped_inside_count_their_steps_in_one_run(kind, inside, obench):
    check_recording(vector(kind, partial(gymnasium.make, "CartPole-v1")), gymnasium_loop, 45, inside)
    (row,) = obench.rows(
        "select count(distinct run_id) as runs, max(global_step) as counted, sum(steps) as taken from episodes"
    )
    assert row["runs"] == 1 and row["counted"] in {"too": [2 * 45], "only": [2 * 45, row["taken"]]}[inside]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_lambda_in_a_copy_of_another_process_does_not_end_its_worker(context):
    def make():
        return wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 2 * reward)

    with start_run() as run:
        gymnasium_loop(run.wrap(AsyncVectorEnv([make], context=context)), 5)
    alone, given = run.episodes[0].verify(), run.episodes[0].verify(make_env=make)
    assert alone.ok and "replayed without TransformReward" in alone.detail
    assert given.ok and "rebuilt and checked too: TransformReward" in given.detail


def test_a_copy_of_another_process_that_a_lambda_makes_verifies_from_the_registry(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Made-v0", EnvSpec("Made-v0", lambda: Counter()))
    check_recording(vector(AsyncVectorEnv, partial(gymnasium.make, "Made-v0")), gymnasium_loop, 12)


@pytest.mark.slow
def test_a_copy_of_another_process_is_described_as_one_here_is():
    def limited():
        return wrappers.TimeLimit(
            wrappers.MaxAndSkipObservation(gymnasium.make("Pendulum-v1", max_episode_steps=8), 2), 3
        )

    def changed():
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gravity = 5.0
        return env

    check_recording(vector(AsyncVectorEnv, limited), gymnasium_loop, 12)
    run = check_recording(vector(AsyncVectorEnv, changed), gymnasium_loop, 12)
    assert "differed from a new one in gravity" in run.episodes[0].verify().detail


class Objectives(Counter):
    def step(self, action, *, effort):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, -effort]), *rest


class Weighed(gymnasium.Wrapper):
    def step(self, action):
        observation, rewards, *rest = self.env.step(action=action, effort=3.0)
        return observation, rewards.sum(), *rest


@pytest.mark.parametrize("batched", [False, True])
def test_an_environment_that_only_its_wrapper_makes_standard_has_that_ones_reward(batched):
    def make():
        return Weighed(Objectives())

    made, loop = (vector(SyncVectorEnv, make), gymnasium_loop) if batched else (lambda wrap: make(), single_loop)
    assert check_recording(made, loop, 12, make_env=make).episodes[0].total_reward == 70


def test_a_reset_in_two_halves_is_recorded():
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("CartPole-v1", 2, "async"))
        envs.reset_async(seed=3)
        envs.reset_wait(timeout=60)
        envs.step(np.zeros(2, int))
        assert callable(envs.call("get_wrapper_attr", "render")[0])
        envs.close()
    assert [episode.seed for episode in run.episodes] == [3, 4] and all(verify_episodes(run.episodes))


class Loose(Counter):
    """Returns what a vector environment takes, and holds in another form."""

    observation_space = spaces.Dict(pair=spaces.Box(0, 99, (2,)), row=spaces.Box(0, 99, (2,)))

    def __init__(self, shift=0):
        super().__init__()
        self.dtype, self._shift = np.float32, shift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._unknown = seed == 1
        return self._observation(), {}

    def step(self, action):
        _, *result, _ = super().step(action)
        return self._observation(), *result, {"error": None if self._unknown else 0.5}

    def _observation(self):
        return {"pair": (self.count, 0.1), "row": np.array([[self.count + self._shift, 1.0]]), "unlisted": self.count}


def test_values_that_a_vector_environment_reshapes_or_drops_match_and_other_values_do_not():
    with start_run() as run:
        envs = run.wrap(AsyncVectorEnv([Loose] * 2))
        envs.reset(seed=0)
        envs.step(np.zeros(2, int))
        envs.close()
    assert [result.outcome for result in verify_episodes(run.episodes, make_env=Loose)] == ["match"] * 2
    assert run.episodes[0].verify(make_env=partial(Loose, 1)).field == "reset.observation.row[0]"


def test_vector_wrappers_that_change_observations_rewards_and_actions(obench):
    def make(wrap):
        envs = wrappers.vector.RescaleAction(
            gymnasium.make_vec("Pendulum-v1", 2, "sync", max_episode_steps=9), -1.0, 1.0
        )
        envs = wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(envs))
        return wrappers.vector.DictInfoToList(wrappers.vector.RecordEpisodeStatistics(envs))

    check_recording(make, gymnasium_loop, 30)
    assert obench.rows("select bool_and(reward != agent_reward) as apart from steps") == [{"apart": True}]


def test_a_numpy_vector_environment_verifies_without_a_seed():
    def make(wrap):
        envs = gymnasium.make_vec("CartPole-v1", 3)
        envs.np_random = np.random.default_rng(1)
        return envs

    run = check_recording(make, gymnasium_loop, 60, seed=None)
    assert "whole vector" in run.episodes[-1].verify().detail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "mode"),
    [
        ({"terminal_on_life_loss": True, "frames": 10**5}, AutoresetMode.NEXT_STEP),
        ({"env_id": "ALE/SpaceInvaders-v5", "grayscale_obs": False, "screen_size": (40, 50)}, AutoresetMode.SAME_STEP),
        ({"env_id": "ALE/Qbert-v5", "noop_max": 0, "scale_obs": True, "frame_skip": 3}, AutoresetMode.DISABLED),
    ],
)
def test_atari_copies_in_this_process_are_compact(settings, mode, store, obench):
    check_recording(vector(SyncVectorEnv, lambda: breakout(**settings), mode), gymnasium_loop, 70)
    assert not list(store.rglob("env_steps.parquet"))
    (row,) = obench.rows("select count(*) filter (not by_agent) > 0 as noops, count(ram) = count(*) as ram from steps")
    assert row == {"noops": "noop_max" not in settings, "ram": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("Breakout", {"episodic_life": True}),
        ("Breakout", {"episodic_life": True, "autoreset_mode": "SameStep", "repeat_action_probability": 0.0}),
        ("Qbert", {"max_num_frames_per_episode": 130, "maxpool": False, "stack_num": 2, "frameskip": 3}),
        ("MsPacman", {"max_num_frames_per_episode": 330, "grayscale": False, "img_width": 40}),
    ],
)
def test_ales_own_vector_environment(game, settings, obench):
    check_recording(lambda wrap: gymnasium.make_vec(f"ALE/{game}-v5", 2, **settings), gymnasium_loop, 100)
    (row,) = obench.rows("select count(*) = count(reward) and count(*) = count(executed_actions) as filled from steps")
    assert row["filled"]


def test_ales_raw_score_is_null_until_the_first_replay(obench):
    with start_run() as run:
        gymnasium_loop(run.wrap(gymnasium.make_vec("ALE/MsPacman-v5", 1)), 110)
    query = "select total_reward, agent_return from episodes"
    (before,) = obench.rows(query)
    assert before["total_reward"] is None
    assert run.episodes[0].arrays("ram")["rewards"].sum() == 10 * before["agent_return"] > 0
    for _ in range(2):
        obench("replay", "--verify")
        assert obench.rows(query)[0]["total_reward"] == run.episodes[0].total_reward == 10 * before["agent_return"]
    assert obench.rows("select sum(reward) as total from steps") == [{"total": 10 * before["agent_return"]}]


def test_ales_own_environment_unseeded_and_sticky_warns_and_cannot_be_verified(obench):
    with start_run() as run, pytest.warns(UserWarning, match="without a seed"):
        gymnasium_loop(run.wrap(gymnasium.make_vec("ALE/Breakout-v5", 1)), 5, seed=None)
    assert "without a seed" in obench("replay", "--verify", status=3).out
    with start_run() as run:
        gymnasium_loop(run.wrap(gymnasium.make_vec("ALE/Breakout-v5", 1, repeat_action_probability=0.0)), 5, seed=None)
    obench("replay", "--verify")


def test_ales_batches_go_to_the_copies_that_answered(obench):
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("ALE/Breakout-v5", 3, batch_size=2, episodic_life=True))
        _, info = envs.reset(seed=0)
        for tick in range(60):
            run.log(copy=info["env_id"])
            envs.send((info["env_id"] + tick) % 4)
            *_, info = envs.recv()
    assert obench.rows("select bool_and(number = env_index) as own from extras join episodes using (episode_id)")[0][
        "own"
    ]
    assert all(verify_episodes(run.episodes))


def test_a_reset_that_no_step_followed_is_played_again_in_ales_environment():
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("ALE/Assault-v5", 1))
        for seed, steps in ((4, 0), (None, 8), (None, 0), (None, 8)):
            envs.reset(seed=seed)
            for _ in range(steps):
                envs.step(np.array([2]))
    assert [episode.verify().outcome for episode in reversed(run.episodes)] == ["match"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_atari_that_cannot_be_compact_keeps_its_values_and_says_so_once(kind, store):
    make = vector(kind, lambda: gymnasium.make("ALE/Breakout-v5", frameskip=(2, 5), obs_type="ram"))
    with pytest.warns(UserWarning, match="fixed frameskip") as said:
        check_recording(make, gymnasium_loop, 40)
    assert len([warning for warning in said if "fixed frameskip" in str(warning.message)]) == 1
    assert not list(store.rglob("atari_steps.parquet"))


def test_ales_environment_made_directly_keeps_its_values_and_verifies_with_its_function():
    def make(wrap=None):
        return ale_py().AtariVectorEnv("breakout", 2, episodic_life=True)

    with pytest.warns(UserWarning, match="make_vec"):
        check_recording(make, gymnasium_loop, 40, make_env=make)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_stack_of_stored_frames_costs_each_frame_once(axis, store):
    class Noise(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84) if axis == 0 else (84, 84, 4), np.uint8)
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.frames = [np.zeros((84, 84), np.uint8)] * 4
            return np.stack(self.frames, axis), {}

        def step(self, action):
            self.frames = [*self.frames[1:], self.np_random.integers(256, size=(84, 84), dtype=np.uint8)]
            return np.stack(self.frames, axis), 0.0, False, False, {}

    check_recording(vector(SyncVectorEnv, Noise), gymnasium_loop, 200, make_env=Noise)
    assert sum(path.stat().st_size for path in store.rglob("env_steps.parquet")) < 1.35 * 400 * 84 * 84
