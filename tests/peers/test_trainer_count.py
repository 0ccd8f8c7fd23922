"""`obench exec` learns from a hand-written trainer's scalars where it trains, evaluates and resumed."""

import json
import sys
from pathlib import Path

import pytest

from observerbench import open_store, verify_episodes
from observerbench.inspection.episode import log_of
from observerbench.inspection.reports import describe_episode
from observerbench.storage.sources.opening import open_source

PARTS = """
import json, os, signal, sys
import gymnasium
import numpy as np
from tensorboardX import SummaryWriter

writer, count = SummaryWriter("tensorboard"), 0

def make():
    return gymnasium.make("CartPole-v1")

def say(split, length):
    print(json.dumps([split, int(length), count]), flush=True)

class Training:
    def __init__(self, mode="sync"):
        self.envs, self.lengths = gymnasium.make_vec("CartPole-v1", 4, mode), np.zeros(4, int)
        self.envs.reset(seed=count)
        self.ended = np.zeros(4, bool)

    def play(self, calls):
        global count
        for _ in range(calls):
            count += 4
            self.lengths += ~self.ended
            self.ended = self.envs.step(np.ones(4, int))[2]
            for length in self.lengths[self.ended]:
                say("train", length)
            self.lengths[self.ended] = 0

def play(env, split="development", episodes=2):
    global count
    for seed in range(episodes):
        env.reset(seed=seed)
        length, is_over = 0, False
        while not is_over:
            length, is_over = length + 1, env.step(length % 2)[2]
            count += split == "train"
        say(split, length)
"""
RESUMING = """
count, last = map(int, sys.argv[1:])
training, eval_env = Training("sync" if last > 0 else "async"), make()
while count < 1600:
    training.play(25)
    writer.add_scalar("loss", 1.0, count)
    if count % 400 == 0:
        play(eval_env)
        writer.add_scalar("eval/return", 1.0, count)
    if count == last:
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def launch(obench):
    """Run a script under `obench exec`, and return the split, length and step that it told of each episode."""

    def launch(body, *arguments, status=0):
        Path("train.py").write_text(PARTS + body)
        command = "exec", "--name", "job", "--resume", "--", sys.executable, "train.py", *arguments
        return [tuple(json.loads(line)) for line in obench.process(*command, status=status).out.splitlines()]

    return launch


def rows(query):
    return [tuple(row.values()) for row in open_store().sql(query).to_pylist()]


def standing():
    """Return the split, length and step of each episode in the curves, having checked that every reader agrees."""
    episodes, steps = open_store().episodes(), [step for (step,) in rows("select global_step from episodes")]
    assert all(verify_episodes(episodes))
    source = open_source(open_store().path)
    assert [describe_episode(source, log_of(episode))["global_step"] for episode in episodes] == steps
    return sorted(rows("select split, steps, global_step from episodes where finished and not superseded"))


def test_a_job_that_is_killed_twice_has_each_step_once_and_its_evaluation_apart(launch):
    first = launch(RESUMING, 0, 900, status=-9)
    second = launch(RESUMING, 400, 700, status=-9)
    third = launch(RESUMING, 600, -1)
    kept = [row for row in first if row[2] <= 400] + [row for row in second if row[2] <= 600] + third
    assert standing() == sorted(kept)
    assert rows("select first_step from attempts") == [(0,), (400,), (600,)]
    losses = rows("select global_step from scalars where name = 'loss' and not superseded order by 1")
    assert losses == [(step,) for step in range(100, 1601, 100)]


def test_a_run_that_begins_at_a_checkpoint_counts_from_there(launch):
    told = launch(RESUMING, 1000, -1)
    assert standing() == sorted(told)


@pytest.mark.parametrize("scalars", ["between evaluations", "only at evaluations"])
def test_an_evaluation_at_step_0_in_a_new_environment_each_time_adds_no_steps(launch, scalars):
    told = launch(f"""
training = Training()
for _ in range(5):
    play(make())
    writer.add_scalar("eval/return", 1.0, count)
    for _ in range(2):
        training.play(25)
        if {scalars == "between evaluations"}:
            writer.add_scalar("loss", 1.0, count)
""")
    unknown = 2 if scalars == "between evaluations" else 4  # the episodes before the second value of a scalar
    early = [row for row in told if row[0] == "development"][:unknown]
    found = standing()
    assert [row for row in found if row[0] == "development"] == sorted(
        row for row in told if row[0] == "development" and row not in early
    )
    assert {row for row in told if row[0] == "train" and row[2] > 200} <= set(found)
    assert len(found) == len(told)


def test_a_second_stage_in_another_environment_goes_back_to_training(launch):
    told = launch("""
stages = []
for stage in range(3):
    stages.append(Training())
    for _ in range(4):
        stages[-1].play(25)
        writer.add_scalar(f"stage{stage}/loss", 1.0, count)
""")
    found = standing()
    begun_while_in_doubt = [row for row in told if 400 <= row[2] - 4 * row[1] < 600]
    assert [row for row in found if row[0] == "train"] == sorted(row for row in told if row not in begun_while_in_doubt)
    assert len(found) == len(told)


def test_a_trainer_that_makes_an_environment_for_each_episode_keeps_training(launch):
    told = launch("""
made = []
for _ in range(8):
    made.append(make())
    play(made[-1], "train", 1)
    writer.add_scalar("return", 1.0, count)
""")
    assert [row for row in standing() if row[0] == "train"] == sorted(told[:2] + told[3:])


def test_scalars_by_update_tell_nothing_so_every_environment_counts(launch):
    told = launch("""
training, eval_env = Training(), make()
for update in range(6):
    training.play(25)
    writer.add_scalar("loss", 1.0, update)
    play(eval_env)
""")
    assert {split for split, _, _ in standing()} == {"train"}
    evaluated = sum(length for split, length, _ in told if split == "development")
    assert rows("select max(global_step) from episodes") == [(600 + evaluated,)]
