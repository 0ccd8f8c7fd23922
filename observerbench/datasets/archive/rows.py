"""The rows that an archive carries: those of some episodes, and those of their run itself."""

from collections.abc import Iterator

import pyarrow as pa

from observerbench.replay.episodes.index import POSITIONED, EpisodeIndex
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.checks import DoctorCheck, Verification
from observerbench.schemas.events.episodes import EpisodeEnded
from observerbench.storage.log import Log
from observerbench.storage.scan import ChosenEpisodes, rows_by_episode

_HISTORY = {table_of(Verification), table_of(DoctorCheck)}


def archived_tables(log: Log) -> list[str]:
    """List the tables that an archive carries. A check says what one installation found, so it stays behind.

    The ends come last: an error's text is cleared of the credentials that were found in the rows before it.
    """
    tables = [table for table in log.tables() if table not in _HISTORY]
    return sorted(tables, key=lambda table: table == table_of(EpisodeEnded))


def all_rows(log: Log, chosen: ChosenEpisodes | None) -> Iterator[tuple[str, pa.Table]]:
    """Yield the `owned_rows` of every archived table, each with its table's name."""
    return ((table, rows) for table in archived_tables(log) for rows in owned_rows(log, table, chosen))


def count_rows(episodes: EpisodeIndex, table: str) -> int:
    return sum(len(places) for _, places in episodes.scan(table, ["episode_id"]))


def owned_rows(log: Log, table: str, chosen: ChosenEpisodes | None) -> Iterator[pa.Table]:
    """Yield the rows of the chosen episodes, one episode after another, or with None those of no episode."""
    if chosen is not None:
        yield from (rows for rows, _ in rows_by_episode(log, table, chosen))
    elif table not in POSITIONED and (files := log.files(table)) and "run_id" in (columns := files[0].column_names()):
        for rows in log.rows(table):
            own = rows.filter(rows["episode_id"].is_null()) if "episode_id" in columns else rows
            if len(own):
                yield own
