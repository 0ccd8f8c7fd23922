"""Reading a log: every event once, at a cost that follows what is asked for."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.tables.arrow import to_events
from observerbench.storage.table_file import TableFile

E = TypeVar("E", bound=Event)
T = TypeVar("T")


class StepOrderError(Exception):
    """A step is missing or out of order. The argument is its number."""


class Log:
    """The events of one run, or the store's checks, as they stood when it was opened."""

    def __init__(self, name: str, files: list[TableFile], *, recording: bool = False) -> None:
        self.name = name
        self.recording = recording
        self.memo: dict[object, Any] = {}
        """What readers have worked out about the whole log."""
        self._set_files(files)

    def copy(self, *, in_memory: bool) -> "Log":
        """Return a copy to send to another process. If it is `in_memory`, it needs no disk there."""
        files = [file.loaded() if in_memory else file for file in self._files]
        return (ArchivedLog if isinstance(self, ArchivedLog) else Log)(self.name, files, recording=self.recording)

    def reload(self) -> None:
        """Take in what has been added since it was opened."""

    def other_run(self, run_id: str) -> "Log | None":
        """Open another run of the same store or archive. It may be empty, or None, if that is not there."""
        return None

    def tables(self) -> list[str]:
        """Return the tables that have rows, kinds that this release does not know included."""
        return sorted(table for table in self._by_table if table)

    def files(self, table: str | None = None) -> list[TableFile]:
        return self._files if table is None else self._by_table.get(table, [])

    def check(self, episode_id: str | None = None) -> None:
        """Check the hash of every file, or of those that could hold the episode."""
        self.check_files(lambda: self._holding(None, episode_id))

    def check_files(self, listed: Callable[[], list[TableFile]]) -> None:
        """Check the hash of some of its files, which are listed again if others have taken their place."""
        self.retrying(lambda: [file.group_bounds() for file in listed()])

    def retrying(self, read: Callable[[], T]) -> T:
        """Return what `read` does. It is called again if it fails because the log's files have been merged."""
        while True:
            listed = self._files
            try:
                return read()
            except DamagedError:
                if not self.has_replaced(listed):
                    raise

    def rows(
        self,
        table: str,
        episode_id: str | None = None,
        steps: range | None = None,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pa.Table]:
        """Yield a table's rows in the order written, in pieces of bounded size."""
        given = 0
        while True:
            passed = 0
            listed = self._files
            try:
                for file in self._holding(table, episode_id):
                    for rows in file.read(episode_id, steps, columns):
                        passed += len(rows)
                        if passed > given:
                            rows = rows if passed - len(rows) == given else rows.slice(len(rows) - passed + given)
                            given = passed
                            yield rows
                return
            except DamagedError:
                if not self.has_replaced(listed):
                    raise

    def events(self, kind: type[E], episode_id: str | None = None, steps: range | None = None) -> Iterator[E]:
        if (table := table_of(kind)) not in self._by_table:
            return iter(())

        def found() -> Iterator[E]:
            for file in self._holding(table, episode_id):
                for group, places in file.find(episode_id, steps):
                    for place in places:
                        yield from group.events(kind, place)

        return self._reading(found)

    def numbers(self, table: str, episode_id: str, column: str) -> list[NDArray[Any]]:
        """Return an episode's values in one column of numbers, in pieces. They are shared, and read-only."""
        return self.retrying(
            lambda: [
                group.numbers(column)[place.start : place.stop]
                for file in self._holding(table, episode_id)
                for group, places in file.find(episode_id, None, [column])
                for place in places
            ]
        )

    def consecutive_rows(
        self, table: str, episode_id: str, steps: range, columns: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        """Yield as `rows` does, from a table of steps. Raises `StepOrderError` where they do not count up."""
        step = steps.start
        while True:
            listed = self._files
            try:
                for file in self._holding(table, episode_id):
                    for group, places in file.find(episode_id, steps, columns):
                        for place in places:
                            if group.first_step(place) != step:
                                raise StepOrderError(
                                    _first_wrong(group.numbers("step")[place.start : place.stop], step)
                                )
                            step += len(place)
                        yield group.take(places, columns)
                return
            except DamagedError:
                if not self.has_replaced(listed):
                    raise
                steps = range(step, steps.stop)

    def has_replaced(self, listed: list[TableFile]) -> bool:
        """Return whether the files that `files()` once gave have been merged. If so, it now gives their successors."""
        return listed is not self._files or self._refresh()

    def _reading(self, read: Callable[[], Iterator[T]]) -> Iterator[T]:
        """Yield what `read` does, each item once, even if the files are merged on the way."""
        given = 0
        while True:
            listed = self._files
            try:
                for item in islice(read(), given, None):
                    given += 1
                    yield item
                return
            except DamagedError:
                if not self.has_replaced(listed):
                    raise

    def _refresh(self) -> bool:
        """Return whether a file failed because others have taken its place. If so, the log now lists those."""
        return False

    def _set_files(self, files: list[TableFile]) -> None:
        self._files = files
        self._by_table: dict[str | None, list[TableFile]] = {}
        for file in files:
            self._by_table.setdefault(file.entry.table, []).append(file)
        self._near: tuple[str, dict[str | None, list[TableFile]]] = "", {}

    def _holding(self, table: str | None, episode_id: str | None) -> list[TableFile]:
        if episode_id is None:
            return self.files(table)
        # Episodes are mostly read in order, so the files that hold any of a hundred are looked for once.
        hundred, (known, near) = episode_id[:-2], self._near
        if hundred != known:
            near = {}
            self._near = hundred, near
        if table not in near:
            near[table] = [file for file in self.files(table) if file.spans(hundred + "00", hundred + "99")]
        return [file for file in near[table] if file.holds(episode_id)]


class JoinedLog(Log):
    """Several logs, one after another."""

    def __init__(self, name: str, logs: Sequence[Log]) -> None:
        super().__init__(name, [file for log in logs for file in log.files()])
        self._logs = logs

    def rows(
        self,
        table: str,
        episode_id: str | None = None,
        steps: range | None = None,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pa.Table]:
        return (rows for log in self._logs for rows in log.rows(table, episode_id, steps, columns))

    def events(self, kind: type[E], episode_id: str | None = None, steps: range | None = None) -> Iterator[E]:
        return (event for log in self._logs for event in log.events(kind, episode_id, steps))


class ArchivedLog(Log):
    """One run of an archive, whose files are shared by all of its runs."""

    def other_run(self, run_id: str) -> Log:
        return ArchivedLog(run_id, self.files())

    def rows(
        self,
        table: str,
        episode_id: str | None = None,
        steps: range | None = None,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pa.Table]:
        if episode_id is not None:
            yield from super().rows(table, episode_id, steps, columns)
            return
        for file in self.files(table):
            keys = [name for name in ("run_id", "episode_id") if name in file.column_names()]
            # "." follows "-", so these bounds span the run's episode ids.
            if "run_id" in keys or file.covers((f"{self.name}-", f"{self.name}.")):
                for rows in file.read(None, steps, columns and list(dict.fromkeys([*columns, *keys]))):
                    if len(mine := rows.filter(_owned_by(rows, self.name))):
                        yield mine if columns is None else mine.select(list(columns))

    def events(self, kind: type[E], episode_id: str | None = None, steps: range | None = None) -> Iterator[E]:
        if episode_id is not None:
            return super().events(kind, episode_id, steps)
        pieces = self.rows(table_of(kind), None, steps)
        return (
            event
            for rows in pieces
            for at in range(0, len(rows), 256)
            for event in to_events(kind, rows.slice(at, 256))
        )


def _first_wrong(found: NDArray[Any], start: int) -> int:
    return next(step for step, stored in enumerate(found.tolist(), start) if step != stored)


def _owned_by(rows: pa.Table, run_id: str) -> pa.ChunkedArray:
    """Return whether each row is the run's: by its episode or, where it has none, by its `run_id`."""
    tests = []
    if "episode_id" in rows.column_names:
        tests.append(pc.starts_with(rows["episode_id"], f"{run_id}-"))
    if "run_id" in rows.column_names:
        tests.append(pc.equal(rows["run_id"], run_id))
    return pc.coalesce(*tests)
