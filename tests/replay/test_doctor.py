"""Each check passes on this installation, and fails on one that is broken in its own way."""

import itertools
import os
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from msgspec.structs import replace

import tests.support.environments
from observerbench import run_doctor
from observerbench.recorder.atari import probe, snapshots, starts, sticky
from observerbench.recorder.games import pong
from observerbench.recorder.recorder import Recorder
from observerbench.replay.doctor import atari
from observerbench.replay.doctor.checks import run_checks
from observerbench.schemas import observation

CHECKS = [
    "same_seed",
    "stock_gymnasium",
    "record_and_verify",
    "restore",
    "restore_in_another_process",
    "movement_aliases",
    "ram_observation",
    "vision_observation",
]


def test_this_installation_passes_and_the_results_are_logged(obench):
    assert "1 of 1 game passed" in obench("doctor").err
    logged = obench.rows("select game, check_name, outcome from doctor_checks")
    assert logged == [{"game": "pong", "check_name": name, "outcome": "pass"} for name in CHECKS]


def drifting_seeds(patch):
    seeds, real = itertools.count(), sticky.generator_of
    patch.setattr(sticky, "generator_of", lambda draws: real(replace(draws, seed=next(seeds))))
    patch.setattr(sticky, "_takes_over", sticky._takes_over.__wrapped__)  # past its cache


def other_draws(patch):
    real = sticky.generator_of
    patch.setattr(sticky, "generator_of", lambda draws: real(replace(draws, seed=1)))
    patch.setattr(sticky, "_takes_over", sticky._takes_over.__wrapped__)  # past its cache


def unstable_digests(patch):
    digests = itertools.count()
    patch.setattr(probe.Probe, "digests", lambda self, frames: (0, next(digests)))


def forgets_the_previous_action(patch):
    """ALE's own fault."""
    patch.setattr(snapshots, "from_state", lambda state: starts.from_state(replace(state, previous_action=0)))


def saves_the_wrong_draws(patch):
    real = snapshots.encode_snapshot
    patch.setattr(
        snapshots, "encode_snapshot", lambda state: real(replace(state, draws=replace(state.draws, frames=1)))
    )


def swapped_aliases(patch):
    patch.setattr(observation, "ACTIONS", (*observation.ACTIONS[:2], ("RIGHT", "down"), *observation.ACTIONS[3:]))
    patch.setattr(observation, "_usual_parts", observation._usual_parts.__wrapped__)  # past its cache


def shifted_ram(patch):
    real = pong.boxes_in_ram
    patch.setattr(pong, "boxes_in_ram", lambda ram: real(ram[1:] + b"\0"))


def wrong_colour(patch):
    patch.setattr(pong, "_BALL", 56)


BREAKAGES = [
    drifting_seeds,
    other_draws,
    unstable_digests,
    forgets_the_previous_action,
    saves_the_wrong_draws,
    swapped_aliases,
    shifted_ram,
    wrong_colour,
]


@pytest.mark.parametrize(("name", "breakage"), list(zip(CHECKS, BREAKAGES, strict=True)))
def test_each_check_fails_on_its_own_breakage(name, breakage, monkeypatch, obench):
    monkeypatch.setattr(atari, "run_checks", lambda game, checks: run_checks(game, {name: checks[name]}))
    breakage(monkeypatch)
    (check,) = obench("doctor", "--json", status=1).json()
    assert (check["check_name"], check["outcome"]) == (name, "fail")
    assert "Error:" not in check["detail"]  # a diagnosis, and no stray exception


@pytest.mark.slow
def test_an_environment_passes_and_a_nondeterministic_one_fails_every_check(obench):
    assert [check["outcome"] for check in obench("doctor", "--env", "Taxi-v4", "--json").json()] == ["pass"] * 4
    checks = obench("doctor", "--env", "tests/Noisy-v0", "--json", status=1).json()
    assert [check["outcome"] for check in checks] == ["fail"] * 4


def test_a_wrapper_that_changes_values_is_caught(obench, monkeypatch):
    real = Recorder.reset
    monkeypatch.setattr(Recorder, "reset", lambda self, batch: (batch.observation[0].fill(0), real(self, batch))[1])
    checks = obench("doctor", "--env", "CartPole-v1", "--json", status=1).json()
    assert [check["outcome"] for check in checks] == ["pass", "fail", "fail", "pass"]  # the log has the change too


def timed_counter():
    class Timed(gymnasium.Wrapper):
        def step(self, action):
            *result, info = super().step(action)
            return *result, info | {"time": time.perf_counter_ns()}

    return Timed(tests.support.environments.Counter())


@pytest.mark.slow
def test_a_users_environment_is_named_by_its_module_or_its_function(obench):
    Path("doctored.py").write_text(
        "import gymnasium\ngymnasium.register('tests/Doctored-v0', 'tests.support.environments:Counter')"
    )
    assert "--import" in obench("doctor", "--env", "tests/Doctored-v0", status=2).err
    assert "1 of 1 environment" in obench("doctor", "--env", "tests/Doctored-v0", "--import", "doctored").err
    made = "doctor", "--make-env", f"{__name__}:timed_counter"
    obench(*made, status=1)
    assert "1 of 1 environment" in obench(*made, "--ignore-info", "time").err


class Steady(gymnasium.Env):
    """An environment whose reward comes from `measure`, a function that returns one fixed value in each process."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, measure):
        self._measure = measure

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self._measure()), True, False, {}


def order_of_a_set():
    return sum(place * ord(letter) for place, letter in enumerate(set("abcdefghijklmnop")))


def long_dot_product():
    one, other = np.random.default_rng(0).standard_normal((2, 200_000))
    return one @ other


def other_process_check(make_env):
    *others, check = run_doctor(make_env=make_env)
    assert [other.outcome for other in others] == ["pass"] * 3 and check.check_name == "other_process"
    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measure", "cause"), [(order_of_a_set, "order of a set"), (long_dot_product, "BLAS"), (os.getpid, "no two runs")]
)
def test_an_environment_that_differs_between_processes_fails_with_its_likely_cause(measure, cause):
    if measure is long_dot_product and os.cpu_count() == 1:
        pytest.skip("BLAS uses no more threads than there are cores.")
    check = other_process_check(lambda: Steady(measure))
    assert check.outcome == "fail" and cause in check.detail


def test_a_function_that_cannot_be_sent_to_another_process_is_skipped():
    lock = threading.Lock()
    check = other_process_check(lambda: Steady(lock.locked))
    assert check.outcome == "skip" and "cannot be made in another process" in check.detail


def make_by_id(env_id):
    return gymnasium.make(env_id)


def test_a_function_that_takes_an_id_needs_one(obench):
    made = "doctor", "--make-env", f"{__name__}:make_by_id"
    assert "--env ID" in obench(*made, status=2).err
    assert "1 of 1 environment" in obench(*made, "--env", "CartPole-v1").err
