"""What every way of recording promises. `tests/recorder` and `tests/peers` each run it over their own ways.

Each way plays twice: bare, and recorded. What the bare loop saw is the standard for all that the store gives.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from observerbench import Episode, export_episodes, import_dataset, open_store, start_run, verify_episodes
from tests.support.comparing import differences
from tests.support.loops import Kept, assert_same_episodes, stored_by_agent

STEPS = 30
RUN_LABELS = {"sweep": "lr", "checkpoint": -1}


@dataclass
class Wrapped:
    """A user's own loop over `make(wrap)`, which must put `wrap` around whatever it wants recorded."""

    make: Callable
    loop: Callable
    compact: bool = False
    """Whether Atari's compact log is kept in place of values."""
    true_reward: float | None = None
    """The environment's reward for every step, if wrappers give the agent another."""
    make_env: Callable | None = None
    bad_action: float = 99
    sees_every_error: bool = True
    """False if the recorder is only inside each copy, and the vector stops at the first copy that raises."""

    stopped_as = "interrupted"
    labels_change = True

    def bare(self):
        return self.loop(self.make(lambda env: env), STEPS)

    def start(self, store):
        """Return the object that takes `log`, `label` and `close`, and the environment to play."""
        run = start_run(store=store, labels=RUN_LABELS)
        return run, self.make(run.wrap)

    def record(self, store, after_step):
        run, envs = self.start(store)

        def log(value):
            run.label(checkpoint=int(np.min(value)))
            run.log(value=value)

        with run:
            return self.loop(envs, STEPS, log, after_step=after_step)

    def record_an_error(self, store):
        """Play three steps, and then an action that the environment refuses. Return the error."""
        run, envs = self.start(store)

        def after_step(kept):
            if len(kept.returned) == 3:
                envs.step(np.full(envs.num_envs, self.bad_action) if hasattr(envs, "num_envs") else self.bad_action)

        with run:
            with pytest.raises(Exception) as raised:
                self.loop(envs, STEPS, after_step=after_step)
            with suppress(OSError, EOFError):  # the workers are gone
                envs.close()
        return raised.value


@dataclass
class Recording:
    """What one way of recording left, and what was seen of it on the way."""

    store: Path
    bare: Kept
    kept: Kept | None
    live: list
    """After each step: the number of steps that each copy had taken, and the number that a reader found."""
    killed: Path
    """A copy of the store from the middle of the loop. With no locks and no ends, it is what SIGKILL leaves."""
    steps_at_kill: list


def episodes_by_copy(store):
    store = open_store(store)
    copies = store.sql("select episode_id, coalesce(env_index, 0) as copy from episodes").to_pylist()
    episodes = {episode.episode_id: episode for episode in store.episodes()}
    count = 1 + max(row["copy"] for row in copies)
    return [[episodes[row["episode_id"]] for row in copies if row["copy"] == copy] for copy in range(count)]


def reason_for(episode, stopped_as):
    terminated, truncated = episode["ends"][-1]
    if terminated:
        return "terminated"
    return "truncated" if truncated else stopped_as


def contents(episode: Episode):
    facts = {name: getattr(episode, name) for name in ("episode_id", "seed", "total_reward", "end_reason", "labels")}
    return facts | {"arrays": episode.arrays("agent"), "extras": episode.extras(), "step": episode.step(0)}


class StoredContract:
    """Holds of every recording, imports included. A subclass gives the class-scoped fixture `way`."""

    @pytest.fixture(scope="class")
    @classmethod
    def recording(cls, way, tmp_path_factory):
        folder = tmp_path_factory.mktemp("contract")
        found = Recording(folder / "store", way.bare(), None, [], folder / "killed", [])

        def after_step(kept):
            episodes = open_store(found.store).episodes()
            newest = [episode.step(len(episode) - 1)["step"] + 1 for episode in episodes[-1:]]
            found.live.append((sum(kept.lengths()), sum(map(len, episodes[:-1])) + sum(newest)))
            if len(found.live) == STEPS - 5:
                shutil.copytree(found.store, found.killed)
                found.steps_at_kill = [[len(one["actions"]) for one in kept.of(copy)] for copy in range(kept.copies)]

        found.kept = way.record(found.store, after_step)
        return found

    def test_values_and_extras_are_those_of_the_bare_loop(self, recording):
        stored = episodes_by_copy(recording.store)
        assert len(stored) == recording.bare.copies
        for copy, episodes in enumerate(stored):
            assert_same_episodes([part for one in episodes for part in stored_by_agent(one)], recording.bare.of(copy))

    def test_it_is_stored_in_the_form_that_the_docs_give(self, way, recording):
        tables = {path.stem for path in recording.store.rglob("*_steps.parquet")} - {"replayed_steps"}
        assert tables == {"atari_steps" if way.compact else "env_steps"}
        assert not list(recording.store.rglob("*.journal"))

    def test_every_episode_verifies(self, way, recording):
        results = verify_episodes(open_store(recording.store).episodes(), make_env=way.make_env)
        assert [result for result in results if not result.ok] == []
        assert sum(result.steps_checked for result in results) == sum(recording.bare.lengths())

    def test_ends_totals_and_labels_are_those_of_the_bare_loop(self, way, recording):
        store = open_store(recording.store)
        if any(np.isnan(episode.total_reward) for episode in store.episodes()):  # ALE's vector gives no raw score
            verify_episodes(store.episodes())
        rows = {row["episode_id"]: row for row in store.sql("from episodes").to_pylist()}
        for copy, episodes in enumerate(episodes_by_copy(recording.store)):
            for episode, bare in zip(episodes, recording.bare.of(copy), strict=True):
                row, steps, reason = rows[episode.episode_id], len(bare["actions"]), reason_for(bare, way.stopped_as)
                total = sum(bare["rewards"]) if way.true_reward is None else way.true_reward * steps
                assert (len(episode), episode.end_reason, episode.total_reward) == (steps, reason, total)
                assert (row["steps"], row["end_reason"], row["total_reward"]) == (steps, reason, total)
                assert episode.finished == row["finished"] == (reason != way.stopped_as)
                if way.true_reward is not None or row["agent_return"] is not None:
                    assert row["agent_return"] == pytest.approx(sum(bare["rewards"]), rel=1e-12)
                first_step = bare["value"][0] - copy
                assert episode.labels == RUN_LABELS | ({"checkpoint": first_step} if way.labels_change else {})

    def test_an_archive_gives_it_all_back(self, recording):
        episodes = open_store(recording.store).episodes()
        import_dataset(export_episodes(episodes, "archive.zip").path, store="imported")
        imported = open_store("imported").episodes()
        assert not list(differences("episodes", list(map(contents, episodes)), list(map(contents, imported))))
        query = "from steps order by episode_id, step"
        assert open_store("imported").sql(query).equals(open_store(recording.store).sql(query))


class LiveContract(StoredContract):
    """Holds of every recording that is made while a loop plays."""

    def test_the_loop_sees_no_change(self, recording):
        assert len(recording.bare.returned) >= STEPS - 1
        assert not list(differences("returned", recording.bare.returned, recording.kept.returned))
        assert not list(differences("infos", recording.bare.infos, recording.kept.infos))

    def test_each_step_can_be_read_as_soon_as_it_returns(self, recording):
        taken, found = zip(*recording.live, strict=True)
        assert found == taken and len(taken) >= STEPS - 1

    def test_a_kill_loses_no_step_and_interrupts_the_open_episodes(self, way, recording):
        assert open_store(recording.killed).sql("select status from runs").to_pylist() == [{"status": "crashed"}]
        stored = episodes_by_copy(recording.killed)
        assert [list(map(len, episodes)) for episodes in stored] == recording.steps_at_kill
        for copy, episodes in enumerate(stored):
            for episode, bare in zip(episodes, recording.bare.of(copy), strict=False):
                bare = {name: items[: len(episode) + (name == "observations")] for name, items in bare.items()}
                assert episode.end_reason == reason_for(bare, "interrupted")
                assert_same_episodes(stored_by_agent(episode), [bare])
        assert all(verify_episodes(open_store(recording.killed).episodes(), make_env=way.make_env))

    @pytest.mark.slow
    def test_an_error_ends_every_open_episode_and_keeps_its_steps(self, way, store):
        error = way.record_an_error(store)
        rows = open_store(store).sql("select steps, end_reason, error from episodes").to_pylist()
        others = "error" if way.sees_every_error else "interrupted"
        assert [(row["steps"], row["end_reason"]) for row in rows] == [(3, "error"), *[(3, others)] * (len(rows) - 1)]
        assert all(bool(row["error"]) == (row["end_reason"] == "error") for row in rows), error
        assert all(verify_episodes(open_store(store).episodes(), make_env=way.make_env))
