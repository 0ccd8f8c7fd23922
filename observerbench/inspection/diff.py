"""`diff_episodes` and `diff_runs`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

from observerbench.inspection.episode import Episode, Store, episode_in, given_episodes, log_of
from observerbench.inspection.selection import resolve
from observerbench.replay.diff import EpisodeDiff, diff_logs
from observerbench.replay.episodes.lineage import shared_root
from observerbench.replay.run_diff.scalars import ScalarDiff, first_scalar_diff
from observerbench.replay.run_diff.search import RunSearch
from observerbench.replay.run_diff.settings import run_settings_diff
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import run_id_of
from observerbench.storage.log import Log
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source, StorePath

_ENDS_BY_THE_ENVIRONMENT = {"terminated", "truncated"}


@dataclass(frozen=True)
class RunDiff(EpisodeDiff):
    """Where two runs first part: at `step` of `episode_a` and `episode_b`, which the copy `env_index` played.

    An episode is None if only the other run has it. `global_step` is the run's count just after that step, and None
    for runs that keep none. `moved_first` is `agent` if the runs chose different actions after the same history,
    `environment` if that answered the same actions differently, and `loop` if one run only stopped or reset earlier.
    `scalar` is the first logged number that differs, timings aside. `settings` also has the `command`, the
    `code_revision` and the `packages` that differ.
    """

    env_index: int
    global_step: int | None
    episode_a: Episode | None
    episode_b: Episode | None
    moved_first: str
    scalar: ScalarDiff | None


@runtime_checkable
class _HeldRun(Protocol):
    @property
    def run_id(self) -> str: ...
    @property
    def store(self) -> Store: ...


class StoredRun(NamedTuple):
    store: Source
    log: Log


def diff_episodes(a: Episode, b: Episode) -> EpisodeDiff | None:
    """Find where two episodes first part, from their logs alone.

    A branch and its parent, or two branches of one root, are compared from that root, and steps then count from there.

    Args:
        a: An episode, from any store.
        b: Another.

    Returns:
        None if their observations, actions, rewards and ends are the same. Else the first `step` and `channel` that
        differ with both values, the same for each channel, and the settings that differ.

    Raises:
        InputError: An argument is not an episode.
        DamagedError: A file of either is altered or missing.

    Example:
        >>> first, second = record("atari", game="breakout", episodes=2, max_steps=10).episodes
        >>> diff_episodes(first, second).channel
        'action'
    """
    ours, theirs = map(log_of, given_episodes([a, b]))
    return diff_logs(ours, theirs, shared_root(ours, theirs))


def diff_runs(a: _HeldRun | str, b: _HeldRun | str, *, store: StorePath | None = None) -> RunDiff | None:
    """Find the first global step at which two runs part, from their logs alone.

    Args:
        a: A run from any store, as `start_run` or `record` returns it, or the id or name of one.
        b: Another.
        store: Where to look for a run that is given by its id or name.

    Returns:
        None if every copy played the same episodes in both. Else the first difference: its global step, copy, episodes,
        channel and both values, whether the agent or the environment moved first, the first scalar that differs, and
        the settings, commits and packages that differ.

    Raises:
        InputError: An argument is not a run, or neither run has an episode.
        DamagedError: A file of either is altered or missing.

    Example:
        >>> runs = [record("atari", game="breakout", seed=seed, max_steps=10) for seed in (0, 0, 1)]
        >>> diff_runs(runs[0], runs[1]) is None, diff_runs(runs[0], runs[2]).settings["seed"]
        (True, (0, 1))
    """
    return RunPair(_given_run(a, store), _given_run(b, store)).diff()


class RunPair:
    """Two runs that are being compared."""

    def __init__(self, a: StoredRun, b: StoredRun) -> None:
        self._a, self._b = a, b
        self._search = RunSearch(a.log, b.log)

    def size(self) -> tuple[int, int]:
        """Return how many steps and episodes each run has, once `diff` has found them the same."""
        return self._search.steps, len(self._search.a)

    def diff(self) -> RunDiff | None:
        if (found := self._search.first_difference()) is None:
            return None
        return RunDiff(
            **vars(replace(found.diff, settings=self.settings(found.moment.env_index))),
            env_index=found.moment.env_index,
            global_step=found.moment.global_step if found.has_global_step else None,
            episode_a=None if found.a is None else episode_in(self._a.store, found.a),
            episode_b=None if found.b is None else episode_in(self._b.store, found.b),
            moved_first=_first_to_move(found.diff),
            scalar=self.scalar(),
        )

    def scalar(self) -> ScalarDiff | None:
        return first_scalar_diff(self._a.log, self._b.log)

    def settings(self, env_index: int = 0) -> dict[str, tuple[Any, Any]]:
        return run_settings_diff(self._search.a, self._search.b, env_index)


def stored_run(store: Source, name: str) -> StoredRun:
    """Return the run that an id, a prefix or a name means."""
    if (found := resolve(store, name)) != run_id_of(found):
        raise InputError(f"{name!r} is an episode. Give two runs, or compare two episodes with diff_episodes.")
    return StoredRun(store, store.run(found))


def _given_run(run: _HeldRun | str, store: StorePath | None) -> StoredRun:
    if isinstance(run, str):
        return stored_run(open_source(store), run)
    if not isinstance(run, _HeldRun):
        raise InputError(f"Expected a run, or its id or name, and found {run!r}.")
    return stored_run(open_source(run.store), run.run_id)


def _first_to_move(diff: EpisodeDiff) -> str:
    if diff.channel == "end" and not {diff.a, diff.b} & _ENDS_BY_THE_ENVIRONMENT:
        return "loop"
    return "agent" if diff.channel == "action" else "environment"
