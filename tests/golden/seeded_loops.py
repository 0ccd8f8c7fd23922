"""Seeded loops that record in every stored form, and a reading of all that a store then holds.

`test_release.py` runs this file as a script, once on the last release and once on today's code. It therefore uses only
the public names of that release, and imports nothing from the other tests.
"""

import contextlib
import importlib
import json
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import ale_py
import gymnasium
import numpy as np
import pyarrow as pa
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import observerbench
from observerbench import Decision, ObenchError, RecordEpisodes, open_store, start_run

gymnasium.register_envs(ale_py)


# Environments


class Chatty(gymnasium.Env):
    """Has short episodes, and infos that are nested, textual, and present only on some steps."""

    def __init__(self, width=3, longest=7, fail_at=None):
        self.observation_space = spaces.Box(-9, 9, (width,), np.float32)
        self.action_space = spaces.Discrete(3)
        self._longest, self._fail_at, self._calls = longest, fail_at, 0

    def observe(self):
        return self.np_random.integers(-8, 8, self.observation_space.shape).astype(np.float32) / 4

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = (options or {}).get("length", int(self.np_random.integers(1, self._longest)))
        return self.observe(), {"level": np.int16(self.left), "map": {"name": f"cave {self.left}"}}

    def step(self, action):
        self._calls += 1
        if self._calls == self._fail_at:
            raise RuntimeError("the motor stalled")
        self.left -= 1
        luck = float(self.np_random.random())
        info = {}
        if luck > 0.15:
            info = {"left": self.left, "body": {"speed": np.float32(luck), "joints": np.arange(2.0) * luck}}
        if luck > 0.5:
            info |= {"said": "naïve " * int(luck * 4), "mask": np.array([True, luck > 0.7]), "hit": luck > 0.8}
        if luck > 0.8:
            info["body"]["touch"] = {"foot": np.uint8(3)}
            info |= {"route": [1, "two", None], "far": 2**40, "ratio": float("nan")}
        ended = self.left <= 0
        return self.observe(), luck - 0.25, ended and luck < 0.7, ended and luck > 0.4, info


class Structured(Chatty):
    """Has dictionaries for observations and actions, which a vector environment can batch."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Dict(move=spaces.Box(-1, 1, (2,)), pick=spaces.Discrete(3, start=-1))
        self.observation_space = spaces.Dict(self.parts())

    def parts(self):
        pair = spaces.Tuple((spaces.Discrete(4), spaces.Box(-1, 1, (2, 2), np.float16)))
        return {
            "image": spaces.Box(0, 255, (20, 20, 3), np.uint8),
            "inner": spaces.Dict(pair=pair, bits=spaces.MultiBinary(3)),
            "counts": spaces.MultiDiscrete([3, 4]),
            "scalar": spaces.Box(-1, 1, (), np.float64),
        }

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Ragged(Structured):
    """Has observations that no array can hold."""

    def parts(self):
        box = spaces.Box(-1, 1, (2,), np.float32)
        return {
            "box": box,
            "text": spaces.Text(5, charset="abc"),
            "several": spaces.Sequence(box),
            "either": spaces.OneOf((spaces.Discrete(2), box)),
            "graph": spaces.Graph(box, spaces.Discrete(2)),
        }


class Loose(Chatty):
    """Returns values that stray from its spaces, and from one type, on some steps."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        forms = [observation, observation.astype(np.float64), observation.tolist()]
        rewards = [reward, np.float32(reward), int(reward * 10)]
        info["odd"] = [1, 2.5, np.int8(3)][self.left % 3]
        return forms[self.left % 3], rewards[self.left % 3], np.bool_(terminated), truncated, info


class Walkers(gymnasium.vector.VectorEnv):
    """A vector environment with no copies inside it, whose infos are masked."""

    def __init__(self, num_envs, mode="NextStep", width=2, ending=0.2):
        self.num_envs, self._ending = num_envs, ending
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float32)
        self.single_action_space = spaces.Discrete(3)
        self.observation_space = gymnasium.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gymnasium.vector.utils.batch_space(self.single_action_space, num_envs)
        self.places, self.ended = np.zeros((num_envs, width), np.float32), np.zeros(num_envs, bool)

    def restart(self, mask):
        self.places[mask] = self.np_random.integers(9, size=self.places[mask].shape)
        self.ended[mask] = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self.restart(mask)
        return self.places.copy(), {"start": self.places[:, 0].copy(), "_start": mask.copy()}

    def step(self, actions):
        luck, idle = self.np_random.random(self.num_envs), self.ended.copy()
        self.places += np.asarray(actions)[:, None] - 1
        terminated, truncated = (luck < self._ending / 2) & ~idle, (luck > 1 - self._ending / 2) & ~idle
        self.ended = terminated | truncated
        infos = {"gait": {"luck": luck, "_luck": luck > 0.6}, "_gait": luck > 0.6}
        if self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP:
            self.restart(idle)
        elif self.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP and self.ended.any():
            for copy in np.flatnonzero(self.ended):
                infos = self._add_info(infos, {"final_obs": self.places[copy].copy(), "final_info": {"n": 1}}, copy)
            self.restart(self.ended.copy())
        return self.places.copy(), np.where(idle, 0, luck).astype(np.float32), terminated, truncated, infos


if __name__ == "__main__":
    for kind in (Chatty, Structured, Ragged, Loose):
        gymnasium.register(f"{kind.__name__}-v0", kind, disable_env_checker=True)
    gymnasium.register("Walkers-v0", vector_entry_point=Walkers)


def make(env_id, **options):
    return partial(gymnasium.make, env_id, **options)


def normalised():
    env = wrappers.ClipAction(gymnasium.make("Pendulum-v1", max_episode_steps=9))
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env))


def breakout(env_id="BreakoutNoFrameskip-v4", frames=120, **options):
    env = gymnasium.make(env_id, frameskip=1, max_num_frames_per_episode=frames)
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env, screen_size=32, **options), 2)


# Loops


def extras_at(tick, count):
    """Return extras of every kind for `count` copies. Some names are missing on some steps."""
    values = np.arange(count, dtype=np.float32) + tick / 4
    extras = {"value": values}
    if tick % 3:
        extras |= {"logits": np.outer(values, [1, -1, 0.5]), "count": np.arange(count) * tick, "sure": values > 3}
    if tick % 5 == 1:
        extras |= {"said": [f"step {tick} of {copy}" for copy in range(count)], "plan": [{"to": [tick]}] * count}
    if tick % 7 == 2:
        extras |= {"grid": np.full((count, 2, 2), tick % 256, np.uint8), "lost": np.full(count, np.nan)}
    return extras if tick % 11 != 4 else {}


def annotate(run, tick, count):
    """Log extras for the next step, and sometimes change the labels. `count` is None for one environment."""
    extras = extras_at(tick, count or 1)
    run.log(**(extras if count else {name: items[0] for name, items in extras.items()}))
    if tick % 10 == 3:
        run.label(checkpoint=tick, phase=None if tick % 20 == 13 else "warm")


def play_single(env, run, steps, options=None, past_end=True):
    """Play at random, with resets that are repeated, early and unseeded, and with steps past one episode's end."""
    env.action_space.seed(0)
    env.reset(seed=9)
    env.reset(seed=3, options=options)
    for tick in range(steps):
        annotate(run, tick, None)
        try:
            ended = any(env.step(env.action_space.sample())[2:4])
        except RuntimeError:
            env.reset(seed=tick)
            continue
        if ended and past_end:
            past_end = False
            env.step(env.action_space.sample())
            env.step(env.action_space.sample())
        if ended or tick == 11:
            env.reset()
        if tick == 20:
            env.reset()
            env.reset(seed=41)


def play_vector(envs, run, steps, partial_resets=True, seed=5, notes=annotate):
    """Play at random in the vector's own autoreset mode, with resets that are repeated, early and partial."""
    count, mode = envs.num_envs, AutoresetMode(envs.metadata["autoreset_mode"])
    envs.action_space.seed(0)
    envs.reset(seed=1)
    envs.reset(seed=seed)
    for tick in range(steps):
        notes(run, tick, count)
        try:
            _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        except RuntimeError:
            if isinstance(envs.unwrapped, AsyncVectorEnv):
                raise
            envs.reset(seed=tick)
            continue
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
        if partial_resets and tick in (8, 9, 17):
            envs.reset(options={"reset_mask": np.arange(count) == tick % count})
        if tick == 24:
            envs.reset()
            envs.reset(seed=70)


def play_ale_batches(envs, run, steps):
    """Play ALE's vector environment through `send` and `recv`."""
    envs.reset(seed=0)
    for tick in range(steps):
        annotate(run, tick, envs.num_envs)
        envs.send((np.arange(envs.num_envs) + tick) % 4)
        envs.recv()


def play_sb3(envs, run, steps, notes=annotate):
    envs.action_space.seed(0)
    envs.seed(2)
    envs.reset()
    for tick in range(steps):
        notes(run, tick, envs.num_envs)
        envs.step(np.array([envs.action_space.sample() for _ in range(envs.num_envs)]))
        if tick == 14:
            envs.reset()
            envs.seed(30)
            envs.reset()


def log_two(run, tick, count):
    run.log(value=np.arange(count, dtype=np.float32) + tick, log_prob=np.full(count, -tick / 8))


def label_only(run, tick, count):
    if tick % 100 == 0:
        run.label(checkpoint=tick)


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


# Cases


@dataclass(frozen=True)
class Case:
    """A recording to make, and how to read it."""

    record: Callable[[], None]
    killed: bool = False
    """Whether `record` ends in SIGKILL."""
    finish: Callable[[], None] | None = None
    """What the code that reads the store does to it first."""
    make_env: Callable[[], gymnasium.Env] | None = None
    """An environment to verify with a second time."""
    sample: int | None = None
    """Read only so many episodes one by one, and verify only those. The views are always read whole."""
    needs: tuple[str, ...] = ()
    """Modules that are slow to import."""
    racing: bool = False
    """Whether several processes count steps at once, so that `global_step` differs from one recording to the next."""


def killed_too(name, build, **case):
    """Return the case that `build()` records, and the same one killed before anything is closed."""
    return {name: Case(build(), **case), f"{name}-killed": Case(build(killed=True), killed=True, **case)}


MODES = [mode.value for mode in AutoresetMode]
SB3 = ("stable_baselines3",)
CHATTY, PENDULUM = make("Chatty-v0"), make("Pendulum-v1", max_episode_steps=9)
SMALL_ALE = {"img_height": 32, "img_width": 32, "stack_num": 2, "max_num_frames_per_episode": 90}
STACKED = [("VecFrameStack", 2), ("VecTransposeImage",)]

CASES = {
    "console": Case(console),
    "console-error": Case(partial(stopped_console, stall)),
    "console-error-resumed": Case(partial(stopped_console, stall), finish=resume_console),
    "console-killed": Case(partial(stopped_console, kill), killed=True),
    "console-killed-resumed": Case(partial(stopped_console, kill), killed=True, finish=resume_console),
    **killed_too("stock-atari", partial(lone, make("ALE/Breakout-v5", max_num_frames_per_episode=30), steps=26)),
    "stock-atari-ram": Case(lone(make("PongNoFrameskip-v4", obs_type="ram", max_episode_steps=9))),
    **killed_too("agent-atari-single", partial(single, partial(breakout, frames=60, noop_max=5), steps=26)),
    "agent-atari-lives": Case(single(partial(breakout, frames=10**4, terminal_on_life_loss=True), steps=90)),
    **{
        f"agent-atari-sync-{mode}": Case(copies(SyncVectorEnv, partial(breakout, "ALE/Qbert-v5", 50), mode, 2))
        for mode in MODES
    },
    **killed_too("agent-atari-workers", partial(copies, AsyncVectorEnv, breakout, count=2, where="both"), racing=True),
    "agent-atari-workers-inside": Case(copies(AsyncVectorEnv, breakout, "SameStep", 2, where="inside"), racing=True),
    "agent-atari-as-values": Case(copies(AsyncVectorEnv, breakout, count=2, steps=20)),
    # This one logs no extras, because the release repeated them on the steps that wrappers take after a lost life.
    "agent-atari-sb3": Case(sb3("BreakoutNoFrameskip-v4", STACKED, atari={}, steps=70, notes=label_only), needs=SB3),
    "agent-atari-sb3-fire": Case(
        sb3("BreakoutNoFrameskip-v4", atari={"noop_max": 1}, env_kwargs={"max_num_frames_per_episode": 8}, steps=6),
        needs=SB3,
    ),
    "agent-atari-sb3-workers": Case(
        sb3("BreakoutNoFrameskip-v4", STACKED, subprocesses=True, inside=True, atari={}), needs=SB3, racing=True
    ),
    **killed_too("ale-NextStep", partial(whole, "ALE/Breakout-v5", 2, settings=SMALL_ALE)),
    "ale-SameStep": Case(whole("ALE/Breakout-v5", 2, settings=SMALL_ALE | {"autoreset_mode": "SameStep"})),
    "ale-lives": Case(
        whole("ALE/Breakout-v5", 2, settings={"episodic_life": True, "stack_num": 1}, play=play_ale_batches, steps=70)
    ),
    "ale-wrapped": Case(whole("ALE/Breakout-v5", 2, with_statistics, SMALL_ALE, steps=20)),
    **killed_too("one", partial(lone, CHATTY, options={"length": 4})),
    "one-cartpole": Case(lone(make("CartPole-v1"), steps=60), make_env=make("CartPole-v1")),
    "one-error": Case(lone(make("Chatty-v0", fail_at=17))),
    "one-structured": Case(lone(make("Structured-v0"))),
    "one-ragged": Case(lone(make("Ragged-v0"))),
    "one-loose": Case(lone(make("Loose-v0"))),
    "one-unregistered": Case(lone(Chatty), make_env=Chatty),
    "one-autoreset": Case(lone(lambda: wrappers.Autoreset(CHATTY()))),
    **killed_too("one-in-a-run", partial(single, normalised)),
    "two-environments": Case(two_environments),
    **{f"copies-sync-{mode}": Case(copies(SyncVectorEnv, CHATTY, mode)) for mode in MODES},
    **{f"copies-async-{mode}": Case(copies(AsyncVectorEnv, CHATTY, mode)) for mode in MODES},
    **{f"copies-killed-{mode}": Case(copies(SyncVectorEnv, CHATTY, mode, killed=True), killed=True) for mode in MODES},
    "copies-sync-inside": Case(copies(SyncVectorEnv, CHATTY, where="inside")),
    **killed_too("copies-async-inside", partial(copies, AsyncVectorEnv, CHATTY, where="inside"), racing=True),
    "copies-async-both": Case(copies(AsyncVectorEnv, CHATTY, "SameStep", where="both")),
    "copies-sync-error": Case(copies(SyncVectorEnv, make("Chatty-v0", fail_at=17))),
    "copies-async-error": Case(copies(AsyncVectorEnv, make("Chatty-v0", fail_at=17))),
    "copies-structured": Case(copies(SyncVectorEnv, make("Structured-v0"), "SameStep", 2)),
    "copies-ragged": Case(copies(SyncVectorEnv, make("Ragged-v0"), count=2)),
    "copies-loose": Case(copies(SyncVectorEnv, make("Loose-v0"), "SameStep", 2)),
    "copies-discrete": Case(copies(SyncVectorEnv, make("FrozenLake-v1"))),
    "copies-normalised": Case(copies(SyncVectorEnv, normalised, "SameStep")),
    "copies-statistics": Case(copies(SyncVectorEnv, CHATTY, top=with_statistics)),
    "copies-listed-infos": Case(copies(SyncVectorEnv, CHATTY, top=wrappers.vector.DictInfoToList)),
    **killed_too(
        "copies-vector-wrappers",
        partial(copies, SyncVectorEnv, PENDULUM, top=rescaled_and_normalised, partial_resets=False),
    ),
    "copies-long": Case(copies(SyncVectorEnv, make("Chatty-v0", width=12_000, longest=150), steps=560), sample=6),
    **killed_too("sb3-dummy", partial(sb3, "Chatty-v0"), needs=SB3),
    "sb3-subprocesses": Case(sb3("Chatty-v0", subprocesses=True), needs=SB3),
    "sb3-normalised": Case(
        sb3("Pendulum-v1", [("VecNormalize",), ("VecFrameStack", 3)], env_kwargs={"max_episode_steps": 9}), needs=SB3
    ),
    **killed_too("whole-cartpole", partial(whole, "CartPole-v1", 4, steps=60, partial_resets=False)),
    **{f"whole-{mode}": Case(whole("Walkers-v0", 3, settings={"mode": mode})) for mode in MODES},
    "whole-unseeded": Case(whole("Walkers-v0", 3, seed=None)),
    "whole-normalised": Case(whole("Walkers-v0", 3, wrappers.vector.NormalizeObservation, partial_resets=False)),
    "whole-statistics": Case(whole("CartPole-v1", 64, with_statistics, partial_resets=False, notes=log_two), sample=9),
    **killed_too(
        "whole-long",
        partial(whole, "Walkers-v0", 4, settings={"width": 12_000, "ending": 0.02}, steps=260, notes=log_two),
        sample=5,
    ),
    "whole-wide-long": Case(whole("CartPole-v1", 1024, steps=640, partial_resets=False, notes=label_only), sample=1),
    "import-arrays": Case(imported_arrays),
    "import-minari": Case(imported_minari, needs=("minari", "jax")),
}


# Reading

VIEWS = (
    *("runs", "episodes", "steps", "extras", "objects", "events", "verifications", "policy_steps", "doctor_checks"),
    *("observer_steps", "metrics", "episode_metrics", "branches", "predictions"),
)
OBSERVATION_KINDS = (None, "agent", "gray84", "ram", "objects")
ATTRIBUTES = ("policy", "game", "seed", "split", "total_reward", "finished", "labels", "end_reason")


def answer(call, *arguments):
    """Return what the call returns, or the type of our error that refuses it."""
    try:
        return call(*arguments)
    except ObenchError as error:
        return f"raises {type(error).__name__}"


def read_views(store, views):
    """Return each view as a table. They are read in one query, because opening the database is most of the cost."""
    row = store.sql("select " + ", ".join(f"(select list({view}) from {view}) as {view}" for view in views))
    return {view: pa.Table.from_struct_array(row[view].combine_chunks().flatten()) for view in views}


def spread(items, count):
    return [items[place] for place in np.unique(np.linspace(0, len(items) - 1, count, dtype=int))]


def stable_names(views):
    """Name each run by its place in the store, and each episode by its run, its copy and its place in that copy."""
    names = {
        run_id: f"run {place}" for place, run_id in enumerate(views["runs"].sort_by("started_at")["run_id"].to_pylist())
    }
    seen = Counter()
    rows = views["episodes"].select(["episode_id", "run_id", "env_index"]).to_pylist()
    for row in sorted(rows, key=lambda row: int(row["episode_id"].rpartition("-")[2])):
        copy = f"{names[row['run_id']]}, copy {row['env_index']}"
        names[row["episode_id"]] = f"{copy}, episode {seen[copy]:04}"
        seen[copy] += 1
    return names


def read_episode(episode):
    steps = sorted({0, len(episode) // 2, max(len(episode) - 1, 0), len(episode)})
    return {
        "length": len(episode),
        **{name: getattr(episode, name) for name in ATTRIBUTES},
        "arrays": {kind: answer(episode.arrays, kind) for kind in OBSERVATION_KINDS},
        "extras": episode.extras(),
        "step": {step: episode.step(step) | {"episode_id": None} for step in steps},
    }


def read(case):
    """Return all that the store gives: first as it was left, and then once it is verified and compacted."""
    if case.finish:
        case.finish()
    store = open_store()
    views = read_views(store, VIEWS)
    names = stable_names(views)
    episodes = sorted(store.episodes(), key=lambda episode: names[episode.episode_id])
    if case.sample:
        episodes = spread(episodes, case.sample)
    emulated = views["episodes"]["raw_frames"].null_count == 0
    found = {names[one.episode_id]: read_episode(one) for one in (spread(episodes, 3) if emulated else episodes)}
    observerbench.verify_episodes(episodes, workers=1)
    if case.make_env:
        observerbench.verify_episodes(episodes, make_env=case.make_env, workers=1)
    observerbench.compact_store()
    later = read_views(store, ("runs", "episodes", "steps", "extras", "verifications"))
    return {"names": names, "views": views, "episodes": found, "later views": later}


def record_in_fork(case):
    """Record in a fork that has a process group of its own, so that it can be killed, and return its exit status."""
    for module in case.needs:
        importlib.import_module(module)
    if (child := os.fork()) == 0:
        os.setsid()
        try:
            case.record()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def read_to_file(case):
    try:
        with open("reading.pickle", "wb") as file:
            pickle.dump(read(case), file)
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def serve(job):
    """Do `job` for the case and folder on each line of input, and answer with its status. The imports are paid once."""
    warnings.simplefilter("ignore")
    for name in observerbench.__all__:
        getattr(observerbench, name)
    pa.array([0])  # its first call imports pandas
    with open(os.dup(1), "w", buffering=1) as answers:
        print(observerbench.__file__, file=answers)
        for line in sys.stdin:
            name, folder = json.loads(line)
            os.chdir(folder)
            with open("output.txt", "w") as output:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
            print(job(CASES[name]), file=answers)


if __name__ == "__main__":
    serve({"record": record_in_fork, "read": read_to_file}[sys.argv[1]])
