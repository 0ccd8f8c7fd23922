"""A store, as users open it."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from observerbench.episode import Episode
from observerbench.query.database import open_database
from observerbench.recorder.log.store import LogStore, StorePath
from observerbench.schemas.errors import UnreadableError
from observerbench.selection import find_episode, select


class Store:
    """Every call sees the store as it is then, with running and crashed recordings.

    A call that needs a damaged run raises `DamagedError`. With `skip_damaged` it warns and leaves the run out.
    """

    def __init__(self, logs: LogStore) -> None:
        self._logs = logs

    def __repr__(self) -> str:
        return f"<Store {self.path}>"

    def __fspath__(self) -> str:
        return str(self._logs.location)

    @property
    def path(self) -> Path:
        return self._logs.path

    def sql(self, query: str, *, skip_damaged: bool = False) -> pa.Table:
        """Run DuckDB SQL over the store's views."""
        with open_database([self._logs], query) as database:
            _report(database.unreadable, skip_damaged)
            return database.table(query)

    def episodes(self, *ids: str, where: str | None = None, skip_damaged: bool = False) -> list[Episode]:
        """The episodes of these run or episode ids, or else all, filtered by SQL on the `episodes` view."""
        selection = select(self._logs, ids, where)
        _report(selection.unreadable, skip_damaged)
        return [Episode(self._logs, episode) for episode in selection.episodes]

    def episode(self, episode_id: str) -> Episode:
        return Episode(self._logs, find_episode(self._logs, episode_id))


def open_store(path: StorePath | None = None) -> Store:
    """Open a store or an archive: `path`, else `OBENCH_STORE`, else `data/store`."""
    return Store(LogStore(path))


def _report(errors: Sequence[UnreadableError], skip: bool) -> None:
    for error in errors:
        if not skip:
            raise type(error)(f"{error} To use the other runs, pass skip_damaged=True.")
        warnings.warn(f"Left out a run: {error}", stacklevel=3)
