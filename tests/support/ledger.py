"""An environment in several shapes, wrappers that take steps of their own, and a ledger of what passes beneath them."""

from copy import deepcopy
from itertools import pairwise

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from observerbench import start_run
from tests.support.loops import gymnasium_loop, single_loop


class Drift(gymnasium.Env):
    """A point that is pushed about until it leaves the middle. An `image` of it is too large to be kept."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, shown="vector"):
        self.shown, point = shown, spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.observation_space = {
            "vector": point,
            "dict": spaces.Dict(point=point, count=spaces.Discrete(99)),
            "image": spaces.Box(0, 255, (40, 40, 3), np.uint8),
        }[shown]

    def observe(self):
        if self.shown == "image":
            return self.np_random.integers(256, size=(40, 40, 3), dtype=np.uint8)
        point = np.float32([self.place, self.count])
        return point if self.shown == "vector" else {"count": np.int64(self.count), "point": point}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.count = self.np_random.uniform(-0.5, 0.5), 0
        return self.observe(), {"count": 0}

    def step(self, action):
        self.place, self.count = self.place + float(action[0]) / 2, self.count + 1
        return self.observe(), 3 * self.place, abs(self.place) > 1.2, False, {"count": self.count}


gymnasium.register("tests/Drift-v0", f"{__name__}:Drift", max_episode_steps=14, disable_env_checker=True)

STILL = np.zeros(1, np.float32)


class Repeat(gymnasium.Wrapper):
    """Holds each action for as many steps as the next of `counts` says, which may be none."""

    def __init__(self, env, counts=(3,)):
        super().__init__(env)
        self.counts, self.calls = counts, 0

    def reset(self, **arguments):
        self.last, info = self.env.reset(**arguments)
        return self.last, info

    def step(self, action):
        total, terminated, truncated, info = 0.0, False, False, {}
        self.calls += 1
        for _ in range(self.counts[self.calls % len(self.counts)]):
            self.last, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return self.last, total, terminated, truncated, info


class Noops(gymnasium.Wrapper):
    """Takes up to two steps in a reset. It draws their number from the environment's generator."""

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        for _ in range(self.np_random.integers(3)):
            observation, *_, info = self.env.step(STILL)
        return observation, info


class Marathon(gymnasium.Wrapper):
    """Makes one episode of three of the environment's."""

    def reset(self, **arguments):
        self.left = 2
        return self.env.reset(**arguments)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if (terminated or truncated) and self.left:
            self.left -= 1
            return self.env.reset()[0], reward, False, False, info
        return observation, reward, terminated, truncated, info


class Lives(gymnasium.Wrapper):
    """Ends an episode after every fourth step, and then goes on with a step in place of a reset."""

    is_over = True

    def reset(self, **arguments):
        if self.is_over:
            return self.env.reset(**arguments)
        observation, *_, info = self.env.step(STILL)
        return observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.is_over = terminated or truncated
        return observation, reward, terminated or info["count"] % 4 == 0, truncated, info


def normalised(env):
    env = wrappers.NormalizeObservation(wrappers.ClipAction(env))
    return wrappers.NormalizeReward(wrappers.TransformReward(env, lambda reward: reward + 1))


def shrunk(env):
    space = spaces.Box(0, 255, (4, 4, 3), np.uint8)
    return wrappers.TransformObservation(env, lambda image: image[:4, :4], space)


class Ledger(gymnasium.Wrapper):
    """Keeps each episode as a list of parts. `row` is the agent's step that is under way, or -1 in its reset."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes, self.row, self.last = [], -1, None

    def begin_part(self):
        self.episodes[-1].append({"observations": [self.last], "rows": []})

    def reset(self, **arguments):
        result = self.env.reset(**arguments)
        self.last = deepcopy(result[0])
        self.begin_part()
        return result

    def step(self, action):
        result = self.env.step(action)
        self.last, part = deepcopy(result[0]), self.episodes[-1][-1]
        part["observations"].append(self.last)
        part["rows"].append((deepcopy(action), *result[1:4], self.row, result[4]))
        return result


class _Counting(gymnasium.Wrapper):
    """Goes outermost, and tells the ledger where the agent stands."""

    def __init__(self, env, ledger):
        super().__init__(env)
        self.ledger = ledger

    def reset(self, **arguments):
        self.ledger.episodes.append([])
        self.ledger.row = -1
        self.ledger.begin_part()
        return self.env.reset(**arguments)

    def step(self, action):
        self.ledger.row += 1
        return self.env.step(action)


def record_beside_a_ledger(wrap, shown="vector", vector=None, steps=40, outer=lambda envs: envs, **options):
    """Return a run's episodes, copy by copy, and for each the parts that a ledger kept in the same loop unrecorded.

    Each part also has the `value` that was logged for each of its episode's rows.
    """
    ledgers = []

    def kept():
        ledgers.append(Ledger(gymnasium.make("tests/Drift-v0", shown=shown)))
        return _Counting(wrap(ledgers[-1]), ledgers[-1])

    def plain():
        return wrap(gymnasium.make("tests/Drift-v0", shown=shown))

    if vector is None:
        loop, bare, env = single_loop, kept(), plain()
    else:
        vectoriser = {"sync": SyncVectorEnv, "async": AsyncVectorEnv}[vector]
        loop, bare, env = gymnasium_loop, SyncVectorEnv([kept] * 2, **options), vectoriser([plain] * 2, **options)
    of_agent = loop(outer(bare), steps)
    with start_run() as run:
        loop(run.wrap(outer(env)), steps, run.log)
    episodes, truths = [], []
    for copy, ledger in enumerate(ledgers):
        episodes += run.store.episodes(run.run_id, where=f"env_index = {copy}")
        for parts, logged in zip(ledger.episodes, of_agent.of(copy), strict=False):
            truths.append([_columns(part) | {"value": logged["value"]} for part in parts if part["rows"]])
    assert len(episodes) == len(truths) > 1
    return episodes, truths


def _columns(part):
    actions, rewards, terminations, truncations, steps, infos = zip(*part["rows"], strict=True)
    return {
        "observations": part["observations"],
        "actions": list(actions),
        "rewards": list(rewards),
        "terminations": list(terminations),
        "truncations": [*truncations[:-1], truncations[-1] or not terminations[-1]],
        "steps": list(steps),
        "infos": list(infos),
    }


STACKS = {
    "bare": (lambda env: env, "vector"),
    "normalised": (normalised, "vector"),
    "repeat": (Repeat, "vector"),
    "uneven repeat": (lambda env: Repeat(env, (2, 1, 0, 1)), "vector"),
    "no-ops": (lambda env: normalised(Noops(env)), "vector"),
    "marathon": (lambda env: Repeat(Marathon(Noops(env)), (1, 2)), "vector"),
    "lives": (Lives, "vector"),
    "flattened": (lambda env: wrappers.FlattenObservation(Repeat(env, (1, 2))), "dict"),
    "shrunk": (shrunk, "image"),
    "shrunk marathon": (lambda env: shrunk(Repeat(Marathon(Noops(env)), (1, 2))), "image"),
    "image lives": (Lives, "image"),
}


def stacked(values):
    """Make one array of some values, or a dictionary of arrays."""
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    return np.array(values)


def expected_transitions(truths):
    """The transitions of all the parts in order, with each row's logged value on the first of its steps."""
    parts = [part for truth in truths for part in truth]
    found = {
        name: stacked([item for part in parts for item in part[name]])
        for name in ("actions", "rewards", "terminations", "truncations", "steps")
    }
    found["observations"] = stacked([item for part in parts for item in part["observations"][:-1]])
    found["next_observations"] = stacked([item for part in parts for item in part["observations"][1:]])
    values = []
    for truth in truths:
        steps = [-1, *(step for part in truth for step in part["steps"])]
        values += [np.nan if step == before else truth[0]["value"][step] for before, step in pairwise(steps)]
    return found, np.array(values, np.float32)
