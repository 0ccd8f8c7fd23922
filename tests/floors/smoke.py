"""Runs the tutorial, every command, and each promise that rests on a dependency's version.

All of it runs outside the clone, with the ObserverBench that this Python has installed.
"""

import multiprocessing
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import gymnasium

import observerbench
from observerbench.cli.main import program
from observerbench.storage.remote.bucket import Bucket
from observerbench.storage.urls import as_url

ROOT = Path(__file__).resolve().parents[2]
# By its path, as the clone on sys.path would hide the installed package.
services = SimpleNamespace(**runpy.run_path(str(ROOT / "tests/support/services.py")))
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


def omitted_arguments():
    """Before 1.4, Gymnasium leaves the duration out of the spec. The recording is sound either way."""

    def make():
        return gymnasium.wrappers.StickyAction(gymnasium.make("MountainCar-v0"), 0.5, repeat_action_duration=4)

    with observerbench.start_run() as run:
        env = run.wrap(make())
        env.reset(seed=0)
        for step in range(50):
            env.step(step % 3)
    assert [result.outcome for result in observerbench.verify_episodes(run.episodes)] in (["match"], ["cannot_verify"])
    assert [result.outcome for result in observerbench.verify_episodes(run.episodes, make_env=make)] == ["match"]


def object_storage():
    """On S3, creating never overwrites, and a forked reader fetches by itself."""
    observerbench.record("atari_pong", max_steps=10)
    with services.serving(services.S3()) as s3:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ |= s3.environment()
        bucket = Bucket(as_url("s3://lab/other"))
        assert [bucket.create("key", data) for data in (b"first", b"second")] == [True, False]
        assert s3.objects["other/key"] == b"first"

        observerbench.sync_store("s3://lab/store")
        (episode,) = observerbench.open_store("s3://lab/store").episodes()
        s3.requests.clear()
        child = multiprocessing.get_context("fork").Process(target=episode.arrays, args=["ram"], daemon=True)
        child.start()
        child.join(120)
        assert child.exitcode == 0, "the forked reader hung or failed"
        assert any("atari_steps" in target for _, target in s3.requests)


def signed_link():
    """A redirect is followed with its escapes as they are, and a rate limit is waited out."""
    observerbench.export_episodes(observerbench.record("atari_pong", max_steps=10).episodes, "runs.zip")
    signed = "/runs.zip?name=UTF-8%27%27runs.zip&Signature=a%2Fb"
    with services.serving(services.Service()) as web:
        web.objects["runs.zip"] = Path("runs.zip").read_bytes()
        responses = iter([(429, {"Retry-After": "0"}, b""), (302, {"Location": web.endpoint + signed}, b"")])
        web.intercept = lambda method, target: next(responses, None)
        assert len(observerbench.import_dataset(f"{web.endpoint}/latest.zip", store="new").added) == 1
        assert web.requests[-1] == ("GET", signed)


def browse():
    with subprocess.Popen(["obench", "browse", "--no-open"], stdout=subprocess.PIPE, text=True) as server:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
            link = server.stdout.readline().strip()
            home = urllib.parse.urljoin(link, re.search('<a href="(.*?)"', direct.open(link).read().decode())[1])
            scripts = re.findall('src="(.*?)"', direct.open(home).read().decode())
            assert any(b"Bokeh" in direct.open(urllib.parse.urljoin(home, script)).read() for script in scripts)
            assert b"<h1>Runs" in direct.open(home + "runs").read()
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


def exec_():
    """The wheel has what a Python that knows nothing of us must load."""
    trainer = "import gymnasium; env = gymnasium.make('CartPole-v1'); env.reset(seed=0); env.step(0)"
    obench(f"exec --name unedited --store executed -- python -c {shlex.quote(trainer)}")
    (episode,) = observerbench.open_store("executed").episodes("unedited")
    assert len(episode) == 1
    assert episode.verify().outcome == "match"
    return "exec"


def every_command():
    tried = {obench(line) for line in COMMANDS.strip().splitlines()[:2]}
    episode = observerbench.open_store().episodes()[0]
    names = {"episode": episode.episode_id, "run": episode.run_id, "bucket": Path("bucket").absolute().as_uri()}
    tried |= {obench(line.format(**names)) for line in COMMANDS.strip().splitlines()[2:]} | {browse(), play(), exec_()}
    assert tried == set(program.commands), set(program.commands) - tried


if __name__ == "__main__":
    assert Path(observerbench.__file__).is_relative_to(sys.prefix), "install a copy, and not the clone itself"
    for part in (tutorial, other_environments, omitted_arguments, object_storage, signed_link, every_command):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ.pop("OBENCH_STORE", None)
            os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            os.environ["XDG_STATE_HOME"] = f"{folder}/state"
            os.environ |= {"OBENCH_CACHE": f"{folder}/cache", "MINARI_DATASETS_PATH": f"{folder}/minari"}
            part()
    print(f"The tutorial and all {len(program.commands)} commands ran on Python {sys.version.split()[0]}.")
