"""Episodes to look at, and their pictures from sources other than our replay."""

import av
import gymnasium
import numpy as np
from gymnasium import spaces

from observerbench import RecordEpisodes, open_store
from observerbench.recorder.atari.emulator import ale_py
from tests.support.stores import alter, copy_store


class Camera(gymnasium.Env):
    """Observes seeded noise of any shape, alone or inside a dictionary."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(21, 33, 3), nested=False):
        self.image = spaces.Box(0, 255, shape, np.uint8, seed=0)
        self.observation_space = spaces.Dict(angle=spaces.Discrete(2), image=self.image) if nested else self.image
        self.nested = nested

    def _observe(self):
        return {"angle": 1, "image": self.image.sample()} if self.nested else self.image.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        return self._observe(), 0.0, False, False, {}


def play(env, store, steps, seed=3):
    """Records random actions. Returns the episode, and what `env` rendered or else observed before each step."""
    env = RecordEpisodes(env, store=store)
    observation, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    pictures = [env.render() if env.render_mode else observation]
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        pictures.append(env.render() if env.render_mode else observation)
        if terminated or truncated:
            break
    env.close()
    return open_store(store).episode(env.run_id), pictures


def stock_atari(name, **options):
    ale_py()
    return gymnasium.make(f"ALE/{name}-v5", **options)


def stock_frames(name, store, episode):
    """The screen after every raw frame of each step, from stock Gymnasium under the requested actions."""
    store, chosen = open_store(store), f"where episode_id = '{episode.episode_id}'"
    env = stock_atari(name, frameskip=1)
    env.reset(seed=episode.seed)
    for _ in range(store.sql(f"select reset_frames from episodes {chosen}")[0][0].as_py()):
        env.step(0)
    steps = store.sql(f"select requested_action, hold_frames from steps {chosen} order by step").to_pylist()
    return [[env.step(step["requested_action"])[0] for _ in range(step["hold_frames"])] for step in steps]


def spoiled(run, store, step, **values):
    """A copy of the run's first episode, with other values at one step and valid checksums."""
    copy_store(run.store.path, store)
    episode_id = run.episodes[0].episode_id
    alter(store, "atari_steps", lambda row: row.update(values), episode_id=episode_id, step=step)
    return episode_id


def decoded(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
