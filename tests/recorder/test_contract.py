"""The contract of `tests/support/contract.py`, over every way of recording but SB3's, which are in `tests/peers`."""

from dataclasses import dataclass
from functools import partial

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from observerbench import Decision, RecordEpisodes, export_episodes, import_arrays, import_dataset, open_store, record
from tests.support.contract import RUN_LABELS, STEPS, LiveContract, StoredContract, Wrapped
from tests.support.loops import Kept, gymnasium_loop, single_loop

pytestmark = [pytest.mark.filterwarnings("ignore:.*fork"), pytest.mark.filterwarnings("ignore:.*ERROR")]
gymnasium.register_envs(ale_py)

# Skiing gives a reward on every step, so that a wrong total shows in a short episode.
SKIING = partial(gymnasium.make, "ALE/Skiing-v5", max_num_frames_per_episode=70)
POLE = partial(gymnasium.make, "CartPole-v1", max_episode_steps=14)


def preprocessed():
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(SKIING(frameskip=1), noop_max=0), 2)


def normalised(envs):
    envs = wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(envs))
    return wrappers.vector.DictInfoToList(wrappers.vector.RecordEpisodeStatistics(envs))


def ales_vector(**options):
    return gymnasium.make_vec("ALE/Skiing-v5", 1, max_num_frames_per_episode=70, reward_clipping=False, **options)


class AroundOne(Wrapped):
    """`RecordEpisodes`, which is both the run and the environment."""

    def start(self, store):
        env = self.make(partial(RecordEpisodes, store=store, labels=RUN_LABELS))
        return env, env


class Scripted:
    """A policy that plays the given actions, keeps what it is shown, and calls `after_step` between its steps."""

    name = "scripted"

    def __init__(self, actions, after_step):
        self._actions, self._after_step, self.kept = actions, after_step, Kept(1)

    def act(self, observation):
        if self.kept.begun(0):
            self.kept.add(0, None, observation, 0.0, None, None)
            self.kept.returned.append(np.array(observation))
            self._after_step(self.kept)
        else:
            self.kept.begin(0, observation)
        step = len(self.kept.returned)
        return Decision(int(self._actions[step]), extras={"value": np.float32(step)})


class OurConsole:
    """`record`, held against stock Gymnasium's game. A policy is shown observations, and no rewards or infos."""

    compact = True
    true_reward = make_env = None
    stopped_as = "step_limit"
    labels_change = False
    sees_every_error = True

    def bare(self):
        kept = single_loop(gymnasium.make("ALE/Skiing-v5"), STEPS)
        kept.returned, kept.infos = [result[0] for result in kept.returned[:-1]], []
        self._actions = kept.of(0)[0]["actions"]
        return kept

    def record(self, store, after_step, actions=None):
        policy = Scripted(actions or self._actions, after_step)
        options = {"observation": "rgb", "seed": 0, "noop_max": 0, "max_steps": STEPS, "labels": RUN_LABELS}
        record("atari", game="skiing", policy=policy, store=store, **options)
        return policy.kept

    def record_an_error(self, store):
        with pytest.raises(IndexError) as raised:
            self.record(store, lambda kept: None, actions=[0, 1, 2])
        return raised.value


@dataclass
class Imported:
    """A bare loop's finished episodes, given to `import_arrays`, and perhaps passed on as a Minari dataset."""

    through_minari: bool

    compact = False
    true_reward = make_env = stopped_as = None
    labels_change = True

    def bare(self):
        kept = single_loop(POLE(), STEPS)
        kept.drop_unfinished()
        return kept

    def record(self, store, after_step):
        episodes = [
            {
                **{name: np.array(episode[name]) for name in ("observations", "actions", "rewards")},
                **dict(zip(("terminations", "truncations"), zip(*episode["ends"], strict=True), strict=True)),
                "extras": {"value": np.array(episode["value"], np.float32)},
                "labels": RUN_LABELS | {"checkpoint": episode["value"][0]},
                "seed": None if number else 0,
            }
            for number, episode in enumerate(self.bare().of(0))
        ]
        first = store.with_name("first") if self.through_minari else store
        import_arrays(episodes, first, make_env=POLE)
        if self.through_minari:
            options = {"format": "minari", "dataset_id": "poles-v0"}
            dataset = export_episodes(open_store(first).episodes(), store.with_name("minari"), **options)
            import_dataset(dataset.path, store=store)


def one(make, kind=Wrapped, **options):
    return kind(lambda wrap: wrap(make()), single_loop, **options)


def copies(kind, make, count=3, mode=AutoresetMode.NEXT_STEP, inside=False, outside=True, top=None, **options):
    def make_envs(wrap):
        envs = kind([(lambda: wrap(make())) if inside else make] * count, autoreset_mode=mode)
        envs = top(envs) if top else envs
        return wrap(envs) if outside else envs

    return Wrapped(make_envs, gymnasium_loop, **options)


def whole(make, **options):
    return Wrapped(lambda wrap: wrap(make()), gymnasium_loop, **options)


LIVE_WAYS = {
    "our console": OurConsole(),
    "RecordEpisodes": one(POLE, AroundOne),
    "RecordEpisodes on stock Atari": one(SKIING, AroundOne, compact=True),
    "one environment": one(lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(POLE())), true_reward=1),
    "one Atari game under wrappers": one(preprocessed, compact=True),
    "sync copies": copies(SyncVectorEnv, POLE),
    "async copies": copies(AsyncVectorEnv, POLE, mode=AutoresetMode.SAME_STEP),
    "sync copies wrapped inside": copies(SyncVectorEnv, POLE, inside=True, outside=False, sees_every_error=False),
    "async copies wrapped inside": copies(AsyncVectorEnv, POLE, inside=True, outside=False),
    "async copies wrapped twice": copies(AsyncVectorEnv, POLE, inside=True),
    "copies under vector wrappers": copies(SyncVectorEnv, POLE, top=normalised, true_reward=1),
    "sync Atari copies": copies(SyncVectorEnv, preprocessed, 2, compact=True),
    "Atari copies in workers": copies(AsyncVectorEnv, preprocessed, 2, inside=True, compact=True),
    "a whole vector": whole(partial(gymnasium.make_vec, "CartPole-v1", 3, max_episode_steps=14)),
    "ALE's vector": whole(partial(ales_vector, noop_max=0), compact=True, bad_action=0.5),
}
IMPORTS = {"import_arrays": Imported(through_minari=False), "Minari": Imported(through_minari=True)}


@pytest.fixture(scope="class")
def way(request):
    return request.param


@pytest.mark.parametrize("way", LIVE_WAYS.values(), ids=list(LIVE_WAYS), indirect=True)
class TestLoops(LiveContract):
    pass


@pytest.mark.parametrize("way", IMPORTS.values(), ids=list(IMPORTS), indirect=True)
class TestImports(StoredContract):
    pass
