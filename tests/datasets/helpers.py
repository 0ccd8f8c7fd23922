"""Environments and loops that the dataset tests share."""

import gymnasium
import numpy as np
import pyarrow.parquet as pq
from gymnasium import spaces, wrappers

from observerbench import RecordEpisodes, open_store
from observerbench.recorder.atari.emulator import ale_py
from observerbench.storage.sources.opening import open_source


class Counting(gymnasium.Env):
    """At step t it shows (seed, t), is given t % 7, and pays 10 t plus the action. Seed s lasts `lengths[s]` steps."""

    observation_space = spaces.Box(0, 10**6, (2,), np.int64)
    action_space = spaces.Discrete(7)

    def __init__(self, lengths=(9, 1, 300)):
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.label, self.count = seed, 0
        return np.array([seed, 0]), {"count": 0, "only_at_reset": 1}

    def step(self, action):
        self.count += 1
        reward, over = 10.0 * (self.count - 1) + action, self.count == self.lengths[self.label]
        return np.array([self.label, self.count]), reward, over, False, {"count": self.count}


class Structured(gymnasium.Env):
    """Its float32 space gives float32 at first, and from step 300 float64 that float32 cannot hold."""

    action_space = spaces.Tuple((spaces.Discrete(2), spaces.Box(-1, 1, (2,))))
    observation_space = spaces.Dict(grid=spaces.Box(0, 1000, (2, 3)), word=spaces.Text(9))

    def _observe(self):
        grid = np.full((2, 3), self.count + 0.1, np.float32 if self.count < 300 else np.float64)
        return {"grid": grid, "word": f"w{self.count}"}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self._observe(), {}

    def step(self, action):
        self.count += 1
        return self._observe(), 0.5, self.count == 310, False, {}


gymnasium.register("tests/Counting-v0", "tests.datasets.helpers:Counting", disable_env_checker=True)


def play(env, seeds, steps=10**9, choose=lambda step: step % 7):
    """Returns each episode's observations, and leaves the environment open."""
    episodes = []
    for seed in seeds:
        episodes.append(seen := [env.reset(seed=seed)[0]])
        for step in range(steps):
            observation, _, terminated, truncated, _ = env.step(choose(step))
            seen.append(observation)
            if terminated or truncated:
                break
    return episodes


def recorded(env, store, seeds, **options):
    with RecordEpisodes(env, store=store) as wrapped:
        play(wrapped, seeds, **options)
    return open_store(store).episodes(wrapped.run_id)


def stock(name="ALE/Pong-v5", **arguments):
    ale_py()
    return gymnasium.make(name, **arguments)


def breakout():
    """As an agent plays it: preprocessed, stacked, and a life at a time."""
    game = stock("BreakoutNoFrameskip-v4")
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(game, terminal_on_life_loss=True), 4)


def all_rows(store, episode_ids=None, without=()):
    """Each table's rows as text, in no order: those of these episodes, and those of no episode."""
    logs, found = open_source(store), {}
    for log in map(logs.run, logs.run_ids()):
        for table in log.tables():
            for row in (row for rows in log.rows(table) for row in rows.to_pylist()):
                if episode_ids is None or row.get("episode_id") in (None, *episode_ids):
                    found.setdefault(table, []).append(repr({key: row[key] for key in row if key not in without}))
    return {table: sorted(rows) for table, rows in found.items()}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def checked_agent_episodes(path, kept):
    """The keys of the agent's episodes in a flat file, each of which is held to what the loop kept."""
    parts = {}
    for row in pq.read_table(path).to_pylist():
        parts.setdefault((row["episode_id"], row["agent_episode"]), []).append(row)
    for rows, lived in zip(parts.values(), kept, strict=True):
        assert np.array_equal([row["observation"] for row in rows], lived["observations"][:-1])
        assert np.array_equal([row["next_observation"] for row in rows], lived["observations"][1:])
        found = [(row["action"], row["reward"], row["extras"]["value"], row["terminated"]) for row in rows]
        ends = [terminated for terminated, _ in lived["ends"]]
        assert found == list(zip(lived["actions"], lived["rewards"], lived["value"], ends, strict=True))
        assert [row["terminated"] or row["truncated"] for row in rows] == [False] * (len(rows) - 1) + [True]
    return list(parts)
