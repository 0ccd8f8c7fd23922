"""Adding to a table the episodes that it lacks, here or on workers."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.jobs.execution import Execution, Progress, no_progress
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import MakeEnv, RebuildError
from observerbench.schemas.trees import leaves
from observerbench.storage.cache.tables import SPAN
from observerbench.training.cache.columns import Array, column_of
from observerbench.training.cache.contents import Contents, slot_bytes
from observerbench.training.cache.keys import Keys
from observerbench.training.cache.layout import fitted
from observerbench.training.cache.table import Addition, Table

_JOB_STEPS = 32_768  # of games. A job's frames share their dictionaries, so short jobs make a larger cache
_FEWEST_JOB_STEPS = 2048
_JOB_BYTES = 64 * 2**20
_MOST_HELD_BYTES = 8 * 2**20
_MOST_SENT_BYTES = 256 * 2**20


class KeyedEpisodes(NamedTuple):
    """Some episodes of one run, and the key of each."""

    episodes: EpisodeIndex
    keys: Keys

    def take(self, places: NDArray[Any] | slice) -> "KeyedEpisodes":
        return KeyedEpisodes(self.episodes.take(places), self.keys[places])

    def where(self, chosen: NDArray[np.bool_]) -> "KeyedEpisodes":
        """Return the chosen ones. If that is all of them, nothing is copied."""
        return self.take(slice(None) if chosen.all() else chosen)


Job = list[KeyedEpisodes]


class BuildOptions(NamedTuple):
    """Where the cache is built, and what makes the environment if that takes a replay."""

    execution: Execution
    make_env: MakeEnv | None = None


def build(table: Table, contents: Contents, wanted: Sequence[KeyedEpisodes], building: BuildOptions) -> None:
    """Build the episodes in jobs. Each is added as it ends, so a build that is stopped keeps what it has done.

    A worker may lack an environment that is registered here, so a job for which it cannot make one is done here.
    """
    execution, make_env = building
    total = _steps(wanted)
    with execution.pool() as workers, execution.progress("Caching", total) as progress:
        share = max(_FEWEST_JOB_STEPS, total // workers.count + 1)
        portable = cache(lambda log: log.copy(in_memory=not workers.local))

        def to_send() -> Iterator[Job]:
            for job in _jobs(contents, wanted, share):
                weight = sum(int(_weights(contents, some.episodes).sum()) for some in job)
                here = workers.executor is None or make_env is not None or not (workers.local or _sendable(job))
                if weight > (_MOST_HELD_BYTES if here else 2 * _JOB_BYTES):
                    table.add(_addition(contents, job, progress, make_env))  # written as it is read
                elif here:
                    table.add(_finished(_addition(contents, job, progress, make_env)))
                else:
                    yield [some._replace(episodes=some.episodes.in_log(portable(some.episodes.log))) for some in job]

        for built in workers.map(partial(_build_there, contents), to_send(), ahead=2, ordered=False):
            if isinstance(built, list):
                table.add(_addition(contents, built, progress, make_env))
            else:
                table.add(built[0])
                progress(built[1])


def _jobs(contents: Contents, wanted: Sequence[KeyedEpisodes], share: int) -> Iterator[Job]:
    """Yield jobs that end with the episode which brings them to their limit of steps or of bytes."""
    job: Job = []
    load = 0.0
    for some in _by_table(wanted):
        episodes = some.episodes
        most_steps = min(share, _JOB_STEPS) if episodes.is_atari[0] else share
        loads = np.maximum(episodes.lengths / most_steps, _weights(contents, episodes) / _JOB_BYTES).cumsum() + load
        first = 0
        while (stop := int(loads.searchsorted(1)) + 1) <= len(loads):
            yield [*job, some.take(slice(first, stop))]
            job, first, loads = [], stop, loads - loads[stop - 1]
        if first < len(loads):
            job.append(some.take(slice(first, None)))
        load = float(loads[-1])
    if job:
        yield job


def _by_table(wanted: Sequence[KeyedEpisodes]) -> Iterator[KeyedEpisodes]:
    for episodes, keys in wanted:
        first = 0
        for _, some in episodes.by_table():
            yield KeyedEpisodes(some, keys[first : first + len(some)])
            first += len(some)


def _weights(contents: Contents, episodes: EpisodeIndex) -> NDArray[np.int64]:
    """Return the bytes that each episode may take. A game's screens shrink so much that its steps are limit enough."""
    return np.where(episodes.is_atari, 0, episodes.lengths * slot_bytes(contents))


def _steps(job: Sequence[KeyedEpisodes]) -> int:
    return sum(int(some.episodes.lengths.sum()) for some in job)


def _sendable(job: Job) -> bool:
    logs = {some.episodes.log for some in job}
    return sum(file.entry.size for log in logs for file in log.files()) <= _MOST_SENT_BYTES


def _build_there(contents: Contents, job: Job) -> tuple[Addition, int] | Job:
    """Return what a job adds and its steps, or the job itself if its environment cannot be made here."""
    try:
        return _finished(_addition(contents, job, no_progress, None)), _steps(job)
    except RebuildError:
        return job


def _finished(addition: Addition) -> Addition:
    """Draw all of the chunks now, so that the table is locked only for the writing."""
    return Addition(list(addition.chunks), addition.parts)


def _addition(contents: Contents, job: Job, progress: Progress, make_env: MakeEnv | None) -> Addition:
    columns = [column_of(leaf) for leaf in leaves(contents.layout)]
    parts: list[NDArray[Any]] = []

    def chunks() -> Iterator[list[Array]]:
        for episodes, keys in job:
            stepless, left = np.ones(len(episodes), bool), int(episodes.lengths.sum())
            for slots in contents.slots(episodes, make_env):
                values = fitted(contents.layout, slots.arrays, slots.steps + len(slots.places))
                yield [array for column, some in zip(columns, values, strict=True) for array in column.write(some)]
                parts.append(_parts(keys[slots.places], slots.lengths))
                stepless[slots.places], done = False, min(slots.steps, left)  # a row may hold several
                left -= done
                progress(done)
            parts.append(_parts(keys[stepless], 0))
            progress(left)  # the steps that an agent's wrappers took by themselves

    return Addition(chunks(), parts)


def _parts(keys: Keys, steps: NDArray[np.int64] | int) -> NDArray[Any]:
    spans = np.zeros(len(keys), SPAN)
    spans["key"], spans["steps"] = keys, steps
    return spans
