"""Real trainers, unedited, under `obench exec`. Each also runs without us, to show that it learns the same."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from observerbench import open_store
from tests.support.cli import COMMAND
from tests.support.event_files import scalars_in

TRAINERS = Path(__file__).parent / "trainers"
ZOO = ["-m", "rl_zoo3.train", "--algo", "ppo", "--seed", "1", "--device", "cpu", "-tb", "tensorboard", "-f", "logs"]
BARE, RECORDED = Path("bare"), Path("recorded")


@pytest.fixture(autouse=True)
def settings(monkeypatch, store):
    monkeypatch.setenv("OBENCH_STORE", str(store))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # compiling would take Tianshou longer than training


def train_both_ways(*arguments):
    for folder, launcher in ((BARE, []), (RECORDED, [*COMMAND, "exec", "--"])):
        folder.mkdir()
        done = subprocess.run([*launcher, sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "not recorded" not in done.stderr


def rows(query):
    return [tuple(row.values()) for row in open_store().sql(query).to_pylist()]


def returns_of(split):
    return [total for (total,) in rows(f"select total_reward from episodes where finished and split = '{split}'")]


def config():
    ((text,),) = rows("select config::text from runs")
    return json.loads(text)


def assert_same_weights(bare, recorded):
    assert bare.keys() == recorded.keys() != set()
    assert all(torch.equal(bare[name], recorded[name]) for name in bare)


def assert_scalars_are_tensorboards_and_the_run_verifies(obench):
    stored = rows("select name, global_step, value from scalars")
    expected = scalars_in(RECORDED / "tensorboard")
    np.testing.assert_equal(sorted((name, step, float(np.float32(value))) for name, step, value in stored), expected)
    assert len(expected) >= 4
    assert rows("select count(*), min(status) from runs") == [(1, "finished")]
    obench("replay", "--verify")


def zoo_weights(folder):
    (model,) = folder.glob("logs/ppo/*/*-v?.zip")
    return torch.load(io.BytesIO(zipfile.ZipFile(model).read("policy.pth")))


def monitored_returns():
    files = RECORDED.glob("logs/ppo/*/*.monitor.csv")
    return sorted(float(row["r"]) for path in files for row in csv.DictReader(path.read_text().splitlines()[1:]))


def test_the_zoo_with_normalisation_evaluation_and_subprocesses(obench):
    sizes = ["-params", "n_envs:2", "n_steps:256", "n_epochs:1", "normalize:True", "-n", "1024"]
    evaluation = ["--eval-freq", "512", "--eval-episodes", "2"]
    train_both_ways(*ZOO, "--env", "Pendulum-v1", "--vec-env", "subproc", *evaluation, *sizes)
    assert_same_weights(zoo_weights(BARE), zoo_weights(RECORDED))
    assert len(monitored_returns()) == 4
    assert sorted(returns_of("train")) == pytest.approx(monitored_returns(), abs=1e-6)  # the monitor rounds them
    with np.load(next(RECORDED.glob("logs/ppo/*/evaluations.npz"))) as evaluations:
        assert returns_of("development") == pytest.approx(evaluations["results"].ravel().tolist(), abs=1e-6)
        steps = np.repeat(evaluations["timesteps"], 2).tolist()
    assert [step for (step,) in rows("select global_step from episodes where split = 'development'")] == steps
    assert rows("select max(global_step), count(distinct env_group) from episodes") == [(1024, 2)]
    assert config().items() >= {"env": "Pendulum-v1", "n_timesteps": 1024, "seed": 1}.items()
    assert "rl_zoo3.train" in str(rows("select command from runs"))
    assert_scalars_are_tensorboards_and_the_run_verifies(obench)
    idle = open_store().episodes()[0].branch(150, lambda _: np.zeros(1, np.float32), max_steps=99, observations="env")
    assert [len(episode) for episode in idle.episodes] == [50]  # the zoo has a time limit of its own class


def test_the_zoo_on_breakout(obench):
    sizes = ["-params", "n_envs:2", "n_steps:128", "n_epochs:1", "-n", "512"]
    train_both_ways(*ZOO, "--env", "BreakoutNoFrameskip-v4", "--eval-freq", "-1", *sizes)
    assert_same_weights(zoo_weights(BARE), zoo_weights(RECORDED))
    assert sorted(returns_of("train")) == monitored_returns() != []
    assert rows("select bool_and(raw_frames > 0), max(global_step) from episodes") == [(True, 512)]
    assert_scalars_are_tensorboards_and_the_run_verifies(obench)


@pytest.mark.parametrize(
    ("script", "steps", "settings_kept"),
    [
        ("single_file_ppo.py", 1024, {"seed": 1, "learning_rate": 0.001, "copies": 4, "rollout": 64, "updates": 4}),
        ("tianshou_reinforce.py", 400, None),
        ("torchrl_ppo.py", 512, {"lr": 0.001, "copies": 2}),
    ],
)
def test_a_training_script(obench, script, steps, settings_kept):
    train_both_ways(os.fspath(TRAINERS / script))
    assert_same_weights(torch.load(BARE / "weights.pt"), torch.load(RECORDED / "weights.pt"))
    for split, returns in json.loads((RECORDED / "returns.json").read_text()).items():
        assert Counter(returns_of(split)) == Counter(returns) != Counter()
    assert rows("select max(global_step) from episodes") == [(steps,)]
    if settings_kept is not None:
        assert config() == settings_kept
    assert_scalars_are_tensorboards_and_the_run_verifies(obench)


def test_a_killed_sb3_job_goes_on_from_the_step_of_its_checkpoint(obench):
    command = "exec", "--name", "job", "--resume", sys.executable, TRAINERS / "sb3_checkpoints.py"
    obench.process(*command, 400, status=-signal.SIGKILL)
    evaluated = Counter(map(float, obench.process(*command, -1).out.split()))
    logged_at = "select global_step from scalars where name = 'time/fps' and not superseded order by 1"
    assert rows(logged_at) == [(step,) for step in range(64, 513, 64)]
    training = "from episodes where split = 'train' and attempt = 0"
    assert rows(f"select count(*) > 0, bool_and(global_step > 256) {training} and superseded") == [(True, True)]
    assert rows("select max(global_step) from episodes") == [(512,)]
    # It evaluates in its training environment, in which a copy may finish more episodes than SB3 counts.
    development = rows("select total_reward from episodes where finished and split = 'development' and attempt = 1")
    assert Counter(total for (total,) in development) >= evaluated != Counter()

    obench.process(*command, -1, "--count-anew")  # as the zoo does with a trained agent
    assert rows(logged_at) == [(step,) for step in range(64, 769, 64)]
    obench("replay", "--verify")
