"""Choosing episodes by id, by prefix, by their run's name or by SQL."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from observerbench.query.database import open_database
from observerbench.recorder.runs.reader import EpisodeLog, episode_of
from observerbench.replay.episodes.index import EpisodeIndex, index_of_run
from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.scalars import Scalar
from observerbench.schemas.tables.episode_ids import episode_numbers
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers
from observerbench.storage.sources.source import Source


@dataclass
class Selection:
    """The chosen episodes, and what is wrong with each run that had to be left out.

    `indexes` hold the episodes as arrays, so a bulk job needs no object for each. `only_scalars` are the chosen runs
    that have scalars and no episode.
    """

    indexes: list[EpisodeIndex] = field(default_factory=list)
    unreadable: list[UnreadableError] = field(default_factory=list)
    only_scalars: dict[str, Log] = field(default_factory=dict)

    @cached_property
    def episodes(self) -> list[EpisodeLog]:
        return [episode for index in self.indexes for episode in index]

    def check_whole(self) -> None:
        """Raise if a run was left out, for a caller that must not go on without some of the episodes."""
        if self.unreadable:
            raise self.unreadable[0]

    def whole(self) -> list[EpisodeLog]:
        """Return the episodes, unless a run was left out."""
        self.check_whole()
        return self.episodes


def select(store: Source, ids: Sequence[str] = (), where: str | None = None) -> Selection:
    """Choose the episodes that `ids` name, or with none the whole store's, that pass the filter. Each comes once."""
    selection = Selection()
    named = [(run_id_of(found), found) for found in (resolve(store, name) for name in ids)]
    wanted = named or [(run_id, run_id) for run_id in store.runs_by_age()]
    passing = None if where is None else _passing(store, [run for run, _ in wanted], where, selection)
    logs: dict[str, Log] = {}
    taken: defaultdict[str, list[Integers]] = defaultdict(list)
    for run_id, name in wanted:
        if passing is not None and run_id not in passing:
            continue
        try:
            if run_id not in logs:
                logs[run_id] = store.run(run_id)
            numbers = _named(logs[run_id], name)
        except UnreadableError as error:
            selection.unreadable.append(error)
            continue
        if not len(numbers) and any(logs[run_id].rows(table_of(Scalar))):
            selection.only_scalars[run_id] = logs[run_id]
        if passing is not None:
            numbers = numbers[np.isin(numbers, passing[run_id])]
        if taken[run_id]:
            numbers = numbers[~np.isin(numbers, np.concatenate(taken[run_id]))]
        if len(numbers):
            taken[run_id].append(numbers)
            selection.indexes.append(EpisodeIndex(logs[run_id], run_id, numbers))
    return selection


def find_run(store: Source, name: str) -> str:
    """Return the id of the run that `name` means, or that has the episode which it means."""
    return run_id_of(resolve(store, name))


def resolve(store: Source, name: str) -> str:
    """Return the run's id that `name` means, and after it any episode's number as it was given."""
    found = meanings(store, name)
    if not found:
        raise InputError(
            f"No run or episode in {store.path} has the id {name!r}, and no run has that name. "
            "List them with: obench ls"
        )
    return only_meaning(name, found)


def meanings(store: Source, name: str) -> list[str]:
    """Return each id that `name` could mean, with an episode's number after it if the name has one.

    A whole id is tried first, then a run's name, then a name with an episode's number, and last the prefix of an id.
    """
    given, run_ids = str(name).strip(), store.run_ids()
    prefix, dash, rest = given.lower().partition("-")
    if prefix in run_ids and (not rest or rest.isdecimal()):
        return [prefix + dash + rest]
    named, (run_name, _, number) = store.runs_by_name(), given.rpartition("-")
    if given in named:
        return named[given]
    if number.isdecimal() and run_name in named:
        return [f"{run_id}-{number}" for run_id in named[run_name]]
    return [run_id + dash + rest for run_id in run_ids if prefix and run_id.startswith(prefix)]


def only_meaning(name: str, found: Sequence[str]) -> str:
    """Return the one id that `meanings` found for a name, or raise if it found several."""
    if len(found) > 1:
        listed = ", ".join(map(run_id_of, found[:5]))
        if all(one.startswith(run_id_of(name.strip().lower())) for one in found):
            raise InputError(f"The id {name!r} could mean {len(found)} runs: {listed}. Give more of it.")
        raise InputError(f"The name {name!r} could mean {len(found)} runs: {listed}. Give the id of one.")
    return found[0]


def find_episode(store: Source, name: str) -> EpisodeLog:
    """Return the one episode that `name` means. The id of a run with one episode will do."""
    found = select(store, [name]).whole()
    if len(found) != 1:
        example = f" Name one, such as {found[0].id}." if found else ""
        raise InputError(f"{name!r} is a run with {len(found)} episodes.{example}")
    return found[0]


def _named(log: Log, name: str) -> Integers:
    """Return the numbers of the episodes that a name means: all of the run's, or one."""
    number = name.strip().partition("-")[2]
    if not number:
        return index_of_run(log).numbers
    if not number.isdecimal() or episode_of(log, f"{log.name}-{number.zfill(4)}") is None:
        raise InputError(f"Run {log.name} has no episode {number!r}. List them with: obench ls {log.name}")
    return np.array([int(number)])


def _passing(store: Source, runs: list[str], where: str, selection: Selection) -> dict[str, Integers]:
    """Return the numbers of the episodes that pass the filter, by their run."""
    query = f"select run_id, episode_id from episodes where (\n{where}\n)"
    with open_database([store], query, runs=runs) as database:
        selection.unreadable += database.unreadable
        by_run = database.table(query).group_by("run_id", use_threads=False).aggregate([("episode_id", "list")])
    pairs = zip(by_run["run_id"].to_pylist(), by_run["episode_id_list"], strict=True)
    return {run_id: episode_numbers(run_id, ids.values) for run_id, ids in pairs}
