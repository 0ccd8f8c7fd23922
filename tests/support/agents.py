"""Policies, extractors and estimators. They live in a module so that flags and workers can name them."""

import numpy as np

from observerbench import Decision


class Talker:
    """Says what it does, and pays `price` for it."""

    name = "talker"

    def __init__(self, prompt="Go up.", price=0.25, fail_at=None):
        self.config = {"prompt": prompt}
        self.price, self.fail_at, self.calls = price, fail_at, 0

    def act(self, observation):
        if self.calls == self.fail_at:
            raise RuntimeError("no answer")
        self.calls += 1
        return Decision(2 if "up" in self.config["prompt"] else 3, extras={"said": "=1+1 <b>", "cost": self.price})


class Paddle:
    """Breakout's, from RAM. Its `count` object shows how many steps it has seen since its reset."""

    def __init__(self, name="paddle", fault=None):
        self.name, self.fault, self.episodes = name, fault, 0

    def reset(self):
        self.seen = 0
        self.episodes += 1

    def extract(self, frame):
        self.seen += 1
        if self.fault and (self.episodes, self.seen) == (2, 4):
            return self.fault()
        return [("paddle", frame.ram[72] - 47, 189, 16, 4), ("count", self.seen, 0, 1, 1)]


class DrawnPaddle:
    name = "drawn"

    def extract(self, frame):
        columns = np.flatnonzero(frame.rgb[190, 8:152, 0] == 200) + 8
        return [("paddle", columns[0], 189, len(columns), 4)]


class Steps:
    """An estimator with state: how many steps it has seen."""

    name = "steps"

    def __init__(self, weight=1, fail_in=None):
        self.weight, self._fail_in, self._episodes, self._seen = weight, fail_in, 0, 0

    def reset(self):
        self._episodes += 1
        self._seen = 0

    def estimate(self, state):
        self._seen += 1
        if (self._episodes, self._seen) == (self._fail_in, 30):
            raise RuntimeError("lost")
        return self.weight * (self._seen % 7 - 3)
