"""Runs the tutorial and every command outside the clone, with the ObserverBench that this Python has installed."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import chdir
from pathlib import Path

import gymnasium

import observerbench
from observerbench.cli.main import program

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = """
record --task atari_pong --seed 9 --episodes 2 --max-steps 60
record --task atari_pong --seed 9 --episodes 2 --max-steps 60 --policy random
compare --all --html compare.html
branch --where "policy = 'track'" --warmup 30 --stride 10
evaluate --predictor ridge
replay --verify --all
replay {episode} --video game.mp4 --overlay
replay {episode} --video game.gif
diff {episode} {episode}
snapshot {episode} --step 20 --out root.msgpack
show {episode} --step 20 --png screen.png
view {episode} --out game.html
doctor --env FrozenLake-v1
label {episode} seen=yes
sql "from steps" --out steps.csv
export {episode} --format parquet --observations rgb --out flat.parquet
export {episode} --format minari --dataset-id pong/smoke-v0
import pong/smoke-v0 --store imported
sync {bucket}
ls --store {bucket}
compact
cache
list-tasks
run ctl1_analytic --outdir ctl1
rm {run} --yes
"""


def obench(line):
    print("obench", line, flush=True)
    subprocess.run(["obench", *shlex.split(line)], check=True, stdout=subprocess.DEVNULL)
    return line.split()[0]


def tutorial():
    namespace = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S):
        if language == "python":
            exec(code, namespace)
        elif language == "sh":
            subprocess.run(["bash", "-ec", code], check=True, stdout=subprocess.DEVNULL)


def other_environments():
    """Discrete observations, Gymnasium's Atari wrappers, and ALE's own vector environment."""
    atari = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ale_py:BreakoutNoFrameskip-v4"))
    for env in (gymnasium.make("FrozenLake-v1"), atari, gymnasium.make_vec("ALE/Breakout-v5", 2)):
        with observerbench.start_run(store="others") as run:
            env = run.wrap(env)
            env.reset(seed=0)
            env.step(env.action_space.sample())
        assert all(observerbench.verify_episodes(run.episodes))
        assert len(observerbench.TransitionDataset(run.episodes, observations="agent")) == len(run.episodes)


def browse():
    with subprocess.Popen(["obench", "browse", "--no-open"], stdout=subprocess.PIPE, text=True) as server:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"<html" in direct.open(server.stdout.readline().strip()).read()
        finally:
            server.send_signal(signal.SIGINT)
    return "browse"


def play():
    bare = {name: value for name, value in os.environ.items() if "DISPLAY" not in name and "SDL" not in name}
    assert (
        "display"
        in subprocess.run(["obench", "play", "--game", "pong"], env=bare, capture_output=True, text=True).stderr
    )
    return "play"


def every_command():
    tried = {obench(line) for line in COMMANDS.strip().splitlines()[:2]}
    episode = observerbench.open_store().episodes()[0]
    names = {"episode": episode.episode_id, "run": episode.run_id, "bucket": Path("bucket").absolute().as_uri()}
    tried |= {obench(line.format(**names)) for line in COMMANDS.strip().splitlines()[2:]} | {browse(), play()}
    assert tried == set(program.commands), set(program.commands) - tried


if __name__ == "__main__":
    assert Path(observerbench.__file__).is_relative_to(sys.prefix), "install a copy, and not the clone itself"
    for part in (tutorial, other_environments, every_command):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ.pop("OBENCH_STORE", None)
            os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            os.environ |= {"OBENCH_CACHE": f"{folder}/cache", "MINARI_DATASETS_PATH": f"{folder}/minari"}
            part()
    print(f"The tutorial and all {len(program.commands)} commands ran on Python {sys.version.split()[0]}.")
