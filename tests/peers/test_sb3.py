"""Stable-Baselines3 itself, as the library that a recorded environment must still satisfy."""

import subprocess
import sys

import gymnasium
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    sync_envs_normalization,
)

from observerbench import RecordEpisodes, open_store, start_run, verify_episodes
from observerbench.inspection.episode import log_of
from observerbench.recorder.atari.emulator import ale_py
from tests.support.loops import check_recording, sb3_loop

ale_py()
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
FORKED = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}


@pytest.mark.parametrize("kind", [{}, FORKED], ids=["dummy", "subproc"])
@pytest.mark.parametrize(
    "top",
    [lambda envs: envs, VecNormalize, lambda envs: VecFrameStack(envs, 3)],
    ids=["plain", "normalised", "stacked"],
)
def test_continuous_actions_and_time_limits_are_kept(top, kind):
    check_recording(
        lambda wrap: top(make_vec_env("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 20}, **kind)), sb3_loop, 50
    )


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        ("BreakoutNoFrameskip-v4", {}),
        ("SpaceInvadersNoFrameskip-v4", {"action_repeat_probability": 0.25}),
        ("ALE/Breakout-v5", {"frame_skip": 1}),
        ("ALE/MsPacman-v5", {"terminal_on_life_loss": False, "clip_reward": False}),
    ],
)
def test_atari_under_its_wrappers_is_compact(env_id, settings, store):
    def make(wrap):
        envs = VecFrameStack(make_atari_env(env_id, 2, wrapper_kwargs=settings), 4)
        return VecNormalize(VecTransposeImage(envs), norm_obs=False)

    run = check_recording(make, sb3_loop, 260)
    logged = run.store.sql("select by_agent, count(*) as n from extras join steps using (episode_id, step) group by 1")
    assert logged.to_pylist() == [{"by_agent": True, "n": 2 * 260}]
    assert not list(store.rglob("env_steps.parquet"))


def test_a_game_that_ends_in_the_wrappers_own_steps_leaves_its_screen_to_the_next(store):
    # Frame 8 falls in FireResetEnv's second step, after which it resets and returns the old game's screen.
    kwargs = {"env_kwargs": {"max_num_frames_per_episode": 8}, "wrapper_kwargs": {"noop_max": 1}}
    check_recording(lambda wrap: make_atari_env("BreakoutNoFrameskip-v4", 1, **kwargs), sb3_loop, 8)
    episodes = open_store().episodes()
    assert any(screen for episode in episodes for screen in log_of(episode).column("carried_screen"))


@pytest.mark.parametrize("inside", ["only", "too"])
def test_atari_copies_wrapped_in_spawned_processes(inside, store):
    def make(wrap):
        from stable_baselines3.common.atari_wrappers import AtariWrapper

        envs = make_vec_env(
            "ale_py:BreakoutNoFrameskip-v4",
            2,
            wrapper_class=lambda env: wrap(AtariWrapper(env)),
            vec_env_cls=SubprocVecEnv,
        )
        return envs if inside == "only" else VecFrameStack(envs, 4)

    check_recording(make, sb3_loop, 80, inside)
    assert not list(store.rglob("env_steps.parquet"))


def test_a_lambda_in_a_subprocess_does_not_end_it():
    def make():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 2 * reward)

    check_recording(lambda wrap: SubprocVecEnv([make] * 2, "fork"), sb3_loop, 30, make_env=make)


class Telling(CartPoleEnv):
    def __init__(self, level):
        super().__init__()
        self._level = level

    def step(self, action):
        return *super().step(action)[:4], {"level": self._level, "TimeLimit.truncated": False}


def test_infos_are_compared_exactly_but_for_the_key_that_sb3_writes():
    run = check_recording(lambda wrap: DummyVecEnv([lambda: Telling(1)]), sb3_loop, 5, make_env=lambda: Telling(1))
    assert run.episodes[0].verify(make_env=lambda: Telling(1.5)).field == "info.level"


@pytest.mark.filterwarnings("error:Training and eval env")
def test_a_model_evaluates_and_goes_on_in_another_run():
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1"), n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8)
    with start_run() as run:
        envs = run.wrap(model.get_env())
        with pytest.raises(gymnasium.error.ResetNeeded, match="set_env"):
            model.learn(8, reset_num_timesteps=False)
        model.set_env(envs)
        evaluation = EvalCallback(run.wrap(make_vec_env("CartPole-v1")), n_eval_episodes=1, eval_freq=8)
        model.learn(8, evaluation, reset_num_timesteps=False)
    assert run.store.sql("select copies from runs")[0][0].as_py() == 2 and all(verify_episodes(run.episodes))


def test_ppo_ends_with_the_same_weights_wrapped_or_not(tmp_path):
    def train(wrap):
        envs = wrap(VecNormalize(make_vec_env("CartPole-v1", 4)))
        model = PPO("MlpPolicy", envs, n_steps=128, seed=0, device="cpu").learn(2048)
        sync_envs_normalization(envs, VecNormalize(make_vec_env("CartPole-v1")))
        envs.save(tmp_path / "statistics")
        assert b"observerbench" not in (tmp_path / "statistics").read_bytes()
        return model.policy.state_dict()

    with start_run(policy="ppo") as run:
        wrapped = train(run.wrap)
    assert all(torch.equal(weights, wrapped[name]) for name, weights in train(lambda envs: envs).items())
    assert run.store.sql(
        "select count(*), max(global_step) from steps, (select max(global_step) as global_step from episodes)"
    ).to_pylist()[0] == {"count_star()": 2048, "max(global_step)": 2048}
    assert all(verify_episodes(run.episodes))


def test_the_finished_games_and_scores_of_breakout_equal_monitors(obench):
    with start_run(policy="ppo") as run:
        envs = run.wrap(VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", 2, seed=0), 4))
        PPO("CnnPolicy", envs, n_steps=450, batch_size=900, n_epochs=1, seed=0, device="cpu").learn(900)
        monitored = envs.env_method("get_episode_rewards"), envs.env_method("get_episode_lengths")
    for copy, (scores, frames) in enumerate(zip(*monitored, strict=True)):
        rows = obench.rows(
            f"select total_reward, raw_frames from episodes where finished and env_index = {copy} order by global_step"
        )
        assert [tuple(row.values()) for row in rows] == list(zip(scores, frames, strict=True)) != []
    obench("replay", "--verify")


def test_record_episodes_over_monitor_is_compact_and_matches(store, obench):
    sb3_loop(make_vec_env("ALE/Pong-v5", wrapper_class=RecordEpisodes), 20)
    assert list(store.rglob("atari_steps.parquet"))
    obench("replay", "--verify")
    sb3_loop(make_vec_env("CartPole-v1", wrapper_class=RecordEpisodes), 60)
    obench("replay", "--verify")


@pytest.mark.parametrize(("last_line", "status"), [("envs.close()", "finished"), ("pass", "crashed")])
def test_subprocesses_keep_their_steps_whether_they_are_closed_or_terminated(obench, tmp_path, last_line, status):
    (tmp_path / "train.py").write_text(
        f"""
import numpy, observerbench
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
if __name__ == "__main__":
    envs = make_vec_env("CartPole-v1", 2, wrapper_class=observerbench.RecordEpisodes, vec_env_cls=SubprocVecEnv)
    envs.reset()
    envs.step(numpy.zeros(2, int))
    {last_line}
"""
    )
    subprocess.run([sys.executable, "train.py"], check=True)
    assert obench.rows("select status from runs") == [{"status": status}] * 2
    assert obench.rows("select steps from episodes") == [{"steps": 1}] * 2


def test_torch_values_are_actions_extras_and_labels(obench):
    with start_run() as run:
        envs = run.wrap(gymnasium.wrappers.vector.NumpyToTorch(gymnasium.make_vec("CartPole-v1", 2, "sync")))
        envs.reset(seed=0)
        run.label(checkpoint=torch.tensor(3))
        run.log(value=torch.tensor([0.5, 1.5], requires_grad=True), half=torch.ones(2, 2, dtype=torch.bfloat16))
        envs.step(torch.tensor([0, 1]))
    assert [episode.extras()["value"].tolist() for episode in run.episodes] == [[0.5], [1.5]]
    assert [episode.arrays()["actions"].tolist() for episode in run.episodes] == [[0], [1]]
    assert run.episodes[0].labels == {"checkpoint": 3}
    obench("replay", "--verify")
