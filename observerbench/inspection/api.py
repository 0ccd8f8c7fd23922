"""A store, as users open it."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from observerbench.inspection.episode import Episode, episode_in, episodes_in
from observerbench.inspection.selection import find_episode, select
from observerbench.query.database import open_database
from observerbench.schemas.errors import UnreadableError, warn
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source, StorePath


class Store:
    """A store to read. Every call sees it as it is then, with running and crashed recordings.

    A call that needs a damaged run raises `DamagedError`. With `skip_damaged` it warns and leaves the run out.
    """

    def __init__(self, logs: Source) -> None:
        self._logs = logs

    def __repr__(self) -> str:
        return f"<Store {self.path}>"

    def __fspath__(self) -> str:
        return os.fspath(self._logs)

    @property
    def path(self) -> Path | str:
        """Its path as it was given, or its URL as text, without credentials."""
        return self._logs.path if isinstance(self._logs.path, Path) else str(self._logs.path)

    def sql(self, query: str, *, skip_damaged: bool = False) -> pa.Table:
        """Run DuckDB SQL over the store's views."""
        with open_database([self._logs], query) as database:
            _report(database.unreadable, skip_damaged)
            return database.table(query)

    def episodes(self, *ids: str, where: str | None = None, skip_damaged: bool = False) -> list[Episode]:
        """Return the episodes of these ids or runs' names, or else all, filtered by SQL on the `episodes` view."""
        selection = select(self._logs, ids, where)
        _report(selection.unreadable, skip_damaged)
        return [episode for index in selection.indexes for episode in episodes_in(self._logs, index)]

    def episode(self, episode_id: str) -> Episode:
        """Return one episode. The id of a run with just one will do."""
        return episode_in(self._logs, find_episode(self._logs, episode_id))


def open_store(path: StorePath | None = None) -> Store:
    """Open a store or an archive to read.

    Args:
        path: A store's folder, an archive's folder or zip, or the URL of one. By default
            `OBENCH_STORE`, else `data/store`.

    Returns:
        The store. Nothing is read until it is asked for.

    Raises:
        InputError: There is no store or archive at the path.
        StorageError: For a URL, the credentials were refused or the connection failed.

    Example:
        >>> run = record("atari", game="breakout", max_steps=10)
        >>> open_store().sql("select steps from episodes").to_pylist()
        [{'steps': 10}]
    """
    return Store(open_source(path))


def _report(errors: Sequence[UnreadableError], skip: bool) -> None:
    for error in errors:
        if not skip:
            raise type(error)(f"{error} To use the other runs, pass skip_damaged=True.")
        warn(f"Left out a run: {error}")
