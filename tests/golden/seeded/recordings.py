"""Each way of making a recording: training runs, the console and imports."""

import contextlib
import os
import signal
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

import observerbench
from observerbench import Decision, RecordEpisodes, open_store, start_run
from tests.golden.seeded.environments import Chatty, make, normalised
from tests.golden.seeded.loops import play_sb3, play_single, play_vector


def kill():
    """End this job and its workers as SIGKILL does. `record_in_fork` gave them a process group of their own."""
    os.killpg(0, signal.SIGKILL)


NOTES = {"policy": "ppo", "config": {"lr": 0.1, "net": [4, 4]}, "labels": {"sweep": "a", "phase": "cold"}}


def training(make_envs, play=play_vector, steps=36, killed=False, **options):
    """Return a function that records `make_envs(run.wrap)` in a training run."""

    def record():
        with contextlib.suppress(RuntimeError), start_run(**NOTES) as run:
            envs = make_envs(run.wrap)
            play(envs, run, steps, **options)
            if killed:
                kill()
            envs.close()

    return record


def lone(make_env, steps=36, killed=False, **options):
    """Return a function that records `make_env()` under `RecordEpisodes`."""

    def record():
        with RecordEpisodes(make_env(), **NOTES) as env:
            play_single(env, env, steps, **options)
            if killed:
                kill()

    return record


def single(make_env, **options):
    return training(lambda wrap: wrap(make_env()), play_single, **options)


def copies(kind, make_env, mode="NextStep", count=3, top=lambda envs: envs, where="outside", **options):
    """Return a function that records a Gymnasium vector, with `run.wrap` `outside` it, `inside` it or at `both`."""

    def make_envs(wrap):
        make_copy = make_env if where == "outside" else lambda: wrap(make_env())
        # Without shared memory, next-step autoreset resets a copy out of turn, which the release took for a step.
        shared = {"shared_memory": mode == "NextStep"} if kind is AsyncVectorEnv else {}
        envs = top(kind([make_copy] * count, autoreset_mode=AutoresetMode(mode), **shared))
        return envs if where == "inside" else wrap(envs)

    return training(make_envs, **options)


def whole(env_id, count, top=lambda envs: envs, settings=None, **options):
    return training(lambda wrap: wrap(top(gymnasium.make_vec(env_id, count, **(settings or {})))), **options)


def sb3(env_id, top=(), subprocesses=False, inside=False, atari=None, env_kwargs=None, **options):
    """Return a function that records SB3's vector under the `top` wrappers, each a name and its arguments."""

    def make_envs(wrap):
        from stable_baselines3.common import atari_wrappers, env_util, monitor, vec_env

        monitor.time = SimpleNamespace(time=lambda: 0.0)  # it puts the seconds into each episode's last info

        def wrap_copy(env):
            env = env if atari is None else atari_wrappers.AtariWrapper(env, screen_size=32, **atari)
            return wrap(env) if inside else env

        kind = {"vec_env_cls": vec_env.SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
        envs = env_util.make_vec_env(
            lambda: gymnasium.make(env_id, **(env_kwargs or {})),
            2,
            wrapper_class=wrap_copy,
            **(kind if subprocesses else {}),
        )
        for name, *arguments in top:
            envs = getattr(vec_env, name)(envs, *arguments)
        return wrap(envs)

    return training(make_envs, play_sb3, **options)


def rescaled_and_normalised(envs):
    envs = wrappers.vector.NormalizeObservation(wrappers.vector.RescaleAction(envs, -1.0, 1.0))
    return wrappers.vector.NormalizeReward(envs)


def with_statistics(envs):
    return wrappers.vector.RecordEpisodeStatistics(envs)


def two_environments():
    with start_run(split="development") as run:
        train, evaluate = run.wrap(gymnasium.make_vec("Chatty-v0", 2, "sync")), run.wrap(normalised())
        for _ in range(2):
            play_vector(train, run, 12)
            play_single(evaluate, run, 12)


class Fickle:
    """A policy with holds and extras, which calls `stop` in place of its 25th decision."""

    name = "fickle"

    def __init__(self, stop=None):
        self._stop, self._decisions = stop, 0

    def reset(self, seed):
        self._step = 0

    def resume(self, history):
        self._step = len(list(history))

    def act(self, observation):
        self._decisions, self._step = self._decisions + 1, self._step + 1
        if self._decisions == 25 and self._stop:
            self._stop()
        return Decision(self._step * 7 % 4, 2 + self._step % 9, extras={"value": self._step / 2, "said": "up"})


def stall():
    raise RuntimeError("the policy stalled")


def console():
    observerbench.record("atari_pong", episodes=2, max_steps=70, labels={"sweep": "a"}, workers=1)
    observerbench.record("atari", game="breakout", policy=Fickle(), observation="gray84", max_steps=60, sticky=0.0)
    observerbench.label_episodes(open_store().episodes()[:1], kept=True)


def stopped_console(stop):
    with contextlib.suppress(RuntimeError):
        observerbench.record("atari_pong", policy=Fickle(stop), episodes=3, max_steps=15)


def resume_console():
    observerbench.resume(open_store().episodes()[0].run_id, policy=Fickle())


def rollout(env, seed, limit):
    """Play one episode on a bare environment, and return it as `import_arrays` takes it."""
    env.action_space.seed(seed)
    observations, steps = [env.reset(seed=seed)[0]], []
    while len(steps) < limit and not (steps and any(steps[-1][2:])):
        action = env.action_space.sample()
        observation, *outcome, _ = env.step(action)
        observations.append(observation)
        steps.append((action, *outcome))
    columns = zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)
    return {"observations": observations, "seed": seed, **{name: list(column) for name, column in columns}}


def imported_arrays():
    def annotated(episode):
        count = len(episode["actions"])
        infos = {"body": {"speed": np.arange(count + 1.0)}, "said": ["go"] * (count + 1)}
        extras = {"value": np.arange(count, dtype=np.float32), "note": [None, *["seen"] * (count - 1)]}
        return episode | {"infos": infos, "extras": extras, "labels": {"steps": count}}

    poles = [rollout(gymnasium.make("CartPole-v1"), seed, 15) for seed in range(3)]
    observerbench.import_arrays(poles, policy="replayed", env_id="CartPole-v1", config={"from": "npz"})
    observerbench.import_arrays(map(annotated, poles), policy="copied", labels={"sweep": "a"})
    observerbench.import_arrays([poles[0] | {"seed": 8}], policy="unfaithful", env_id="CartPole-v1")
    parted = {"cart": np.array(poles[0]["observations"])[:, :2], "pole": np.array(poles[0]["observations"])[:, 2:]}
    observerbench.import_arrays([poles[0] | {"observations": parted}], policy="parted")
    observerbench.import_arrays([rollout(Chatty(), seed, 9) for seed in range(3)], make_env=make("Chatty-v0"))


def imported_minari():
    import minari

    os.environ["MINARI_DATASETS_PATH"] = os.path.abspath("minari")
    pong = gymnasium.make("ALE/Pong-v5", obs_type="ram", max_episode_steps=12)
    for name, env in {"lake": gymnasium.make("FrozenLake-v1"), "swing": normalised(), "pong": pong}.items():
        collector = minari.DataCollector(env)
        for seed in range(2):
            rollout(collector, seed, 12)
        collector.create_dataset(f"{name}/random-v0", algorithm_name="random")
        observerbench.import_dataset(f"{name}/random-v0")
