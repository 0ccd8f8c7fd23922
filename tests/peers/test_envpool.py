"""Real pools, recorded through `run.wrap` and held against what a plain loop saw of each copy."""

import gc
import multiprocessing
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path

import envpool
import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium.wrappers import vector as vector_wrappers
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor, VecNormalize

from observerbench import (
    CannotVerifyError,
    InputError,
    TransitionDataset,
    open_store,
    start_run,
    transition_batches,
    verify_episodes,
)
from observerbench.schemas.errors import ObenchWarning
from tests.support.cli import ROOT
from tests.support.loops import Kept, assert_same_episodes, sb3_loop, stored_by_agent
from tests.support.stores import alter

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")

COPIES = 3
PER_LIFE = {"episodic_life": True, "reward_clip": True, "repeat_action_probability": 0.25}
TASKS = {
    "CartPole-v1": ({"max_episode_steps": 18}, 70),
    "Hopper-v4": ({}, 70),
    "Breakout-v5": (PER_LIFE, 330),
}
MODES = {"step": COPIES, "send and recv": 2}


def make(task, batch_size=COPIES, **settings):
    return envpool.make_gymnasium(task, **{"num_envs": COPIES, "batch_size": batch_size, "seed": 7} | settings)


class Played(Kept):
    """Also keeps the raw score of each Atari game that ended."""

    def __init__(self, copies):
        super().__init__(copies)
        self.scores = [[0.0] for _ in range(copies)]


def play(envs, steps, log=lambda **extras: None, reset_at=None):
    """Play at random. Each copy draws its own actions, so that it sees the same in whatever order the copies answer."""
    pool = envs.unwrapped
    kept, count = Played(pool.num_envs), pool.num_envs
    spaces = [deepcopy(pool.action_space) for _ in range(count)]
    for copy, space in enumerate(spaces):
        space.seed(copy)
    sent, is_resetting = {}, [True] * count

    def note(observations, rewards, terminated, truncated, info):
        for row, copy in enumerate(info["env_id"].tolist()):
            if is_resetting[copy]:
                kept.begin(copy, observations[row])
            else:
                action, value = sent[copy]
                kept.add(copy, action, observations[row], rewards[row], (terminated[row], truncated[row]), value)
            is_resetting[copy] = terminated[row] or truncated[row]
            if "lives" in info:
                kept.scores[copy][-1] += info["reward"][row]
                kept.scores[copy] += [0.0] * int(info["terminated"][row] or truncated[row])
        return info["env_id"]

    def reset(*copies):
        observations, info = envs.reset(*copies)
        for copy in info["env_id"]:
            is_resetting[copy], kept.scores[copy][-1] = True, 0.0
        return note(observations, *np.zeros((3, count)), info)

    if pool.is_async:
        envs.async_reset()
    copies = note(*envs.recv()) if pool.is_async else reset()
    for tick in range(steps):
        actions, values = np.array([spaces[copy].sample() for copy in copies]), (copies + tick).astype(np.float32)
        sent |= zip(copies.tolist(), zip(actions, values, strict=True), strict=True)
        log(value=values)
        if pool.is_async:
            envs.send(actions, copies)
        copies = note(*(envs.recv() if pool.is_async else envs.step(actions)))
        if tick == reset_at and not pool.is_async:
            reset(np.array([2, 0]))
    return kept


def record(envs, steps, store=None, **options):
    with start_run(store=store) as run:
        kept = play(run.wrap(envs), steps, run.log, **options)
    return run, kept


def of_copy(run, copy):
    return run.store.episodes(run.run_id, where=f"env_index = {copy}")


def assert_holds(run, kept):
    for copy in range(kept.copies):
        assert_same_episodes([part for one in of_copy(run, copy) for part in stored_by_agent(one)], kept.of(copy))


def outcomes(episodes):
    return {result.outcome for result in verify_episodes(episodes)}


@pytest.fixture(scope="module", params=[(task, mode) for task in TASKS for mode in MODES], ids=" by ".join)
def recorded(request, tmp_path_factory):
    task, mode = request.param
    settings, steps = TASKS[task]
    envs, store = make(task, MODES[mode], **settings), tmp_path_factory.mktemp("pool")
    return task, *record(envs, steps * COPIES // MODES[mode], store, reset_at=11)


def test_the_log_has_what_the_loop_saw(recorded):
    task, run, kept = recorded
    assert_holds(run, kept)
    assert {one.game for one in run.episodes} == {"breakout" if task == "Breakout-v5" else task}
    assert run.store.sql("select distinct reward_source from episodes")[0].to_pylist() == ["environment"]
    assert any(one.finished for one in run.episodes)


def test_each_copy_matches_in_another_process(recorded, obench):
    _, run, _ = recorded
    obench.process("replay", "--verify", "--store", run.store.path)
    checked = obench.rows("select distinct episode_id, outcome from verifications", "--store", run.store.path)
    assert {(row["episode_id"], row["outcome"]) for row in checked} == {
        (one.episode_id, "match") for one in run.episodes
    }


def test_a_late_episode_restores_by_itself_and_goes_on_as_recorded(recorded):
    _, run, _ = recorded
    episode = [one for one in of_copy(run, 2) if len(one) > 4][-1]
    arrays, env = episode.arrays(), episode.env_at(2)
    np.testing.assert_array_equal(env.current_observation, arrays["observations"][2], strict=True)
    for step in range(2, len(episode)):
        np.testing.assert_array_equal(env.step(arrays["actions"][step])[0], arrays["observations"][step + 1])


def test_training_reads_have_each_transition_of_the_agents(recorded):
    _, run, kept = recorded
    expected = sorted(
        (part["observations"][step].tobytes(), part["observations"][step + 1].tobytes(), reward, part["ends"][step][0])
        for copy in range(COPIES)
        for part in kept.of(copy)
        for step, reward in enumerate(part["rewards"])
    )
    (shuffled,) = transition_batches(run.episodes, 10**4, observations="agent")
    for batch in (TransitionDataset(run.episodes, observations="agent")[:], shuffled):
        befores, afters = (map(np.ndarray.tobytes, batch[key]) for key in ("observations", "next_observations"))
        assert sorted(zip(befores, afters, batch["rewards"], batch["terminations"], strict=True)) == expected


def test_recording_changes_nothing_that_the_loop_sees():
    _, kept = record(make("Hopper-v4"), 40, reset_at=5)
    bare = play(make("Hopper-v4"), 40, reset_at=5)
    for copy in range(COPIES):
        assert_same_episodes(kept.of(copy), bare.of(copy))


def test_an_atari_episode_is_a_whole_game_with_its_raw_score_and_each_frame_once():
    run, kept = record(make("SpaceInvaders-v5", **PER_LIFE), 900)
    for copy in range(COPIES):
        games = [one for one in of_copy(run, copy) if one.finished]
        assert [one.total_reward for one in games] == kept.scores[copy][:-1] != []
        assert all(len(one.arrays("agent")["episode_lengths"]) == 3 for one in games)
    clipped, raw = run.store.sql("select sum(agent_return), sum(total_reward) from episodes").to_pylist()[0].values()
    assert 0 < clipped == sum(sum(part["rewards"]) for copy in range(COPIES) for part in kept.of(copy)) < raw
    assert np.array_equal(run.episodes[0].frame(5)[..., 0], kept.of(0)[0]["observations"][5][-1])
    rows = pq.read_table(list(Path(run.store.path).glob("**/env_steps*.parquet")))
    frames = [frame for name in ("observation", "next_observation") for frame in rows[name].drop_null().to_pylist()]
    assert {len(frame) for frame in frames} == {84 * 84} and len(rows) < len(frames) < 1.01 * len(rows)


@pytest.mark.parametrize("settings", [{"gray_scale": False}, {"stack_num": 1}, {"max_episode_steps": 20, **PER_LIFE}])
def test_other_atari_settings_are_kept(settings):
    run, kept = record(make("Breakout-v5", **settings), 50)
    assert_holds(run, kept)
    assert outcomes(run.episodes) == {"match"}


@pytest.mark.sweep
@pytest.mark.parametrize(
    "game", [task for task, spec in envpool.registration.registry.specs.items() if "atari" in spec[0]]
)
def test_every_atari_game_gives_its_stacks_back(game):
    run, kept = record(make(game, 1, num_envs=1, max_episode_steps=250, **PER_LIFE), 400)
    assert_holds(run, kept)
    assert outcomes(run.episodes) == {"match"}


@pytest.mark.parametrize(
    "task", ["Pendulum-v1", "LunarLander-v3", "FrozenLake-v1", "Ant-v5", "CartpoleBalance-v1", "MiniGrid-Empty-5x5-v0"]
)
def test_a_task_of_each_family_is_named_and_matches(task):
    pool = make(task, max_episode_steps=9, seed=[5, -3, 5])
    with start_run() as run:
        run.wrap(pool).reset()
        for _ in range(25):
            pool.step(np.array([pool.action_space.sample() for _ in range(COPIES)]))
    assert ({one.game for one in run.episodes}, outcomes(run.episodes)) == ({task}, {"match"})


def test_steps_of_some_copies_and_actions_in_a_dictionary_count_in_the_global_step():
    with start_run() as run:
        pool = run.wrap(make("CartPole-v1"))
        pool.step(np.zeros(COPIES, int))  # a new pool spends this on its resets
        run.log(value=[4, 5, 6])
        pool.step({"action": np.array([1, 0], np.int32), "env_id": np.array([2, 0], np.int32)})
        run.log_last(pool, bonus=[1, 2, 3])
        pool.reset(options={"reset_mask": np.array([False, True, True])})
        pool.step(np.array([1]), np.array([1]))
    found = run.store.sql(
        "select env_index, requested_action, end_reason, global_step from steps join episodes using (episode_id) "
        "order by 1"
    )
    assert [tuple(row.values()) for row in found.to_pylist()] == [
        (0, 0, "interrupted", 6),
        (1, 1, "interrupted", 6),
        (2, 1, "abandoned", 5),
    ]
    extras = [{name: values.item() for name, values in of_copy(run, copy)[0].extras().items()} for copy in range(3)]
    assert extras == [{"value": 4, "bonus": 1}, {}, {"value": 6, "bonus": 3}]
    assert outcomes(run.episodes) == {"match"}


def test_a_changed_reward_is_found(store):
    run, _ = record(make("CartPole-v1", 1, num_envs=1), 60)
    alter(store, "env_steps", lambda row: row.update(reward=2.0), episode_id=run.episodes[1].episode_id, step=3)
    assert [result.ok for result in verify_episodes(open_store(store).episodes())][:2] == [True, False]


def test_pictures_are_those_of_a_bare_pool():
    run, kept = record(make("CartPole-v1"), 5)
    bare = make("CartPole-v1", render_mode="rgb_array")
    bare.reset()
    bare.step(np.array([kept.of(copy)[0]["actions"][0] for copy in range(COPIES)]))
    np.testing.assert_array_equal(of_copy(run, 1)[0].frame(1), bare.render(1)[0])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_can_fork_after_it_has_looked_at_a_late_episode():
    gc.collect()  # the pools that earlier tests left in cycles, which would crash the child too
    run, _ = record(make("CartPole-v1", max_episode_steps=3), 9)
    assert run.episodes[-1].frame(1).any()
    (child := multiprocessing.get_context("fork").Process(target=gc.collect)).start()
    child.join(60)
    assert child.exitcode == 0


def test_without_opengl_a_mujoco_task_has_no_pictures_and_the_process_lives(monkeypatch):
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "none.json")
    run, _ = record(make("Hopper-v4"), 2)
    with pytest.raises(CannotVerifyError, match="needs OpenGL"):
        run.episodes[0].frame(0)


def test_a_pool_that_was_in_use_is_recorded_from_each_copys_next_reset_and_is_never_called_diverged():
    pool = make("CartPole-v1", max_episode_steps=4)
    pool.reset()
    pool.step(np.zeros(COPIES, int))
    with start_run() as run:
        run.wrap(pool)
        for _ in range(8):
            pool.step(np.zeros(COPIES, int))
    assert [len(one) for one in run.episodes] == [4] * COPIES
    results = verify_episodes(run.episodes)
    assert {(one.outcome, "in use before it was wrapped" in one.detail) for one in results} == {("cannot_verify", True)}


def test_under_vector_wrappers_the_log_has_both_views():
    def normalised():
        return vector_wrappers.NormalizeReward(vector_wrappers.TransformObservation(make("CartPole-v1"), np.negative))

    run, kept = record(normalised(), 60)
    assert_holds(run, kept)
    assert all(one.total_reward == len(one) for one in run.episodes) and outcomes(run.episodes) == {"match"}
    late = of_copy(run, 1)[-1]
    np.testing.assert_array_equal(late.arrays("env")["observations"], -late.arrays("agent")["observations"])
    np.testing.assert_array_equal(
        late.env_at(1, observations="env").current_observation, late.arrays("env")["observations"][1]
    )


class AsVecEnv(VecEnvWrapper):
    """Gives a pool SB3's interface, by resetting each copy as soon as it is done."""

    def __init__(self, pool):
        self.venv, self.num_envs, self.render_mode, self.class_attributes = pool, pool.num_envs, None, {}
        self.observation_space, self.action_space, self.spec = pool.observation_space, pool.action_space, None

    def seed(self, seed=None):
        pass

    def get_attr(self, name, indices=None):
        return [getattr(self.venv, name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs

    def reset(self):
        return self.venv.reset()[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, _ = self.venv.step(self.actions)
        infos = [{"TimeLimit.truncated": cut} for cut in truncated]
        for copy in np.flatnonzero(terminated | truncated):
            infos[copy]["terminal_observation"] = observations[copy].copy()
            observations[copy] = self.venv.reset(np.array([copy]))[0][0]
        return observations, rewards, terminated | truncated, infos


def for_sb3(task="CartPole-v1"):
    return VecNormalize(VecMonitor(AsVecEnv(make(task, max_episode_steps=18))))


def test_under_sb3s_wrappers_the_log_has_both_views():
    with start_run() as run:
        kept = sb3_loop(run.wrap(for_sb3()), 60, run.log)
    assert_holds(run, kept)
    assert all(one.total_reward == len(one) for one in run.episodes) and outcomes(run.episodes) == {"match"}


def test_sb3_trains_on_a_recorded_pool():
    with start_run() as run:
        model = PPO("MlpPolicy", run.wrap(for_sb3("Pendulum-v1")), n_steps=32, batch_size=32, n_epochs=1).learn(96)
    returns = sorted(one.total_reward for one in run.episodes if one.finished)
    assert returns == pytest.approx(sorted(info["r"] for info in model.ep_info_buffer), rel=1e-5)
    assert len(returns) == COPIES and outcomes(run.episodes) == {"match"}


class Repeating(gymnasium.vector.VectorWrapper):
    def step(self, actions):
        self.env.step(actions)
        return self.env.step(actions)


def test_under_a_wrapper_that_repeats_steps_the_log_has_the_pools_own_and_says_so():
    with start_run() as run, pytest.warns(ObenchWarning, match="do not take one step of it for each"):
        envs = run.wrap(Repeating(make("CartPole-v1")))
        envs.reset()
        envs.step(np.ones(COPIES, int))
    assert [len(one) for one in run.episodes] == [2] * COPIES and outcomes(run.episodes) == {"match"}


@pytest.mark.parametrize(
    ("make_pool", "message"),
    [
        (partial(envpool.make_dm, "CartPole-v1"), "env_type='gymnasium'"),
        (partial(envpool.make_gymnasium, "CartPole-v1", max_num_players=2), "log_rollout"),
    ],
)
def test_what_cannot_be_recorded_is_refused_with_what_would_work(make_pool, message):
    with start_run() as run, pytest.raises(InputError, match=message):
        run.wrap(make_pool())


def test_exec_records_an_unedited_program(obench, store, monkeypatch):
    Path("program.py").write_text(
        "import envpool, numpy as np\n"
        "pool = envpool.make_gymnasium('CartPole-v1', num_envs=2, max_episode_steps=5)\n"
        "pool.reset()\n"
        "for _ in range(11): pool.step(np.arange(2))\n"
        "pool = envpool.make_gymnasium('Pendulum-v1', num_envs=3, batch_size=2, max_episode_steps=5)\n"
        "pool.async_reset()\n"
        "for _ in range(20): pool.send(np.zeros((2, 1)), pool.recv()[-1]['env_id'])\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    obench.process("exec", "--", sys.executable, "program.py")
    finished = open_store(store).episodes(where="finished")
    assert [one.game for one in finished][:5] == ["CartPole-v1"] * 4 + ["Pendulum-v1"]
    assert {len(one) for one in finished} == {5} and outcomes(open_store(store).episodes()) == {"match"}
