"""Work to interrupt, and what must hold of its store afterwards.

A workload fills an empty store with `prepare`, and does `run` in a child. That ticks to a pipe as it goes, so `check`
knows from outside the log how far it came.
"""

import json
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

from observerbench import (
    compact_store,
    label_episodes,
    open_store,
    record,
    remove_runs,
    resume,
    start_run,
    verify_episodes,
)
from observerbench.policies.random import Random
from observerbench.storage import writer
from tests.support.stores import cartpole_run, steps_of, unsealed


class Counting(Random):
    name = "counting"

    def __init__(self, tick=lambda: None):
        super().__init__(6)
        self.tick, self.asked = tick, 0

    def act(self, observation):
        if observation is not None:
            self.asked += 1
            self.tick()
        return super().act(observation)


def seal_every(events):
    """So that it seals on its other thread as it goes, always at the same steps, and there is something to merge."""
    writer.JOURNAL_EVENTS, writer._PATIENCE_SECONDS = events, None


def check_episodes(store):
    episodes = open_store(store).episodes()
    outcomes = [result.outcome for result in verify_episodes(episodes)]
    assert outcomes == ["match" if len(episode) else "cannot_verify" for episode in episodes]
    return episodes


def check_tidy(store):
    """After a compaction each run is one segment, with its marker and its locks."""
    assert not compact_store(store).damage
    for run in Path(store).glob("runs/*/"):
        assert [path.suffix for path in sorted(run.glob("0*"))] in ([], [".segment", ".last"], [".segment"])
        assert not run.name.startswith(".") and not list(run.glob(".*"))


class Recording:
    """Every answer but the one in flight is there once, it verifies, and a resume completes it."""

    STEPS = 16

    def __init__(self):
        with tempfile.TemporaryDirectory() as store:
            self._record(store, Counting())
            self.expected = steps_of(store)

    def _record(self, store, policy):
        record("atari_pong", policy=policy, store=store, episodes=2, max_steps=self.STEPS // 2, hold=40, noop_max=0)

    def prepare(self, store):
        pass

    def run(self, store, tick):
        seal_every(12)
        self._record(store, Counting(tick))
        compact_store(store)

    def check(self, store, asked):
        kept = steps_of(store)
        assert max(0, asked - 1) <= len(kept) <= asked
        assert kept.equals(self.expected.slice(0, len(kept)))
        check_episodes(store)
        runs = open_store(store).sql("select run_id, status from runs").to_pylist()
        assert runs or not asked
        for run in runs:
            assert run["status"] != "running"
            resume(run["run_id"], policy=(policy := Counting()), store=store)
            assert policy.asked == self.STEPS - len(kept)
            check_tidy(store)
            assert steps_of(store).equals(self.expected)
            assert [episode.end_reason for episode in check_episodes(store)] == ["step_limit"] * 2


class Training:
    """Every vector step that returned is there for all copies, with its extras and labels, and it verifies."""

    TICKS, COPIES = 12, 2
    QUERY = """
        select number::int as turn, env_index, observation_vector as seen, (labels ->> 'phase')::int as phase
        from steps join episodes using (episode_id) left join extras using (episode_id, step) order by all
    """

    def __init__(self):
        envs, self.expected = self._envs(), []
        seen, over, phases = envs.reset(seed=0)[0], np.zeros(self.COPIES, bool), [0] * self.COPIES
        for turn in range(self.TICKS):
            for copy in range(self.COPIES):
                if over[copy]:
                    phases[copy] = turn + 1
                else:
                    self.expected.append((turn, copy, seen[copy].tolist(), phases[copy]))
            seen, _, terminated, truncated, _ = envs.step(np.ones(self.COPIES, int))
            over = terminated | truncated

    def _envs(self):
        return gymnasium.make_vec("CartPole-v1", self.COPIES, "sync", max_episode_steps=4)

    def prepare(self, store):
        pass

    def run(self, store, tick):
        seal_every(30)
        with start_run(store=store, labels={"phase": 0}) as run:
            envs = run.wrap(self._envs())
            envs.reset(seed=0)
            for turn in range(self.TICKS):
                run.label(phase=turn)
                run.log(turn=np.full(self.COPIES, turn))
                envs.step(np.ones(self.COPIES, int))
                tick()

    def check(self, store, returned):
        kept = [tuple(row.values()) for row in open_store(store).sql(self.QUERY).to_pylist()]
        assert kept in ([row for row in self.expected if row[0] < turns] for turns in (returned, returned + 1))
        check_tidy(store)
        assert sum(map(len, episodes := check_episodes(store))) == len(kept)
        assert all(episode.end_reason for episode in episodes)


class Resuming:
    """A dead job's next attempt keeps every scalar that was logged, and one more attempt gives each step once."""

    CHECKPOINT, DIED_AT, LAST = 4, 10, 12
    STANDING = "select list(global_step order by global_step) from {} and not superseded"

    def __init__(self):
        self._original = tempfile.TemporaryDirectory()
        with unsealed():
            self._attempt(self._original.name, 0, self.DIED_AT)

    def _attempt(self, store, first, last, tick=lambda: None):
        """Log a scalar at each step of one copy, whose episodes have two steps."""
        with start_run(name="job", resume=True, step=first, config={"lr": 1}, store=store) as run:
            modes = {"autoreset_mode": "SameStep"}
            envs = run.wrap(gymnasium.make_vec("CartPole-v1", 1, "sync", modes, max_episode_steps=2))
            envs.reset(seed=first)
            for step in range(first + 1, last + 1):
                envs.step(np.ones(1, int))
                run.log_metrics({"step": step, "negated": -step})
                tick()

    def prepare(self, store):
        shutil.copytree(self._original.name, store, dirs_exist_ok=True)

    def run(self, store, tick):
        seal_every(20)
        self._attempt(store, self.CHECKPOINT, self.LAST, tick)

    def check(self, store, logged):
        sql = open_store(store).sql
        kept = sql("select global_step, value from scalars where attempt = 1 order by 1, 2").to_pydict()
        steps = range(self.CHECKPOINT + 1, self.CHECKPOINT + 1 + len(kept["value"]) // 2)
        assert len(steps) in (logged, logged + 1)
        assert list(zip(*kept.values(), strict=True)) == [(step, sign * step) for step in steps for sign in (-1, 1)]
        self._attempt(store, self.CHECKPOINT + logged // 2 * 2, self.LAST)
        check_tidy(store)
        assert sql("select status from runs").to_pylist() == [{"status": "finished"}]
        assert sql("select count(*) from scalars where attempt = 0")[0].to_pylist() == [2 * self.DIED_AT]
        for rows, each in (("scalars where name = 'step'", 1), ("episodes where finished", 2)):
            assert sql(self.STANDING.format(rows))[0].to_pylist() == [list(range(each, self.LAST + 1, each))]
        check_episodes(store)


class Housekeeping:
    """A label or check that was given stays, each run is whole or gone, and a compaction finishes the removal."""

    def __init__(self):
        self._original = tempfile.TemporaryDirectory()
        store = self._original.name
        with unsealed():
            crashed = cartpole_run(store, limit=3)
        self.doomed, self.kept = [crashed, cartpole_run(store, limit=3)], cartpole_run(store, limit=3)
        check_episodes(store)
        self.expected = self._contents(store)[0]

    def _contents(self, store):
        rows = open_store(store).sql(
            """select run_id, episode_id, labels, s.* exclude (episode_id)
            from episodes left join steps s using (episode_id) order by episode_id, step"""
        )
        labels = {row["episode_id"]: json.loads(row["labels"]) for row in rows.to_pylist()}
        return rows.drop_columns("labels").to_pylist(), labels

    def prepare(self, store):
        shutil.copytree(self._original.name, store, dirs_exist_ok=True)

    def run(self, store, tick):
        label_episodes(episodes := open_store(store).episodes(self.kept), a=1, b=2)
        tick()
        verify_episodes(episodes)
        tick()
        remove_runs(*self.doomed, store=store)
        tick()
        compact_store(store)

    def check(self, store, done):
        rows, labels = self._contents(store)
        left = {row["run_id"] for row in rows}
        assert rows == [row for row in self.expected if row["run_id"] in left]
        assert self.kept in left and len(left) in {2: (1, 2, 3), 3: (1,)}.get(done, (3,))
        for episode_id, given in labels.items():
            ours = episode_id.startswith(self.kept)
            assert given in [{"a": 1, "b": 2}] * ours + [{}] * (not (ours and done))
        check_tidy(store)
        checks = open_store(store).sql("select episode_id, count(*) as n from verifications group by 1").to_pylist()
        assert {check["episode_id"] for check in checks} == set(labels)
        for check in checks:
            ours = check["episode_id"].startswith(self.kept)
            assert check["n"] in ({0: (1,), 1: (1, 2)}.get(done, (2,)) if ours else (1,))
        assert remove_runs(*left, store=store) and not open_store(store).episodes()
