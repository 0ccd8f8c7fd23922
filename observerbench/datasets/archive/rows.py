"""The rows that belong to an episode, or to a run itself, in tables of any kind."""

from collections.abc import Iterator

import pyarrow as pa

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.checks import DoctorCheck, Verification
from observerbench.storage.log import Log

_HISTORY = {table_of(Verification), table_of(DoctorCheck)}


def travelling_tables(log: Log) -> list[str]:
    """A check says what one installation found, so it is never taken from another."""
    return [table for table in log.tables() if table not in _HISTORY]


def owned_rows(log: Log, table: str, episode_id: str | None) -> Iterator[pa.Table]:
    """The episode's rows, or with None those of no episode."""
    files = log.files(table)
    if episode_id is not None:
        if any(file.entry.episodes for file in files):
            yield from log.rows(table, episode_id)
    elif files and "run_id" in (columns := files[0].column_names()):
        for rows in log.rows(table):
            own = rows.filter(rows["episode_id"].is_null()) if "episode_id" in columns else rows
            if len(own):
                yield own


def check_whole(episode: EpisodeLog) -> None:
    """Rows are about to get a fresh checksum, which must not vouch for an episode with a hole in it."""
    episode.count_events()
    if len(episode) != episode.count_steps():
        raise episode.damage("its end does not agree with its steps")
