"""Runs with a made-up secret in every place where a user's text enters as settings.

`secrets` is the store that this script wrote with commit 2b2434c, which kept them all, and `secrets.zip` is that
commit's export of it. They are never made again. Every secret begins with `PLANTED`, and every home folder is `HOME`.
"""

from argparse import Namespace
from contextlib import suppress

import gymnasium
import numpy as np
from gymnasium import spaces

import observerbench
from observerbench import ControlRequest, Decision, Observer, ObserverLog, Prediction
from observerbench.tasks import FixedDirection, ProportionalController

PLANTED = "zzmadeup"
HOME = "/home/ada-made-up"
ORDINARY = {"max_tokens": 256, "eos_token": "END", "tokenizer": "gpt2"}


def secret(place):
    return f"{PLANTED}-{place}"


def url(place):
    return f"postgresql://ada:{secret(place)}@db.invalid/runs"


class Service(gymnasium.Env):
    """Takes credentials that do not change what it returns. Action 2 raises an error that quotes them."""

    observation_space = spaces.Discrete(100)
    action_space = spaces.Discrete(3)

    def __init__(self, api_key, database=None, level=None):
        self.api_key, self.database, self.level = api_key, database, level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._count, self._options = 0, options or {}
        return int(self.np_random.integers(100)), {}

    def step(self, action):
        if action == 2:
            token = self._options.get("session_token")
            raise RuntimeError(f"{self.api_key} and {token} were refused by {url('error')}. See {HOME}/service.log")
        self._count += 1
        return int(self.np_random.integers(100)), 1.0, self._count == 3, False, {}


class Reporting(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env, password):
        gymnasium.utils.RecordConstructorArgs.__init__(self, password=password)
        super().__init__(env)


class Asker:
    """A policy that fails at step `fails_at`."""

    name = f"asker at {url('name')}"

    def __init__(self, fails_at=None, api_key=None):
        self.config = {"api_key": api_key or secret("policy"), "weights": f"{HOME}/weights.pt"}
        self._steps_left = fails_at

    def act(self, observation):
        if self._steps_left == 0:
            raise RuntimeError(f"{self.config['api_key']} has expired")
        self._steps_left = self._steps_left and self._steps_left - 1
        return Decision(0, predictions=[Prediction(0, 1.0, model=url("model"))])


class Thermometer:
    name = "thermometer"

    def __init__(self):
        self.hf_token = secret("parameter")

    def estimate(self, state):
        return state


gymnasium.register("tests/Service-v0", f"{__name__}:Service", disable_env_checker=True)


def service():
    return gymnasium.make("tests/Service-v0", api_key=secret("argument"), database=url("env"), level=f"{HOME}/a.map")


def play(env, seed, actions, **options):
    env.reset(seed=seed, options=options or None)
    for action in actions:
        env.step(action)


def training(store):
    args = Namespace(wandb_api_key=secret("config"), storage=url("config"), log_dir=f"{HOME}/logs", **ORDINARY)
    labels = {"access_token": secret("run-label")}
    with observerbench.start_run(policy="training", config=vars(args), labels=labels, store=store) as run:
        env = run.wrap(service())
        env.reset(seed=9, options={"session_token": secret("unstepped")})
        run.label(password=secret("episode-label"))
        play(env, 0, [0, 1, 0], session_token=secret("option"), start=f"{HOME}/start.npy")
        with suppress(RuntimeError):
            play(env, 1, [0, 2], session_token=secret("second-option"))
    observerbench.label_episodes(run.episodes, tracker=url("later-label"), secret=secret("later-label"))


def vector(store):
    with observerbench.start_run(policy="vector", store=store) as run:
        envs = run.wrap(gymnasium.vector.SyncVectorEnv([service] * 2))
        play(envs, 0, np.zeros((3, 2), int), password=secret("vector-option"))


def wrapped(store):
    env = Reporting(service(), password=secret("wrapper"))
    with observerbench.RecordEpisodes(env, store, policy="wrapped", config={"auth": ["ada", secret("pair")]}) as env:
        play(env, 0, [0, 0, 0])


def console(store):
    with suppress(RuntimeError):
        observerbench.record("atari_pong", policy=Asker(fails_at=2), max_steps=4, store=store)


def observed(store, outdir=None):
    observer = Observer("observed", Thermometer(), FixedDirection(1.0), {"source": url("provenance")})
    config = {"client_secret": secret("task")}
    with ObserverLog("room", observer, ProportionalController(), config=config, store=store, outdir=outdir) as log:
        log.step(ControlRequest(1.0, 2.0, 1.0, 0), observer.observe(1.0), 1.0)
        log.finish({"error": 1.0})


def imported(store):
    episode = {"observations": [0, 1], "actions": [0], "rewards": [1.0], "terminations": [True], "truncations": [False]}
    episode["labels"] = {"api_key": secret("imported-label")}
    observerbench.import_arrays([episode], store, "imported", config={"source": url("imported")})


def plant(store, outdir=None):
    for write in (training, vector, wrapped, console, imported):
        write(store)
    observed(store, outdir)


if __name__ == "__main__":
    plant("secrets")
