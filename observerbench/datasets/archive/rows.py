"""Which rows travel, and those that belong to a run itself, in tables of any kind."""

from collections.abc import Iterator

import pyarrow as pa

from observerbench.datasets.batches import POSITIONED
from observerbench.datasets.bulk import Ids, rows_by_episode
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.checks import DoctorCheck, Verification
from observerbench.schemas.events.episodes import EpisodeEnded
from observerbench.storage.log import Log

_HISTORY = {table_of(Verification), table_of(DoctorCheck)}


def travelling_tables(log: Log) -> list[str]:
    """List the tables that an archive carries. A check says what one installation found, so it stays behind.

    The ends come last: an error's text is cleared of the credentials that were found in the rows before it.
    """
    tables = [table for table in log.tables() if table not in _HISTORY]
    return sorted(tables, key=lambda table: table == table_of(EpisodeEnded))


def all_rows(log: Log, ids: Ids | None) -> Iterator[tuple[str, pa.Table]]:
    """With their tables."""
    return ((table, rows) for table in travelling_tables(log) for rows in owned_rows(log, table, ids))


def owned_rows(log: Log, table: str, ids: Ids | None) -> Iterator[pa.Table]:
    """The rows of those episodes, or with None those of no episode."""
    if ids is not None:
        yield from rows_by_episode(log, table, ids)
    elif table not in POSITIONED and (files := log.files(table)) and "run_id" in (columns := files[0].column_names()):
        for rows in log.rows(table):
            own = rows.filter(rows["episode_id"].is_null()) if "episode_id" in columns else rows
            if len(own):
                yield own
