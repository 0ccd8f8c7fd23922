"""Small environments with one odd property each."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces


class Nested(gymnasium.Env):
    """Every standard space, with an info key only at the reset and another only at the end."""

    LENGTH = 4

    def __init__(self):
        box = spaces.Box(-1, 1, (2, 2), np.float16)
        self.action_space = spaces.Dict(move=spaces.Box(-1, 1, (2,)), pick=spaces.Discrete(3, start=-1))
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (20, 20, 3), np.uint8),
            inner=spaces.Dict(pair=spaces.Tuple((spaces.Discrete(4), box)), bits=spaces.MultiBinary(3)),
            counts=spaces.MultiDiscrete([3, 4]),
            text=spaces.Text(5),
            several=spaces.Sequence(box),
            either=spaces.OneOf((spaces.Discrete(2), box)),
            graph=spaces.Graph(box, spaces.Discrete(2)),
        )

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = (options or {}).get("length", self.LENGTH)
        return self._observe(), {"level": np.int16(3)}

    def step(self, action):
        self.left -= 1
        info = {} if self.left else {"won": True}
        return self._observe(), np.float32(action["move"][0]), not self.left, False, info


class Counter(gymnasium.Env):
    """Observes its step count. `fault` goes wrong at step 7."""

    observation_space = spaces.Discrete(2**40)
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return 0, {}

    def step(self, action):
        fault = self.fault if self.count == 7 else None
        self.count += 1
        if fault == "raises":
            raise RuntimeError("the motor stalled")
        observation = int.from_bytes(os.urandom(5)) if fault == "random" else self.count
        return observation, 10.0, self.count >= 10, False, {"handle": object()} if fault == "object" else {}


gymnasium.register("tests/Nested-v0", Nested, disable_env_checker=True)
gymnasium.register("tests/Noisy-v0", Counter, kwargs={"fault": "random"})
