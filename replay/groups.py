"""Checking episodes that replay together, here or divided among workers."""

import dataclasses
import math
import pickle
from collections.abc import Sequence
from functools import partial

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.recorder.workers.pool import Workers
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.base import Group, GroupCheck
from observerbench.replay.verdict import Verdict, verdict_of
from observerbench.schemas.errors import InputError, ObenchError, StorageError
from observerbench.storage.log import Log
from observerbench.storage.manifest import episode_order

_MOST_SENT_BYTES = 256 * 2**20


def check_group(
    group: Group, chosen: list[tuple[EpisodeLog, int]], options: ReplayOptions, workers: Workers, progress: Progress
) -> dict[str, Verdict]:
    """A worker may lack an environment that is registered here, so what it cannot verify is tried here again."""
    chosen = sorted(chosen, key=lambda pair: episode_order(pair[0].id))
    verdicts: dict[str, Verdict] = {}
    options = options if group.fills else dataclasses.replace(options, store=None)
    if workers.executor is not None and (log := _portable(group.log, options, workers)) is not None:
        size = math.ceil(len(chosen) / workers.count) if group.divisible else len(chosen)
        parts = [[(episode.id, stop) for episode, stop in chosen[at : at + size]] for at in range(0, len(chosen), size)]
        for found in workers.map(partial(_check_there, group.check, log, options), parts):
            verdicts |= {name: verdict for name, verdict in found.items() if verdict.outcome != "cannot_verify"}
        progress(sum(stop for episode, stop in chosen if episode.id in verdicts))
    left = [pair for pair in chosen if pair[0].id not in verdicts]
    return verdicts | (_check(group.check, left, options, progress) if left else {})


def _check(
    check: GroupCheck, chosen: Sequence[tuple[EpisodeLog, int]], options: ReplayOptions, progress: Progress
) -> dict[str, Verdict]:
    try:
        return check(chosen, options, progress)
    except (InputError, StorageError):
        raise
    except ObenchError as error:
        return {episode.id: verdict_of(error) for episode, _ in chosen}


def _check_there(
    check: GroupCheck, log: Log, options: ReplayOptions, part: list[tuple[str, int]]
) -> dict[str, Verdict]:
    options.import_modules()
    return _check(check, [(EpisodeLog(log, name), stop) for name, stop in part], options, no_progress)


def _portable(log: Log, options: ReplayOptions, workers: Workers) -> Log | None:
    """None if the job must stay here: its function cannot be sent, its run is too large to, or it writes to a store."""
    if workers.local:
        try:
            pickle.dumps(options)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None
        return None if getattr(options.make_env, "__module__", None) == "__main__" else log.copy(in_memory=False)
    if options.store is not None:
        return None
    return log.copy(in_memory=True) if sum(file.entry.size for file in log.files()) <= _MOST_SENT_BYTES else None
