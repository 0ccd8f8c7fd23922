"""Each column is altered in turn, with hashes repaired. It is caught, or `docs/verifying.md` calls it unproved."""

import re
import shutil
from fnmatch import fnmatchcase
from itertools import count

import ale_py
import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from observerbench import DamagedError, open_store, start_run, verify_episodes
from observerbench.inspection.selection import select
from observerbench.replay.replayers.values import ValuesReplayer
from observerbench.replay.verify import verify_indexes
from observerbench.schemas.values import decode, encode
from observerbench.storage.sources.opening import open_source
from tests.golden.make import FOLDER
from tests.support.cli import ROOT
from tests.support.stores import alter, rewrite

gymnasium.register_envs(ale_py)


class Drift(gymnasium.Env):
    """Every input has an effect: the seed, the options, the action and `wind`."""

    def __init__(self, width=2):
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float32)
        self.action_space = spaces.Box(-9, 9, (1,), np.float32)
        self.wind = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = self.np_random.random(self.observation_space.shape, np.float32) + np.float32(self.wind)
        self._left = 8
        return self._place, {"left": self._left}

    def step(self, action):
        self._place = self._place + np.asarray(action, np.float32) + np.float32(self.wind)
        self._left -= 1
        return self._place, float(self._place[0]), self._left == 0, False, {"left": self._left}


class Drifts(gymnasium.vector.VectorEnv):
    def __init__(self, num_envs):
        self.metadata, self.num_envs, self.wind = {"autoreset_mode": AutoresetMode.NEXT_STEP}, num_envs, 0.0
        self.single_observation_space, self.single_action_space = Drift().observation_space, Drift().action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places, self.left = self.np_random.random((self.num_envs, 2), np.float32), 4
        return self.places, {}

    def step(self, actions):
        never = np.zeros(self.num_envs, bool)
        if not self.left:
            return self.reset()[0], np.zeros(self.num_envs), never, never, {}
        self.places, self.left = self.places + np.float32(actions) + np.float32(self.wind), self.left - 1
        return self.places, self.places[:, 0].astype(float), never | (not self.left), never, {}


gymnasium.register("tests/Proved-v0", Drift, vector_entry_point=Drifts)


class Unknown(gymnasium.Wrapper):
    """Changes all that passes, and holds each action for `repeat` steps."""

    def __init__(self, env, repeat):
        super().__init__(env)
        self.repeat = repeat

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return -observation, info

    def step(self, action):
        results = [self.env.step(action / 2) for _ in range(self.repeat)]
        observation, _, terminated, truncated, info = results[-1]
        return -observation, sum(result[1] for result in results) / 3, terminated, truncated, info | {"mine": 1}


def play(make, steps):
    """Record three episodes of one environment, with a change from outside and something in every table."""

    def record(store):
        with start_run(store=store, name="proof", config={"lr": 1}, labels={"a": 1}) as run:
            env = run.wrap(make())
            env.action_space.seed(0)
            run.label(b=2)
            env.reset(seed=9)
            for seed in (0, None, 2):
                env.reset(seed=seed)
                for step in range(steps):
                    if seed == 0 and step == 1 and hasattr(env.unwrapped, "wind"):
                        env.unwrapped.wind += 1
                    run.log(value=0.5)
                    if any(env.step(env.action_space.sample())[2:4]):
                        break
            run.log_metrics({"loss": 1})

    return record


def play_vector(store):
    with start_run(store=store) as run:
        envs = gymnasium.make_vec("tests/Proved-v0", 2)
        envs = run.wrap(wrappers.vector.NormalizeReward(wrappers.vector.RescaleAction(envs, -1, 1)))
        envs.action_space.seed(0)
        envs.reset(seed=0)
        for tick in range(9):
            if tick == 2:
                envs.unwrapped.wind = 1.0
            envs.step(envs.action_space.sample())


def pong():
    env = gymnasium.make("ALE/Pong-v5", frameskip=1, max_episode_steps=12)
    return wrappers.ClipReward(wrappers.AtariPreprocessing(env, noop_max=0), -1, 1)


# Each has the words by which the page's second column can mean it.
SET_UPS = {
    "plain": (play(lambda: gymnasium.make("tests/Proved-v0"), 8), {"values", "one view"}),
    "small": (play(lambda: Unknown(gymnasium.make("tests/Proved-v0"), 1), 8), {"values"}),
    "large": (play(lambda: Unknown(gymnasium.make("tests/Proved-v0", width=5000), 1), 8), {"values"}),
    "repeat": (play(lambda: Unknown(gymnasium.make("tests/Proved-v0"), 2), 8), {"values"}),
    "vector": (play_vector, {"values", "whole vectors"}),
    "atari": (play(pong, 3), {"atari"}),
}
OTHER_WORDS = {"reason": "abandoned", "split": "test", "status": "error", "interference": "moved"}


def unproved(words):
    """Return the patterns that the page lists for recordings of which these words are true."""
    section = (ROOT / "docs" / "verifying.md").read_text().partition("## What is not proved")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:4] for line in section.splitlines() if line.startswith("| `")]
    assert rows and all(reason.strip() for _, _, reason in rows)
    meant = [names for names, where, _ in rows if where.strip().lower() in {"all", *words}]
    return [name for names in meant for name in re.findall("`(.+?)`", names)]


def leaves(fields, rows, path=()):
    """Yield the path and type of each column, and of each field of a struct that some row has."""
    for field in fields:
        inner = [row[field.name] for row in rows if row[field.name] is not None]
        if pa.types.is_struct(field.type) and inner:
            yield from leaves(field.type, inner, (*path, field.name))
        else:
            yield (*path, field.name), field.type


def changed(value):
    if isinstance(value, bool | np.bool_):
        return not value
    if isinstance(value, int | float | np.number | np.ndarray):
        return value + 1 if not isinstance(value, int) else value ^ 1
    if isinstance(value, dict):
        key = max(value, key=lambda key: value[key] is not None, default="other")
        return value | {key: changed(value.get(key))}
    if isinstance(value, list | tuple):
        return [changed(value[0]), *value[1:]] if value else [1]
    if isinstance(value, bytes):
        try:
            return encode(changed(decode(value)))
        except DamagedError:
            return bytes([value[0] ^ 1]) + value[1:]
    if isinstance(value, str):
        return '{"other": 1}' if value.startswith("{") else value + "1"
    return 1 if value is None else value.replace(year=2001)


def any_value(kind):
    if pa.types.is_struct(kind):
        return {field.name: any_value(field.type) for field in kind}
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return [any_value(kind.value_type)] * getattr(kind, "list_size", 1)
    return {pa.binary(): encode(7), pa.string(): "7", pa.bool_(): True}.get(kind, 7)


def alter_column(store, table, path, kind):
    """Alter one value: the middle one of those that are set, or else a null. Return its row as it was."""
    found = []

    def change(rows):
        listed = rows.to_pylist()
        holders = listed
        for name in path[:-1]:
            holders = [holder and holder[name] for holder in holders]
        places = [place for place, holder in enumerate(holders) if holder and holder[path[-1]] is not None]
        place = places[len(places) // 2] if places else len(listed) // 2
        found.append(dict(listed[place]))
        value = holders[place][path[-1]]
        other = any_value(kind) if value is None else [any_value(kind.value_type)] if value == [] else changed(value)
        holders[place][path[-1]] = OTHER_WORDS.get(path[-1], other)
        return pa.Table.from_pylist(listed, rows.schema)

    rewrite(store, table, change)
    (row,) = found
    return row


def outcomes(store, episode_id):
    """Verify one episode by itself, or with None the whole store."""
    try:
        selection = select(open_source(store), [episode_id] if episode_id else [])
    except DamagedError:
        return {"damaged"}
    return {result.outcome for result in verify_indexes(selection.indexes)} | {"damaged" for _ in selection.unreadable}


@pytest.mark.slow
@pytest.mark.parametrize("name", SET_UPS)
def test_each_altered_column_is_caught_or_listed_as_unproved(name, tmp_path):
    record, words = SET_UPS[name]
    record(sound := tmp_path / "sound")
    assert outcomes(sound, None) == {"match"}
    patterns, passed, tried, numbers = unproved(words), [], [], count()
    for file in sorted(sound.rglob("*.parquet")):
        rows = pq.read_table(file)
        for path, kind in leaves(rows.schema, rows.to_pylist()):
            column = ".".join([file.stem, *path])
            if not any(fnmatchcase(column, pattern) for pattern in patterns):
                store = shutil.copytree(sound, tmp_path / str(next(numbers)))
                row = alter_column(store, file.stem, path, kind)
                alone = None if path == ("episode_id",) else row.get("episode_id")
                tried.append(column)
                if outcomes(store, alone).isdisjoint({"diverged", "damaged"}):
                    passed.append(column)
    assert not passed, " ".join(passed)
    assert len(tried) > 40


@pytest.fixture
def wrapped(store):
    SET_UPS["small"][0](store)
    return open_store().episodes()[1].episode_id


def setting(**changes):
    return lambda row: row.update(changes)


@pytest.mark.parametrize(
    ("table", "edit", "step", "channel"),
    [
        ("env_steps", setting(action=[0.25]), 3, "tie"),
        ("env_steps", setting(env_action_value=[0.25]), 3, "tie"),
        ("env_steps", setting(tie=None), 3, "tie"),
        ("episode_starts", setting(tie=None), 0, "start"),
        ("episode_starts", lambda row: row["env"].update(tie=None), 0, "start"),
        ("episode_ends", setting(tie=None), 8, "end"),
        ("episode_ends", setting(agent_return=None), 8, "end"),
    ],
)
def test_an_alteration_is_diverged_at_its_step_where_nothing_can_be_replayed(
    wrapped, store, monkeypatch, table, edit, step, channel
):
    monkeypatch.delitem(gymnasium.registry, "tests/Proved-v0")
    alter(store, table, edit, episode_id=wrapped, **({"step": step} if table == "env_steps" else {}))
    found = [(result.outcome, result.step, result.channel) for result in verify_episodes(open_store().episodes())]
    assert found == [("cannot_verify", None, None), ("diverged", step, channel), ("cannot_verify", None, None)]


def test_ties_of_a_sound_run_are_checked_with_no_work_for_each_episode_alone(store, monkeypatch):
    play_vector(store)
    monkeypatch.setattr(ValuesReplayer, "checks", None)
    assert outcomes(store, None) == {"match"}


def test_an_action_is_proved_where_the_one_that_was_given_is_replayed_in_its_place(store):
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("Pendulum-v1", 1, vectorization_mode="sync"))
        envs.reset(seed=0)
        envs.step([[0.1]])
    assert all(verify_episodes(run.episodes))
    assert pq.read_table(next(store.rglob("env_steps.parquet")))["env_action"].null_count == 0
    alter(store, "env_steps", setting(action=[0.25]))
    assert [result.channel for result in verify_episodes(open_store().episodes())] == ["requested_action"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "table", "edit", "field"),
    [
        ("Pendulum-v1", "episode_ends", setting(agent_return=1.0), "end.agent_return"),
        ("Pendulum-v1", "episode_ends", setting(global_step=0), "end.global_step"),
        ("Pendulum-v1", "episode_starts", setting(game="Pendulum-v2"), "start.game"),
        ("Pendulum-v1", "episode_ends", setting(reason="interrupted"), "end.reason"),
        ("Pendulum-v1", "episode_starts", setting(ordinal=0), "start.ordinal"),
        ("breakout", "episode_ends", setting(agent_return=99.0), "end.agent_return"),
    ],
)
def test_in_format_2_what_follows_from_the_steps_is_caught_too(game, table, edit, field):
    shutil.copytree(FOLDER / "format2" / "store", "golden")
    chosen = open_store("golden").episodes(where=f"game = '{game}' and task = 'training' and end_reason is not null")
    run_id = chosen[0].run_id
    ids = [episode.episode_id for episode in chosen if episode.run_id == run_id]
    for episode_id in ids:
        alter("golden", table, edit, episode_id=episode_id)
    assert field in {result.field for result in verify_episodes(open_store("golden").episodes(run_id))}
