"""An episode, its run and its store, as users hold them. Each leads to the others, so they share a module."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.inspection.checks import verify_in_store
from observerbench.inspection.notebook import episode_html, run_html
from observerbench.inspection.reports import describe_step
from observerbench.inspection.selection import find_episode, select
from observerbench.query.database import open_database
from observerbench.recorder.atari.snapshots import Snapshot
from observerbench.recorder.policy import Policy
from observerbench.recorder.runs.labels import checked_keys
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.assembly import episode_arrays
from observerbench.replay.arrays.one_agent import of_agent
from observerbench.replay.branching.run import BranchRequest, record_branches
from observerbench.replay.episodes.agents import agent_returns
from observerbench.replay.episodes.extras import stored_extras
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.values import info_arrays
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.replay.replayers.choice import replayer_of
from observerbench.schemas.errors import InputError, UnreadableError, warn
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.events.episodes import episode_id_of, run_id_of
from observerbench.storage.log import Log
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source


class _RunInStore(NamedTuple):
    """What the episodes of one run share."""

    store: Source
    log: Log
    run_id: str


class Episode:
    """One recorded episode. Its length is its number of steps, and it equals any other with its id."""

    # A store may list millions, so one that has not been read holds only its number in place of its log.
    __slots__ = ("__weakref__", "_held", "_run")

    def __init__(self, run: _RunInStore, held: EpisodeLog | int) -> None:
        self._run = run
        self._held = held

    @property
    def _store(self) -> Source:
        return self._run.store

    @property
    def _log(self) -> EpisodeLog:
        log = self._held = transient_log_of(self)
        return log

    def __repr__(self) -> str:
        return f"<Episode {self.episode_id}>"

    def _repr_html_(self) -> str:
        return episode_html(self._log)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episode) and self.episode_id == other.episode_id

    def __hash__(self) -> int:
        return hash(self.episode_id)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._log)

    @property
    def episode_id(self) -> str:
        """The run's id, a hyphen, and the episode's number in the run."""
        return transient_log_of(self).id

    @property
    def policy(self) -> str:
        """The name of whatever chose its actions."""
        return self._log.run.policy

    @property
    def run_id(self) -> str:
        """The id of its run."""
        return self._run.run_id

    @property
    def game(self) -> str:
        """The Atari game, or the environment's id."""
        return self._log.start.game

    @property
    def seed(self) -> int | None:
        """The seed of its reset, or None if that had none."""
        return self._log.start.seed

    @property
    def split(self) -> str:
        """The episode's split: `train`, `development` or `test`."""
        return self._log.start.split

    @property
    def total_reward(self) -> float:
        """The sum of its rewards. In ALE's own vector environment it is NaN until the episode has been verified."""
        return self._log.totals.total_reward

    @property
    def finished(self) -> bool:
        """Whether the environment ended it, as `terminated` or `truncated`."""
        return self._log.finished

    @property
    def agents(self) -> list[str]:
        """The names of its agents in the order of their appearance, if it is a game of several. Otherwise none."""
        return list(agent_returns(self._log))

    @property
    def labels(self) -> dict[str, Any]:
        """Its run's labels, overlaid by its own."""
        return self._log.labels

    @property
    def end_reason(self) -> str | None:
        """Why it ended, or None while it is being recorded."""
        return self._log.end_reason

    def verify(self, *, make_env: MakeEnv | None = None, ignore_info: Sequence[str] = ()) -> Verification:
        """Re-execute the episode, compare every channel, and log the result.

        `make_env` makes the environment that was wrapped, where Gymnasium's registry cannot. `ignore_info` are keys of
        `info` to leave out.
        """
        options = ReplayOptions(make_env, checked_keys(ignore_info))
        return verify_in_store(self._store, [EpisodeIndex.of([self._log])], options=options)[0]

    def env_at(
        self, step: int, make_env: MakeEnv | None = None, *, observations: str = "agent"
    ) -> gymnasium.Env[Any, Any]:
        """Return a live environment just before `step`, checked against the log on the way. It records nothing.

        Its attribute `current_observation` is what it shows there. It is the environment as its agent had it or, with
        `observations="env"`, the unwrapped one, and `step` then counts that one's own steps.

        Raises `DivergedError` if the replay differs, and `CannotVerifyError` if the environment cannot be rebuilt.
        """
        if observations not in ("agent", "env"):
            raise InputError(f"Unknown observations {observations!r}. env_at takes 'agent' or 'env'.")
        replayer = replayer_of(self._log, make_env)
        return replayer.unwrapped_at(step) if observations == "env" else replayer.env_at(step)

    def branch(
        self,
        step: int,
        policy: Policy | Callable[[Any], Any],
        samples: int = 1,
        max_steps: int | None = None,
        *,
        observations: str = "agent",
        make_env: MakeEnv | None = None,
    ) -> "Run":
        """Let a policy play on from just before `step`, and return the run that has an episode for each sample.

        `policy` is a function of the observation, or a `Policy`. The first sample keeps the environment's own
        randomness. Each later one draws afresh, and in the same way for every policy, so two runs pair by sample. A
        sample ends where its agent's episode would, or after `max_steps`. The rest is as in `env_at`.

        Raises what `env_at` does, and `InputError` if the store is read-only or the policy gives no valid action.
        """
        request = BranchRequest(step, policy, samples, max_steps, observations, make_env)
        return Run(record_branches(self._store, self._log, request), Store(self._store))

    def extras(self) -> dict[str, NDArray[Any]]:
        """Return what was logged for its steps: an array for each name, with NaN or None where a step has none."""
        return stored_extras(self._log)

    def infos(self) -> dict[Any, NDArray[Any]]:
        """Return the `info` of its steps: an array for each key, with NaN or None where a step lacks that key.

        A compact Atari log keeps no `info`, and so gives none.
        """
        return info_arrays(self._log)

    def step(self, step: int) -> dict[str, Any]:
        """Return the step's row, as `obench show --step` gives it. `len(episode)` gives the episode's end."""
        return describe_step(self._log, step)

    def frame(self, step: int, *, make_env: MakeEnv | None = None) -> NDArray[np.uint8]:
        """Return the exact RGB screen before `step`. `len(episode)` gives the last one."""
        return replayer_of(self._log, make_env).frame(step)

    def arrays(
        self, observations: str | None = None, *, make_env: MakeEnv | None = None, agent: Any = None
    ) -> dict[str, Any]:
        """Return `observations` (T+1), and `actions`, `rewards`, `terminations` and `truncations` (T).

        For Atari, `observations` is `rgb` (the default), `gray84`, `ram` or, where the actor saw them, `objects`.

        In any environment, `agent` gives just what the agent got, and adds each item's row number in `steps`. A game
        may hold several of the agent's episodes, with `episode_lengths` steps each. Action t was still chosen on
        observation t, so the last observation of each is in `final_observations`.

        `env` gives the unwrapped environment's own steps in the same form, those that wrappers took included, as
        `env_at` counts them. Each of its resets begins one of the episodes, and `steps` is -1 for a step that is in no
        row. Its large observations come from a replay, for which `make_env` is as in `verify`.

        In a game of several agents, `agent` names one, and the arrays are its own in the same form. A transition goes
        from one of its actions to its next, with the rewards between them. A mask in its `info` joins its observation.
        """
        return episode_arrays(self._log, of_agent(observations, agent), ReplayOptions(make_env).make_env)

    def snapshot(self, step: int) -> Snapshot:
        """Return the state of an Atari game before `step`."""
        return Snapshot(replayer_of(self._log).snapshot(step))


class Store:
    """A store to read. Every call sees it as it is then, with running and crashed recordings.

    A call that needs a damaged run raises `DamagedError`. With `skip_damaged` it warns and leaves the run out.
    """

    def __init__(self, logs: Source) -> None:
        self._logs = logs

    def __repr__(self) -> str:
        return f"<Store {self.path}>"

    def __fspath__(self) -> str:
        return os.fspath(self._logs)

    @property
    def path(self) -> Path | str:
        """The store's path as it was given, or its URL as text, without credentials."""
        return self._logs.path if isinstance(self._logs.path, Path) else str(self._logs.path)

    def sql(self, query: str, *, skip_damaged: bool = False) -> pa.Table:
        """Run DuckDB SQL over the store's views."""
        with open_database([self._logs], query) as database:
            _report(database.unreadable, skip_damaged)
            return database.table(query)

    def episodes(self, *ids: str, where: str | None = None, skip_damaged: bool = False) -> list[Episode]:
        """Return the episodes of these ids or runs' names, or else all, filtered by SQL on the `episodes` view."""
        selection = select(self._logs, ids, where)
        _report(selection.unreadable, skip_damaged)
        return [episode for index in selection.indexes for episode in episodes_in(self._logs, index)]

    def episode(self, episode_id: str) -> Episode:
        """Return one episode. The id of a run with just one will do."""
        return episode_in(self._logs, find_episode(self._logs, episode_id))


@dataclass(frozen=True)
class Run:
    """A recorded run, and the store that it is in."""

    run_id: str
    store: Store

    def _repr_html_(self) -> str:
        return run_html(open_source(self.store), self.run_id)

    @property
    def episodes(self) -> list[Episode]:
        """The episodes that the run has so far, in the order of their numbers."""
        return self.store.episodes(self.run_id)


def _report(errors: Sequence[UnreadableError], skip: bool) -> None:
    for error in errors:
        if not skip:
            raise type(error)(f"{error} To use the other runs, pass skip_damaged=True.")
        warn(f"Left out a run: {error}")


def episode_in(store: Source, log: EpisodeLog) -> Episode:
    return Episode(_RunInStore(store, log.log, run_id_of(log.id)), log)


def episodes_in(store: Source, index: EpisodeIndex) -> Iterator[Episode]:
    return map(Episode, repeat(_RunInStore(store, index.log, index.run_id)), index.numbers.tolist())


def transient_log_of(episode: Episode) -> EpisodeLog:
    """Return an episode's log without having the episode keep it, for a job that only indexes many."""
    held, run = episode._held, episode._run
    return EpisodeLog(run.log, episode_id_of(run.run_id, held)) if isinstance(held, int) else held


def log_of(episode: Episode) -> EpisodeLog:
    return episode._log


def store_of(episode: Episode) -> Source:
    return episode._store


def given_episodes(episodes: Iterable[Episode], *, may_be_empty: bool = False) -> list[Episode]:
    """Check that the argument of a public call is some episodes, and return them as a list."""
    chosen = list(episodes) if isinstance(episodes, Iterable) else [episodes]
    if not chosen and not may_be_empty:
        raise InputError("No episodes were chosen. Give a list of episodes, such as store.episodes().")
    if strays := [item for item in chosen if not isinstance(item, Episode)]:
        raise InputError(
            f"Expected episodes, and found {strays[0]!r}. Give a list of episodes, such as store.episodes()."
        )
    return chosen
