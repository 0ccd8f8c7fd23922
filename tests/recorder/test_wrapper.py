"""`RecordEpisodes` changes nothing that the agent sees, and its episodes verify."""

import copy
import enum
import json
import multiprocessing
import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from observerbench import InputError, RecordEpisodes, open_store, record
from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.spaces import build_space, describe_space
from observerbench.replay.verdict import first_difference
from observerbench.schemas.values import decode, encode
from tests.support.environments import Counter, Nested
from tests.support.stores import alter, steps_of

ale_py()


def play(env, episodes=5, limit=60, seed=1):
    """All that the agent sees, with only the first reset seeded."""
    seen = []
    with env:
        env.action_space.seed(0)
        for episode in range(episodes):
            seen.append(copy.deepcopy(env.reset(seed=None if episode else seed)))
            for _ in range(limit):
                seen.append(copy.deepcopy(env.step(env.action_space.sample())))
                if seen[-1][2] or seen[-1][3]:
                    break
    return seen


def outcomes(store, **options):
    return [episode.verify(**options).outcome for episode in reversed(open_store(store).episodes())]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "options", "limit"),
    [
        ("ALE/Breakout-v5", {"obs_type": "ram"}, 1000),
        ("ALE/Tennis-v5", {}, 70),
        ("ALE/DoubleDunk-v5", {"obs_type": "grayscale", "max_episode_steps": 30}, 60),
        ("QbertNoFrameskip-v4", {"full_action_space": True, "max_num_frames_per_episode": 100}, 200),
        ("Pong-v4", {"obs_type": "ram", "repeat_action_probability": 0.25}, 20),
        ("Pendulum-v1", {}, 200),
        ("FrozenLake-v1", {}, 100),
        ("Blackjack-v1", {}, 100),
        ("tests/Nested-v0", {}, 10),
    ],
)
def test_the_agent_sees_no_change_and_every_episode_verifies_alone(env_id, options, limit, store):
    wrapped = play(RecordEpisodes(gymnasium.make(env_id, **options)), limit=limit)
    assert first_difference("seen", play(gymnasium.make(env_id, **options), limit=limit), wrapped) is None
    assert outcomes(store) == ["match"] * 5
    assert len(steps_of(store)) == len(wrapped) - 5


def test_stock_atari_gets_the_compact_log_with_stickiness_applied_once(store):
    seen = play(RecordEpisodes(gymnasium.make("ALE/Pong-v5")), episodes=1, limit=150, seed=4)
    rows = steps_of(store).to_pylist()
    actions = iter([row["requested_action"] for row in rows])
    policy = type("Same", (), {"name": "same", "act": lambda self, observation: next(actions)})()
    record("atari", game="pong", policy=policy, seed=4, max_steps=150, store="own")
    columns = ["executed_actions", "sticky_frames", "ram", "reward"]
    assert steps_of(store).select(columns).equals(steps_of("own").select(columns))
    (episode,) = open_store(store).episodes()
    assert np.array_equal(episode.frame(140), seen[140][0])
    assert episode.snapshot(140).restore().step(rows[140]["requested_action"]).observation.tobytes() == rows[140]["ram"]
    assert sum(path.stat().st_size for path in store.rglob("*.parquet")) < 100_000


def test_preprocessing_stacking_and_clipping_work_on_top_and_the_raw_score_is_kept(store):
    def stack(env):
        env = wrappers.AtariPreprocessing(env, noop_max=5)
        return wrappers.ClipReward(wrappers.FrameStackObservation(env, 4), 0, 1)

    make = partial(gymnasium.make, "MsPacmanNoFrameskip-v4")
    seen = play(stack(RecordEpisodes(make())), episodes=2, limit=110)
    assert first_difference("seen", play(stack(make()), episodes=2, limit=110), seen) is None
    clipped = sum(result[1] for result in seen if len(result) == 5)
    assert sum(episode.total_reward for episode in open_store(store).episodes()) == 10 * clipped > 0
    assert outcomes(store) == ["match"] * 2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "ALE/Pong-v5"])
def test_it_passes_gymnasiums_checker(env_id, store):
    with RecordEpisodes(gymnasium.make(env_id)) as env:
        check_env(env, skip_render_check=True)
    assert set(outcomes(store)) == {"match"}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector", [gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv])
def test_it_works_inside_vector_environments(vector, mode, store):
    envs = vector([lambda: RecordEpisodes(gymnasium.make("CartPole-v1"), store)] * 2, autoreset_mode=mode)
    envs.reset(seed=0)
    total, ends = 0, 0
    for _ in range(40):
        _, rewards, terminated, _, _ = envs.step(np.zeros(2, int))
        total, ends = total + rewards.sum(), ends + terminated.sum()
        if mode == AutoresetMode.DISABLED and terminated.any():
            envs.reset(options={"reset_mask": terminated})
    envs.close()
    episodes = open_store(store).episodes()
    assert sum(map(len, episodes)) == total
    assert sum(episode.end_reason == "terminated" for episode in episodes) == ends > 4
    assert set(outcomes(store)) == {"match"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status"), [("", "finished"), ("del e", "finished"), ("1 / 0", "error"), ("os._exit(0)", "crashed")]
)
def test_a_missed_close_loses_nothing(ending, status, obench, store):
    program = "import gymnasium, os, observerbench as o; e = o.RecordEpisodes(gymnasium.make('CartPole-v1'))"
    done = subprocess.run(
        [sys.executable, "-c", f"{program}; e.reset(); e.step(0); e.step(1); {ending}"], capture_output=True
    )
    assert done.stderr.count(b"Traceback") == done.returncode == (status == "error")
    assert len(list(store.rglob("*.journal"))) == (status == "crashed")
    assert obench.rows("select steps, end_reason, status from episodes join runs using (run_id)") == [
        {"steps": 2, "end_reason": "interrupted", "status": status}
    ]
    obench("replay", "--verify")


def test_a_dropped_wrapper_ends_its_run_and_an_exception_marks_it(obench):
    RecordEpisodes(Counter()).reset()
    with pytest.raises(KeyboardInterrupt), RecordEpisodes(Counter()) as env:
        env.reset()
        raise KeyboardInterrupt
    assert obench.rows("select status from runs") == [{"status": "finished"}, {"status": "interrupted"}]


def test_small_values_and_infos_at_either_end_are_in_sql(obench):
    with RecordEpisodes(Nested(), policy="mine") as env:
        first, _ = env.reset(seed=0, options={"length": 2})
        for pick in (-1, 1):
            env.step({"move": np.array([0.5, 0], np.float32), "pick": pick})
    (episode,) = obench.rows("select policy, game, reset_info_json, raw_frames from episodes")
    assert episode == {"policy": "mine", "game": "Nested", "reset_info_json": '{"level":3}', "raw_frames": None}
    steps = obench.rows("select observation_json, action_json ->> 'pick' as pick, info_json, ram from steps")
    assert [list(row.values())[1:] for row in steps] == [["-1", "{}", None], ["1", '{"won":true}', None]]
    assert json.loads(steps[0]["observation_json"])["counts"] == first["counts"].tolist()


def test_every_standard_space_is_rebuilt_from_data():
    space = Nested().observation_space
    assert build_space(decode(encode(describe_space(space, "it")))) == space


def test_a_fault_at_step_7_ends_that_episode_in_error_and_the_next_is_clean(store):
    with RecordEpisodes(Counter("raises")) as env:
        env.reset()
        with pytest.raises(RuntimeError, match="the motor stalled"):
            for _ in range(8):
                env.step(0)
        env.unwrapped.fault = None
        env.reset()
        env.step(0)
        env.reset()
        for _ in range(12):  # two steps past the end
            env.step(1)
    found = [(len(episode), episode.end_reason) for episode in open_store(store).episodes()]
    assert found == [(7, "error"), (1, "abandoned"), (12, "terminated")]
    assert outcomes(store, make_env=Counter) == ["match"] * 3


def test_a_vector_environment_is_refused(store):
    with pytest.raises(InputError, match="wrap each of its environments"):
        RecordEpisodes(gymnasium.make_vec("CartPole-v1", 2))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.TimeAwareObservation(wrappers.RecordEpisodeStatistics(wrappers.StickyAction(env, 0.5))),
        lambda env: wrappers.TimeLimit(wrappers.RecordEpisodeStatistics(env, stats_key="totals"), 5),
        lambda env: wrappers.TimeLimit(wrappers.RecordEpisodeStatistics(env, stats_key="totals"), 1000),
    ],
)
def test_the_cli_rebuilds_gymnasiums_own_wrappers_in_their_order(wrap, obench):
    play(RecordEpisodes(wrap(gymnasium.make("CartPole-v1", max_episode_steps=9))), episodes=3)
    assert "3 match" in obench("replay", "--verify").err


def omitting(env, *names):
    """Leave arguments out of the outermost wrapper's spec, as Gymnasium did before 1.4."""
    for name in names:
        env._saved_kwargs.pop(name, None)
    return env


@pytest.mark.parametrize(
    ("wrap", "name", "default", "other", "status"),
    [
        (lambda env, **more: wrappers.StickyAction(env, 0.5, **more), "repeat_action_duration", 1, 4, 0),
        (wrappers.RecordEpisodeStatistics, "stats_key", "episode", "totals", 3),
    ],
)
def test_a_wrapper_whose_spec_omits_an_argument_is_never_diverged(wrap, name, default, other, status, obench):
    def make(value=other):
        return omitting(wrap(gymnasium.make("CartPole-v1"), **{name: value}), name)

    play(RecordEpisodes(make(default), store="default"), episodes=3)
    assert outcomes("default") == ["match"] * 3
    play(RecordEpisodes(make(), store="other"), episodes=3)
    told = obench("replay", "--verify", "--store", "other", status=status).out
    assert ("replayed without StickyAction" if status == 0 else f"({name}=)") in told
    assert outcomes("other", make_env=make) == ["match"] * 3
    assert ("diverged" in outcomes("other", make_env=lambda: make(default))) == (status == 3)


def test_omitted_arguments_that_change_only_info_excuse_no_other_difference(store, monkeypatch):
    play(RecordEpisodes(omitting(wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1")), "stats_key")))
    kind = type(gymnasium.make("CartPole-v1").unwrapped)
    step = kind.step
    monkeypatch.setattr(kind, "step", lambda self, action: step(self, 1 - action))
    assert set(outcomes(store)) == {"diverged"}


def test_an_enum_is_an_action_and_a_negative_seed_is_refused(obench):
    with RecordEpisodes(Counter()) as env:
        with pytest.raises(InputError, match="seed -1"):
            env.reset(seed=-1)
        env.reset()
        env.step(enum.IntEnum("Move", ["right"]).right)
    assert obench.rows("select requested_action, action_json from steps") == [
        {"requested_action": 1, "action_json": "1"}
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_copy_or_a_fork_looks_ahead_without_touching_the_recording(store):
    with RecordEpisodes(Counter()) as env:
        env.reset()
        env.step(0)
        with pytest.warns(UserWarning, match="records nothing"):
            assert copy.deepcopy(env).step(1)[0] == 2
        child = multiprocessing.get_context("fork").Process(target=lambda: (env.step(1), env.step(1), env.close()))
        child.start()
        child.join()
        env.step(0)
    assert child.exitcode == 0
    assert steps_of(store)["requested_action"].to_pylist() == [0, 0]


def test_an_unregistered_environment_cannot_be_verified_by_the_cli_but_can_in_python(obench, store):
    play(RecordEpisodes(Counter()), episodes=2)
    assert "make_env" in obench("replay", "--verify", status=3).out
    assert outcomes(store, make_env=Counter) == ["match"] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: -reward),
        lambda: type("Mine", (gymnasium.Wrapper,), {})(gymnasium.make("CartPole-v1")),
    ],
    ids=["function argument", "own wrapper"],
)
def test_wrappers_that_cannot_be_rebuilt_are_tied_and_with_their_function_checked(make, obench, store):
    play(RecordEpisodes(make()), episodes=2)
    assert "was checked by digests" in obench("replay", "--verify").out
    assert all("checked too" in episode.verify(make_env=make).detail for episode in open_store(store).episodes())


@pytest.mark.parametrize(
    "change", [{"name": "planted:Env-v0"}, {"entry_point": "planted:Env"}, {"wrappers": [("planted:TimeLimit", {})]}]
)
def test_a_recording_never_names_code_to_import(change, obench, store, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    play(RecordEpisodes(gymnasium.make("CartPole-v1")), episodes=1)
    alter(store, "run_starts", lambda row: row.update(environment=encode(decode(row["environment"]) | change)))
    obench("replay", "--verify", status=1 if "name" in change else 3)  # the name no longer goes with the episode's
    assert "planted" not in sys.modules


def test_a_nondeterministic_environment_diverges_at_its_step(obench):
    play(RecordEpisodes(gymnasium.make("tests/Noisy-v0")), episodes=1)
    assert "diverged at step 7, channel observation" in obench("replay", "--verify", status=1).out


def test_an_unseeded_atari_episode_cannot_be_verified_under_another_ale_py(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("observerbench.recorder.adapters.ale_emulator.ale_version", lambda: "0.99")
        play(RecordEpisodes(gymnasium.make("ALE/Pong-v5")), episodes=2, limit=5)
    assert outcomes(store) == ["cannot_verify", "match"]


def test_verifying_with_a_factory_that_includes_the_recorder_records_nothing(store):
    def make():
        return wrappers.ClipReward(RecordEpisodes(Counter()), 0, 1)

    play(make(), episodes=1)
    assert outcomes(store, make_env=make) == outcomes(store, make_env=make) == ["match"]
