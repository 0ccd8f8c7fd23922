"""`obench exec` records scripts that know nothing of it, and leaves them their output, signals and status."""

import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import gymnasium
import pytest

from observerbench import open_store, verify_episodes
from observerbench.recorder.adapters.startup.sitecustomize import OLDEST_GYMNASIUM
from tests.support.cli import COMMAND, ROOT

pytestmark = pytest.mark.slow  # each starts several Pythons

PLAY = """
import json, sys
import gymnasium
import numpy as np

def play(env, seed, episodes=2):
    "Print the length of each episode, as the script itself counts it."
    for episode in range(episodes):
        env.reset(seed=seed + episode)
        length, over = 0, False
        while not over:
            *_, terminated, truncated, _ = env.step(length % 3 % 2)
            length, over = length + 1, terminated or truncated
        print(length, flush=True)

def play_vector(envs, seed, steps=60):
    envs.reset(seed=seed)
    lengths, resetting = np.zeros(envs.num_envs, int), np.zeros(envs.num_envs, bool)
    for step in range(steps):
        _, _, terminated, truncated, _ = envs.step(np.full(envs.num_envs, step % 3 % 2))
        lengths += ~resetting
        resetting = terminated | truncated
        for length in lengths[resetting]:
            print(length, flush=True)
        lengths[resetting] = 0

def make():
    return gymnasium.make("CartPole-v1")

def child(seed):
    play(make(), seed)
"""


def script(body, name="train.py"):
    Path(name).write_text(
        PLAY + "\nif __name__ == '__main__':\n" + "".join(f"    {line}\n" for line in body.split("\n"))
    )
    return sys.executable, name


def rows(query):
    return [tuple(row.values()) for row in open_store().sql(query).to_pylist()]


def finished_lengths():
    return sorted(
        len(episode) for episode in open_store().episodes() if episode.end_reason in ("terminated", "truncated")
    )


def assert_is_the_scripts_own(result, *, groups):
    """Check that one run has each episode that the script printed, once, and that all of them replay."""
    assert finished_lengths() == sorted(map(int, result.out.split())) != []
    assert rows("select count(*), min(status) from runs") == [(1, "finished")]
    assert rows("select count(*) from (select distinct env_group from episodes)") == [(groups,)]
    assert {verdict.outcome for verdict in verify_episodes(open_store().episodes())} == {"match"}


def test_every_kind_of_outermost_environment_is_recorded_once(obench):
    body = """
play(make(), 0)
play(gymnasium.wrappers.TimeLimit(make().unwrapped, 7), 2)
play(make().unwrapped, 4)
for mode in ("sync", "async", "vector_entry_point"):
    envs = gymnasium.make_vec("CartPole-v1", 2, mode)
    play_vector(gymnasium.wrappers.vector.RecordEpisodeStatistics(envs) if mode == "sync" else envs, 6)
    envs.close()
play_vector(gymnasium.vector.AsyncVectorEnv([make], context="spawn"), 8)"""
    result = obench.process("exec", "--name", "mixed", "--label", "lr=0.1", "--", *script(body))
    assert_is_the_scripts_own(result, groups=7)
    assert rows("select run_name, labels ->> 'lr' from runs") == [("mixed", "0.1")]
    assert "train.py" in str(rows("select command from runs"))


def test_the_agents_view_is_that_of_the_outermost_wrapper_even_after_a_probe(obench):
    body = """
env, unused = make(), make()
env.reset(), unused.reset(), env.reset(seed=1)
play(gymnasium.wrappers.FrameStackObservation(env, 3), 0)"""
    assert_is_the_scripts_own(obench.process("exec", *script(body)), groups=1)
    episodes = open_store().episodes()
    assert [episode.arrays()["observations"].shape[1:] for episode in episodes] == [(3, 4)] * 2


def test_an_environment_inside_another_is_not_recorded_again(obench):
    body = """
class Holder(gymnasium.Env):
    def __init__(self, held):
        self.held, self.observation_space, self.action_space = held, held.observation_space, held.action_space
        self.reset()
    def reset(self, seed=None, options=None):
        return self.held.reset(seed=seed)
    def step(self, action):
        return self.held.step(action)
held = make()
held.reset()
play(env := Holder(held), 0)
env.reset(5), env.step(0)"""
    result = obench.process("exec", *script(body))
    assert finished_lengths() == sorted(map(int, result.out.split()))
    assert rows("select game, seed from episodes order by seed") == [("Holder", 0), ("Holder", 1), ("Holder", 5)]


def test_child_processes_write_to_the_same_run(obench):
    body = """
import argparse, multiprocessing, subprocess
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--api-key")
parser.parse_args(), parser.parse_args(["--lr", "9"])
subprocess.run([sys.executable, "-c", "import train; train.child(0)"])
for seed, method in ((2, "fork"), (4, "spawn")):
    process = multiprocessing.get_context(method).Process(target=child, args=[seed])
    process.start(), process.join()"""
    result = obench.process("exec", "--", *script(body), "--lr", "0.5", "--api-key", "hunter2hunter2")
    assert_is_the_scripts_own(result, groups=3)
    ((config, command),) = rows("select config::text, command::text from runs")
    assert json.loads(config) == {"lr": 0.5, "api_key": "<secret>"}
    assert "hunter2" not in command


@pytest.mark.parametrize(
    "body",
    [
        "with start_run() as run:\n    play(run.wrap(env), 0)\nverify_episodes(run.episodes)",
        "with start_run() as run:\n    play_vector(run.wrap(gymnasium.vector.SyncVectorEnv([lambda: env])), 0)",
        "play(RecordEpisodes(env), 0)",
        "play_vector(envs := gymnasium.vector.AsyncVectorEnv([lambda: RecordEpisodes(make())]), 0), envs.close()",
    ],
    ids=["single", "vector", "wrapper", "wrapper in a worker"],
)
def test_a_script_that_records_itself_is_not_recorded_twice(obench, body):
    imports = "from observerbench import RecordEpisodes, start_run, verify_episodes"
    result = obench.process("exec", *script(f"{imports}\nenv = make()\nenv.reset()\n{body}"))
    assert_is_the_scripts_own(result, groups=1)
    assert "records a run of its own" in result.err


def test_replays_inside_the_command_are_no_part_of_its_run(obench):
    python, name = script("""
play(make(), 0)
play_vector(gymnasium.make_vec("CartPole-v1", 2), 0)
import observerbench
assert all(observerbench.verify_episodes(observerbench.open_store().episodes()))""")
    line = f"{python} {name} && {python} -m observerbench replay --verify >&2"
    assert_is_the_scripts_own(obench.process("exec", "sh", "-c", line), groups=2)


def test_an_environment_that_cannot_be_recorded_is_named_and_plays_on(obench):
    body = """
class Odd(gymnasium.Wrapper):
    def reset(self, seed=None, options=None, level=0):
        return self.env.reset(seed=seed)
env = Odd(make())
env.reset(level=3), env.step(0), env.reset(level=4)
print("done")"""
    result = obench.process("exec", *script(body))
    assert result.out == "done\n"
    assert "Nothing was recorded. CartPole-v1 is not recorded: its reset was given level" in result.err


def test_a_resumed_command_goes_on_with_its_run(obench):
    command = "exec", "--name", "job", "--resume", *script("play(make(), 0)")
    lengths = [int(length) for _ in range(2) for length in obench.process(*command).out.split()]
    assert rows("select attempt, count(*), bool_or(superseded) from episodes group by 1 order by 1") == [
        (0, 2, False),
        (1, 2, False),
    ]
    assert f"is at step {sum(lengths)}." in obench.process(*command[:4], "true").err
    assert "needs the name" in obench("exec", "--resume", "true", status=2).err


def test_input_output_and_status_are_the_commands_own(obench):
    body = "print(input()), print('to stderr', file=sys.stderr)\nenv = make()\nenv.reset(), env.step(0)\nsys.exit(7)"
    result = obench.process("exec", *script(body), "--name", "theirs", input="hello\n", status=7)
    assert result.out == "hello\n"
    assert result.err.startswith("to stderr\nobench exec: Run ")
    assert rows("select status, run_name from runs") == [("error", None)]


@pytest.mark.parametrize(
    ("command", "status", "reason"),
    [
        (["true"], 0, "No Python process of the command loaded the recorder"),
        ([sys.executable, "-I", "-c", "pass"], 0, "under -E, -I or -S"),
        ([sys.executable, "-c", "pass"], 0, "No Python process of the command imported Gymnasium"),
        ([sys.executable, "-c", "import gymnasium"], 0, "reset no environment"),
        ([sys.executable, "-c", "import gymnasium; gymnasium.make('CartPole-v1').reset()"], 0, "never stepped it"),
        (["no-such-program"], 127, "Cannot run no-such-program: No such file"),
    ],
)
def test_it_says_why_nothing_was_recorded_and_leaves_no_run(obench, store, command, status, reason):
    assert reason in obench.process("exec", "--", *command, status=status).err
    assert list(store.glob("runs/[!.]*")) == []


@pytest.mark.parametrize(
    ("version", "reason"),
    [
        ("0.29.1", "has Gymnasium 0.29.1, and recording needs 1.2"),
        (gymnasium.__version__, "does not have ObserverBench"),
    ],
)
def test_a_python_that_cannot_record_says_so_and_runs_on(obench, version, reason):
    venv.create("bare", symlinks=True)
    Path("gymnasium.py").write_text(f"__version__ = {version!r}")
    without_us = 'PYTHONPATH="${PYTHONPATH%%:*}" bare/bin/python -c "import gymnasium; print(1)"'
    result = obench.process("exec", "sh", "-c", without_us)
    assert result.out == "1\n"
    assert [reason in line for line in result.err.splitlines()] == [True, True]  # at once, and at the end


def test_the_oldest_gymnasium_is_the_packages_own():
    assert f'"gymnasium>={".".join(map(str, OLDEST_GYMNASIUM))}"' in (ROOT / "pyproject.toml").read_text()


def test_the_users_sitecustomize_runs_and_a_process_without_gymnasium_imports_nothing_more(obench, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("MINE = True")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path("site").absolute()), str(ROOT)]))
    command = sys.executable, "-c", "import sys, sitecustomize; print(sitecustomize.MINE, sys.path, *sys.modules)"
    bare, recorded = subprocess.check_output(command, text=True), obench.process("exec", *command).out
    assert recorded.startswith(bare[: bare.index("]")])
    assert set(recorded.split()) - set(bare.split()) <= {"__future__"}


WAITING = """
import signal, time
for number in (signal.SIGINT, signal.SIGUSR1):
    signal.signal(number, lambda number, frame: print(number, flush=True))
print("ready", flush=True)
time.sleep(60)
print("It was left running.")
"""


@pytest.fixture
def waiting():
    """`obench exec`, in a process group of its own, with a command that prints the signals it gets."""
    command = [*COMMAND, "exec", sys.executable, "-c", WAITING]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_each_signal_reaches_the_command_once(waiting):
    process = waiting
    for send, number in [(os.killpg, signal.SIGINT), (os.kill, signal.SIGUSR1), (os.kill, signal.SIGINT)]:
        send(process.pid, number)
        assert process.stdout.readline() == f"{number}\n"
    process.terminate()
    assert process.stdout.read() == ""
    assert process.wait() == -signal.SIGTERM


def test_the_command_does_not_outlive_a_kill(waiting):
    process = waiting
    process.kill()
    assert process.stdout.read() == ""  # the pipe ends when the command does
