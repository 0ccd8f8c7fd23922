"""Marking the runs of which an archive holds only some episodes, so that the absence of the others is no damage."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from observerbench.replay.completeness import is_excerpt, is_whole_run, stated_count
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.runs import RunExcerpted
from observerbench.schemas.tables.arrow import to_table
from observerbench.storage.log import Log

EXCERPTS = table_of(RunExcerpted)


def note_loss(log: Log) -> None:
    """Note that a salvaged log has lost events, so that an archive of it is marked as an excerpt."""
    log.memo[RunExcerpted] = True


def excerpt_rows(log: Log, indexes: Sequence[EpisodeIndex]) -> Iterator[tuple[str, pa.Table]]:
    """Yield the mark, if these episodes of the run need one. Excerpts that add up to the whole run need none."""
    count = sum(map(len, indexes))
    if not is_whole_run(log, count):
        is_needed = True
    elif count and count == stated_count(log) == max(int(index.numbers.max()) for index in indexes) + 1:
        is_needed = False
    else:
        is_needed = is_excerpt(log) or RunExcerpted in log.memo
    if is_needed:
        yield EXCERPTS, to_table(RunExcerpted, [RunExcerpted(log.name)])
