"""Verifying environments that keep state, and saying why when a replay differs."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from observerbench import RecordEpisodes, open_store, start_run, verify_episodes
from observerbench.recorder.atari.emulator import ale_py
from tests.support.environments import Counter
from tests.support.loops import gymnasium_loop
from tests.support.stores import alter


class Global(Counter):
    """Seeds NumPy's global generator, and draws on it."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            np.random.seed(seed)
        return int(np.random.randint(1000)), {}


class Clocked(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"time": time.perf_counter(), "count": self.count}


class Broken(Counter):
    missing = False

    def step(self, action):
        if Broken.missing:
            import no_such_physics  # noqa: F401
        return super().step(action)


for kind in (Global, Clocked, Broken):
    gymnasium.register(f"tests/{kind.__name__}-v0", kind, disable_env_checker=True)


def normalised():
    return wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))


def recorded(env, seeds=(0, None, None), steps=6, **options):
    with RecordEpisodes(env, **options) as wrapped:
        for seed in seeds:
            wrapped.reset(seed=seed)
            for step in range(steps):
                wrapped.step(step % 2)
    return open_store().episodes(wrapped.run_id)


def outcomes(episodes, **options):
    """Together, and then each alone, which must agree."""
    together = [result.outcome for result in verify_episodes(episodes, **options)]
    assert [episode.verify(**options).outcome for episode in reversed(episodes)] == together[::-1]
    return together


def test_an_episode_that_does_not_stand_alone_has_one_outcome_and_says_so():
    episodes = recorded(gymnasium.make("tests/Global-v0"))
    assert outcomes(episodes) == ["match"] * 3
    assert "in order, after 2 of its copy's episodes" in episodes[2].verify().detail


def test_the_matches_of_a_run_that_replays_in_order_are_counted_together(obench):
    for _ in range(2):
        recorded(gymnasium.make("tests/Global-v0"))
    ended, unfinished = obench("replay", "--verify", "--all").out.splitlines()
    assert "and 3 more  match" in ended and "and 1 more  match" in unfinished and "is unfinished" in unfinished


def test_an_episode_under_a_normaliser_stands_alone_and_in_its_whole_run_checks_that_too():
    episodes = recorded(normalised())
    assert "replayed without NormalizeObservation" in episodes[2].verify().detail
    assert all("checked too: NormalizeObservation" in result.detail for result in verify_episodes(episodes))


@pytest.mark.parametrize("make", [normalised, lambda: gymnasium.make("tests/Global-v0")])
def test_resets_that_no_step_followed_are_played_again(make):
    with RecordEpisodes(make()) as env:
        for seed, steps in ((1, 0), (2, 3), (None, 0), (7, 0), (None, 3)):
            env.reset(seed=seed)
            for _ in range(steps):
                env.step(0)
    assert outcomes(open_store().episodes()) == ["match"] * 2


def test_a_whole_run_costs_one_pass_through_its_wrappers():
    resets = []

    def make():
        return wrappers.TransformObservation(normalised(), lambda seen: resets.append(1) or seen, None)

    episodes = recorded(make(), [0] + [None] * 29, steps=1)
    resets.clear()
    assert all(verify_episodes(episodes, make_env=make))
    assert len(resets) == 30 * 2


def test_a_partial_export_warns_and_cannot_be_verified_without_what_it_needs(obench):
    episodes = recorded(gymnasium.make("tests/Global-v0"))
    assert "does not replay alone" in obench("export", episodes[2].episode_id, "--out", "last").err
    assert "earlier episodes" in obench("replay", "--store", "last", status=3).out
    assert "alone" not in obench("export", episodes[0].episode_id, "--out", "first").err
    assert "alone" not in obench("export", recorded(normalised())[2].episode_id, "--out", "free").err
    obench("replay", "--store", "free")


def test_one_episode_of_a_numpy_vector_environment_cannot_be_verified_without_the_rest(obench):
    with start_run() as run:
        gymnasium_loop(run.wrap(gymnasium.make_vec("CartPole-v1", 2)), 5)
    assert "does not replay alone" in obench("export", run.episodes[0].episode_id, "--out", "one").err
    assert "only as a whole" in obench("replay", "--store", "one", status=3).out


def stacked_run():
    with start_run() as run:
        gymnasium_loop(run.wrap(wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 1, "sync"))), 6)
    return run.episodes


def whole_run():
    with start_run() as run:
        gymnasium_loop(run.wrap(gymnasium.make_vec("CartPole-v1", 1)), 6)
    return run.episodes


@pytest.mark.parametrize(
    "record", [lambda: recorded(normalised()), stacked_run, whole_run], ids=["single", "wrappers", "whole"]
)
@pytest.mark.parametrize(
    ("step", "edit", "channel"),
    [
        (3, lambda row: row.update(action=1 - row["action"]), "observation"),
        (4, lambda row: row.update(observation=[0.0] * 4), "observation"),
        (3, lambda row: row.update(reward=2.0), "rewards"),
    ],
    ids=["action", "observation", "reward"],
)
def test_one_altered_value_is_caught_at_its_step(record, step, edit, channel, store):
    target = record()[-1].episode_id
    alter(store, "env_steps", edit, episode_id=target, step=step)
    *others, result = verify_episodes(open_store().episodes())
    only_the_agent_had_it = step == 4 and record is not whole_run
    assert (result.outcome, result.step, result.channel) == (
        "diverged",
        *((4, "tie") if only_the_agent_had_it else (3, channel)),
    )
    assert all(others)


@pytest.mark.parametrize(
    "make", [lambda: gymnasium.make_vec("ALE/Breakout-v5", 1), lambda: gymnasium.make_vec("ALE/Breakout-v5", 1, "sync")]
)
@pytest.mark.parametrize("column", ["requested_action", "agent_digest", "agent_reward"])
def test_one_altered_value_of_an_atari_agent_is_caught_at_its_step(make, column, store):
    ale_py()
    with start_run() as run:
        envs = run.wrap(make())
        envs.reset(seed=0)
        for _ in range(12):
            envs.step(np.array([2]))
    alter(store, "atari_steps", lambda row: row.update({column: 3}), step=4)
    result = open_store().episodes()[0].verify()
    assert (result.outcome, result.step) == ("diverged", 4)


def test_a_difference_in_info_alone_names_its_key_and_can_be_left_out(obench):
    (episode,) = recorded(gymnasium.make("tests/Clocked-v0"), [0])
    told = obench("replay", status=1).out
    assert "only info['time'] differs" in told and "--ignore-info time" in told
    assert "Left out of info: time" in obench("replay", "--ignore-info", "time").out
    assert episode.verify(ignore_info=["count"]).outcome == "diverged"
    result = recorded(gymnasium.make("tests/Clocked-v0"), [0], ignore_info=["time"])[0].verify()
    assert (result.outcome, result.ignored_info) == ("match", ("time",))


def test_a_random_construction_is_never_called_a_divergence():
    for seed in range(4):
        results = verify_episodes(recorded(gymnasium.make("FrozenLake-v1", map_name=None), [seed] * 2, steps=30))
        assert all(result.ok or (result.outcome == "cannot_verify" and "desc" in result.detail) for result in results)


@pytest.mark.parametrize("frozen", [False, True])
def test_statistics_from_before_the_recording_are_tied_and_can_be_given(frozen):
    def make():
        env = normalised()
        env.update_running_mean = not frozen
        env.reset(seed=9)
        return env

    (episode,) = recorded(make(), [0])
    result = episode.verify()
    assert result.ok and "replayed without NormalizeObservation" in result.detail
    assert "checked too" in episode.verify(make_env=make).detail


class Drawing(Global):
    def step(self, action):
        return int(np.random.randint(2**30)), *super().step(action)[1:]


def test_a_global_generator_that_the_trainer_shares_is_named():
    with RecordEpisodes(Drawing()) as env:
        env.reset(seed=0)
        np.random.random()
        env.step(0)
    result = open_store().episodes()[0].verify(make_env=Drawing)
    assert result.outcome == "diverged" and "draws on np.random, which" in result.detail


def test_an_environment_that_the_training_script_registered_verifies_by_importing_that(obench, tmp_path):
    script = MODULE.replace('"my_envs:Mine"', "Mine") + "if __name__ == '__main__':\n import observerbench\n"
    script += " with observerbench.RecordEpisodes(gymnasium.make('Mine-v0')) as e: e.reset(seed=0), e.step(0)"
    (tmp_path / "train.py").write_text(script)
    subprocess.run([sys.executable, "train.py"], check=True)
    obench.process("replay", "--import", "train")
    assert "not a file" in obench("replay", "--import", "absent.py", status=2).err


def test_another_class_under_the_recorded_id_is_named_and_not_run(monkeypatch):
    (episode,) = recorded(gymnasium.make("tests/Broken-v0"), [0])
    monkeypatch.setattr(gymnasium.registry["tests/Broken-v0"], "entry_point", Counter)
    assert "is registered here as tests.support.environments:Counter" in episode.verify().detail


def test_the_report_ends_with_what_did_not_match(obench):
    (noisy,) = recorded(gymnasium.make("tests/Noisy-v0"), [0], steps=9)
    recorded(gymnasium.make("CartPole-v1"))
    assert noisy.episode_id in obench("replay", "--all", status=1).out.splitlines()[-1]


def test_a_library_that_is_missing_here_is_named(monkeypatch):
    (episode,) = recorded(gymnasium.make("tests/Broken-v0"), [0])
    monkeypatch.setattr(Broken, "missing", True)
    result = episode.verify()
    assert result.outcome == "cannot_verify" and "no_such_physics" in result.detail


def test_a_divergence_names_each_library_of_another_version(store):
    recorded(gymnasium.make("CartPole-v1"), [0])
    alter(store, "run_starts", lambda row: row["software"].update(gymnasium_version="1.2.0", numpy_version="2.0.0"))
    assert open_store().episodes()[0].verify().ok
    alter(store, "env_steps", lambda row: row.update(reward=0.0), step=2)
    detail = open_store().episodes()[0].verify().detail
    assert "gymnasium version differs: 1.2.0" in detail and "numpy version differs: 2.0.0" in detail


def test_atari_with_sound_matches_without_a_seed():
    ale_py()
    assert (
        outcomes(recorded(gymnasium.make("ALE/Breakout-v5", sound_obs=True, obs_type="ram"), steps=12)) == ["match"] * 3
    )


def test_steps_that_one_episode_lacks_are_checked_in_the_others(obench):
    with RecordEpisodes(gymnasium.make("Pendulum-v1")) as env:
        for steps in (5, 20):
            env.reset(seed=0)
            for _ in range(steps):
                env.step(np.zeros(1, np.float32))
    found = obench("replay", "--steps", "15:30", "--json", status=3).json()
    assert [(result["outcome"], result["steps_checked"]) for result in found] == [("cannot_verify", 0), ("match", 5)]


class Gravity(float):
    """A number that is not plain data, and so is in no log."""


@pytest.mark.parametrize("early", [True, False])
def test_a_match_through_make_env_stands_against_the_registrys_environment(early, obench):
    def make():
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gravity = Gravity(5)
        return env

    with RecordEpisodes(make() if early else gymnasium.make("CartPole-v1")) as env:
        env.reset(seed=0)
        if not early:
            env.unwrapped.gravity = Gravity(5)
        env.step(0)
    (episode,) = open_store().episodes()
    assert episode.verify(make_env=make)
    assert "gravity" in obench("replay", "--verify", status=3).out
    assert obench("show", episode.episode_id, "--json").json()["verification"]["outcome"] == "match"


def test_a_check_of_nothing_does_not_hide_a_divergence(obench, store):
    (episode,) = recorded(gymnasium.make("tests/Noisy-v0"), [0], steps=9)
    obench("replay", "--verify", status=1)
    obench("replay", "--verify", "--steps", "0:2")
    assert episode.verify(make_env=lambda: 1 / 0).outcome == "cannot_verify"
    assert obench("show", episode.episode_id, "--json").json()["verification"]["outcome"] == "diverged"


def test_the_default_says_what_it_left_unchecked(obench):
    for _ in range(3):
        (last,) = recorded(gymnasium.make("CartPole-v1"), [0])
    with start_run() as empty:
        pass
    told = obench("replay", "--verify").err
    assert f"The latest run, {empty.run_id}, has no episodes" in told and last.run_id in told
    assert "3 other runs left unchecked" in told


MODULE = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
class Mine(CartPoleEnv):
    pass
gymnasium.register("Mine-v0", "my_envs:Mine")
def make():
    return gymnasium.wrappers.TransformReward(gymnasium.make("Mine-v0"), lambda reward: -reward)
"""


@pytest.mark.slow
def test_users_environments_come_from_flags_in_workers_too(obench, tmp_path):
    (tmp_path / "my_envs.py").write_text(MODULE)
    program = "import gymnasium, my_envs, observerbench as o\nfor env in (gymnasium.make('Mine-v0'), my_envs.make()):\n"
    program += " with o.RecordEpisodes(env) as e: [(e.reset(seed=s), e.step(0)) for s in range(2)]"
    subprocess.run([sys.executable, "-c", program], check=True)
    plain, own = (row["run_id"] for row in obench.rows("select run_id from runs"))
    assert "--import my_envs" in obench("replay", plain, status=3).out
    assert "my_envs" not in sys.modules
    obench.process("replay", plain, "--import", "my_envs", "--workers", 2)
    obench.process("replay", own, "--make-env", "my_envs:make")
    for flag, name, message in (
        ("--import", "absent", "Cannot import"),
        ("--make-env", "os", "MODULE:NAME"),
        ("--make-env", "os:sep", "function"),
    ):
        assert message in obench("replay", own, flag, name, status=2).err


def test_an_executor_verifies_by_copy_and_by_episode_with_no_disk(store):
    with start_run() as run:
        gymnasium_loop(run.wrap(gymnasium.vector.SyncVectorEnv([normalised] * 2)), 90)
    alter(store, "env_steps", lambda row: row.update(reward=0.0), episode_id=run.episodes[3].episode_id, step=2)
    sent = []

    class Counting(ThreadPoolExecutor):
        def submit(self, job, *arguments):
            sent.append(all(file.memory for file in job.args[1].files()))
            return super().submit(job, *arguments)

    with Counting(2) as threads:
        apart = verify_episodes(run.episodes, executor=threads, workers=2)
    assert sent == [True] * 4
    assert [(one.outcome, one.step) for one in apart] == [
        (one.outcome, one.step) for one in verify_episodes(run.episodes)
    ]
    assert [place for place, result in enumerate(apart) if not result.ok] == [3]
