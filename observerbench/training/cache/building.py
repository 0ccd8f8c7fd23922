"""Adding to a table the episodes that it lacks, here or on workers."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Execution, Progress, no_progress
from observerbench.replay.arrays.parts import Part, parts_of
from observerbench.storage.log import Log
from observerbench.training.cache.columns import Array, column_of
from observerbench.training.cache.contents import Contents, slot_bytes
from observerbench.training.cache.layout import fitted, leaves
from observerbench.training.cache.table import Addition, Table

Keyed = tuple[bytes, EpisodeLog]

_JOB_STEPS = 32_768  # a job's frames share their dictionaries, so short jobs make a larger cache
_FEWEST_JOB_STEPS = 2048
_JOB_BYTES = 64 * 2**20
_MOST_SENT_BYTES = 256 * 2**20


class _Sent(NamedTuple):
    key: bytes
    log: Log
    episode_id: str


def build(table: Table, contents: Contents, episodes: Sequence[Keyed], execution: Execution) -> None:
    """Each job is added as it ends, so a build that is stopped keeps what it has done."""
    total = sum(len(episode) for _, episode in episodes)
    with execution.pool() as workers, execution.progress("Caching", total) as progress:
        length = min(_JOB_STEPS, max(_FEWEST_JOB_STEPS, total // workers.count + 1))
        portable = cache(lambda log: log.copy(in_memory=not workers.local))

        def to_send() -> Iterator[list[_Sent]]:
            for job in _jobs(contents, episodes, length):
                if sum(_weight(contents, episode) for _, episode in job) > 2 * _JOB_BYTES:
                    table.add(_addition(contents, job, progress))  # written as it is read
                elif workers.executor is None or not (workers.local or _sendable(job)):
                    table.add(_finished(_addition(contents, job, progress)))
                else:
                    yield [_Sent(key, portable(episode.log), episode.id) for key, episode in job]

        for addition, steps in workers.map(partial(_build_there, contents), to_send(), ahead=2, ordered=False):
            table.add(addition)
            progress(steps)


def _jobs(contents: Contents, episodes: Sequence[Keyed], length: int) -> Iterator[list[Keyed]]:
    job: list[Keyed] = []
    steps = weight = 0
    for key, episode in episodes:
        job.append((key, episode))
        steps, weight = steps + len(episode), weight + _weight(contents, episode)
        if steps >= length or weight >= _JOB_BYTES:
            yield job
            job, steps, weight = [], 0, 0
    if job:
        yield job


def _weight(contents: Contents, episode: EpisodeLog) -> int:
    """The bytes that it may take. A game's screens shrink so much that its steps are limit enough."""
    return 0 if episode.atari else len(episode) * slot_bytes(contents)


def _sendable(job: list[Keyed]) -> bool:
    logs = {episode.log for _, episode in job}
    return sum(file.entry.size for log in logs for file in log.files()) <= _MOST_SENT_BYTES


def _build_there(contents: Contents, job: list[_Sent]) -> tuple[Addition, int]:
    episodes = [(key, EpisodeLog(log, episode_id)) for key, log, episode_id in job]
    return _finished(_addition(contents, episodes, no_progress)), sum(len(episode) for _, episode in episodes)


def _finished(addition: Addition) -> Addition:
    """So that the table is locked only for the writing."""
    return Addition(list(addition.chunks), addition.parts)


def _addition(contents: Contents, episodes: list[Keyed], progress: Progress) -> Addition:
    columns, done = [column_of(leaf) for leaf in leaves(contents.layout)], list[tuple[bytes, int]]()

    def parts() -> Iterator[Part]:
        for key, episode in episodes:
            stepped = [part for part in parts_of(episode, contents.kind) if len(part)]
            done.extend([(key, len(part)) for part in stepped] or [(key, 0)])
            yield from stepped
            progress(len(episode))

    def chunks() -> Iterator[list[Array]]:
        for arrays in contents.chunks(parts()):
            values = fitted(contents.layout, arrays, len(next(leaves(arrays))))
            yield [array for column, some in zip(columns, values, strict=True) for array in column.write(some)]

    return Addition(chunks(), done)
