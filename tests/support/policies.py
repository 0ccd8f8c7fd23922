"""Policies for tests. They live in a module so that workers can import them."""

import copy
import os

from observerbench import Decision
from observerbench.policies.random import Random


class Spy(Random):
    """Random, and remembers what it was given."""

    name = "spy"

    def __init__(self, holds=None, fail_at=None, error=None):
        self.seen, self.seeds = [], []
        self.holds, self.fail_at, self.error = holds, fail_at, error
        super().__init__(6)
        self.seeds.clear()

    def reset(self, seed):
        super().reset(seed)
        self.seeds.append(seed)

    def resume(self, history):
        self.history = list(history)
        for _ in self.history:
            super().act(None)

    def act(self, observation):
        if len(self.seen) == self.fail_at:
            raise self.error
        self.seen.append(copy.deepcopy(observation))
        action = super().act(observation)
        return action if self.holds is None else Decision(action, self.holds[len(self.seen) % len(self.holds)])


class Constant:
    name = "constant"

    def __init__(self, answer):
        self.answer = answer

    def act(self, observation):
        return self.answer


class OddError(Exception):
    """Pickle cannot rebuild it."""

    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


class Doomed(Constant):
    """In the episode with this policy seed, at step 5, it kills its process or raises."""

    def __init__(self, seed, how):
        super().__init__(0)
        self.seed, self.how = seed, how

    def reset(self, seed):
        self.left = 5 if seed == self.seed else -1

    def act(self, observation):
        if self.left == 0:
            if self.how == "dies":
                os.kill(os.getpid(), 9)
            raise OddError("very", "odd")
        self.left -= 1
        return 0
