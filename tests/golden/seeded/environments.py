"""Environments whose spaces, infos and endings reach every corner of what is stored."""

from functools import partial

import ale_py
import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode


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


def register():
    gymnasium.register_envs(ale_py)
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
