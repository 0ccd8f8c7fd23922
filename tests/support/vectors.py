"""A vector environment such as users write for Stable-Baselines3."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

COPIES = 3
SEEN, GIVEN = spaces.Box(-np.inf, np.inf, (1,), np.float32), spaces.Box(-1, 1, (1,), np.float32)


class Walks(VecEnv):
    """Walkers on a line, as arrays. Each terminates beyond 1, and is truncated after five steps."""

    def __init__(self, gives_last=True):
        self.render_mode, self._gives_last = None, gives_last
        super().__init__(COPIES, SEEN, GIVEN)

    def reset(self):
        self.places, self.ages = np.zeros((COPIES, 1), np.float32), np.zeros(COPIES, int)
        return self.places.copy()

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        self.places += self.actions
        self.ages += 1
        fell = abs(self.places[:, 0]) > 1
        dones, infos = fell | (self.ages == 5), [{"TimeLimit.truncated": False, "age": age} for age in self.ages]
        for copy in np.flatnonzero(dones):
            infos[copy]["TimeLimit.truncated"] = not fell[copy]
            if self._gives_last:
                infos[copy]["terminal_observation"] = self.places[copy].copy()
        self.places[dones], self.ages[dones] = 0, 0
        return self.places.copy(), np.ones(COPIES, np.float32), dones, infos

    def get_attr(self, name, indices=None):
        return [getattr(self, name)] * COPIES

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * COPIES

    close = set_attr = env_method = lambda *arguments, **keywords: None
