"""Checking episodes that replay together, here or divided among workers."""

import dataclasses
import math
import pickle
from collections.abc import Iterator
from functools import partial

import numpy as np

from observerbench.recorder.jobs.execution import Progress, no_progress
from observerbench.recorder.jobs.pool import Workers
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import Replays
from observerbench.replay.options import ReplayOptions
from observerbench.replay.replayers.base import GroupCheck
from observerbench.replay.replayers.choice import REPLAYERS, restore_root
from observerbench.replay.verdict import Verdict, verdict_of
from observerbench.schemas.errors import InputError, ObenchError, StorageError
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers

_MOST_SENT_BYTES = 256 * 2**20


def groups_in(episodes: EpisodeIndex) -> Iterator[tuple[GroupCheck, Integers]]:
    """Yield the check of each group among the episodes, with the places of those that it takes together."""
    for kind, places in episodes.kinds():
        if (check := REPLAYERS[kind.form].group_check) is not None:
            yield from ((check, members) for members in _MEMBERS[kind.replays](episodes, places))


def _by_copy(episodes: EpisodeIndex, places: Integers) -> list[Integers]:
    copies = episodes.copies[places]
    order = copies.argsort(kind="stable")
    return np.split(places[order], np.flatnonzero(np.diff(copies[order])) + 1)


def _all_together(episodes: EpisodeIndex, places: Integers) -> list[Integers]:
    return [places]


_MEMBERS = {
    Replays.ALONE: _by_copy,
    Replays.IN_ORDER: _by_copy,
    Replays.AS_A_WHOLE: _all_together,
    Replays.NEVER: _all_together,
}


def check_group(
    group: GroupCheck,
    episodes: EpisodeIndex,
    stops: Integers,
    options: ReplayOptions,
    workers: Workers,
    progress: Progress,
) -> list[Verdict]:
    """Return a verdict for each episode.

    A worker may lack an environment that is registered here, so what it cannot verify is tried here again.
    """
    if not group.writes_to_log:
        options = dataclasses.replace(options, store=None)
    if workers.executor is None or (log := _portable(episodes.log, options, workers)) is None:
        return _check(group, episodes, stops, options, progress)
    size = math.ceil(len(episodes) / workers.count) if group.divisible else len(episodes)
    everything = np.stack([episodes.numbers, episodes.lengths, stops])
    parts = [everything[:, first : first + size] for first in range(0, len(episodes), size)]
    verdicts: list[Verdict] = []
    for found in workers.map(partial(_check_on_worker, group, log, episodes.run_id, options), parts):
        verdicts += found
    left = np.flatnonzero([verdict.outcome == "cannot_verify" for verdict in verdicts])
    progress(int(stops.sum() - stops[left].sum()))
    if len(left):
        again = _check(group, episodes.take(left), stops[left], options, progress)
        for place, verdict in zip(left.tolist(), again, strict=True):
            verdicts[place] = verdict
    return verdicts


def _check(
    group: GroupCheck, episodes: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress
) -> list[Verdict]:
    """Check a group. The user's function may be for another run, so what fails with it is tried without it too."""
    if options.make_env is None:
        return _verdicts(group, episodes, stops, options, progress)
    by_registry = dataclasses.replace(options, make_env=None)
    try:
        verdicts = _verdicts(group, episodes, stops, options, progress)
    except InputError:
        verdicts = _verdicts(group, episodes, stops, by_registry, progress)
        if any(verdict.needs_make_env for verdict in verdicts):
            raise
        return verdicts
    if len(left := np.flatnonzero([verdict.outcome != "match" for verdict in verdicts])):
        again = _verdicts(group, episodes.take(left), stops[left], by_registry, no_progress)
        for place, verdict in zip(left.tolist(), again, strict=True):
            if verdict.outcome == "match" or (verdicts[place].needs_make_env and not verdict.needs_make_env):
                verdicts[place] = verdict
    return verdicts


def _verdicts(
    group: GroupCheck, episodes: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress
) -> list[Verdict]:
    try:
        return group.check(episodes, stops, dataclasses.replace(options, restore_root=restore_root), progress)
    except (InputError, StorageError):
        raise
    except ObenchError as error:
        return [verdict_of(error)] * len(episodes)


def _check_on_worker(group: GroupCheck, log: Log, run_id: str, options: ReplayOptions, part: Integers) -> list[Verdict]:
    options.import_modules()
    numbers, lengths, stops = part
    return _check(group, EpisodeIndex(log, run_id, numbers, lengths), stops, options, no_progress)


def _portable(log: Log, options: ReplayOptions, workers: Workers) -> Log | None:
    """Return a log to send to workers.

    There is none if the job's function cannot be sent, if its run is too large to send, or if it writes to a store.
    """
    if workers.local:
        try:
            pickle.dumps(options)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None
        return None if getattr(options.make_env, "__module__", None) == "__main__" else log.copy(in_memory=False)
    if options.store is not None:
        return None
    return log.copy(in_memory=True) if sum(file.entry.size for file in log.files()) <= _MOST_SENT_BYTES else None
