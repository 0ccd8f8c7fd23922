"""The one place that talks to DuckDB. It is given only files whose hashes have been checked."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from observerbench.query.catalog import public_views, relations_in, view_texts, views_needed
from observerbench.query.confinement import check_only_selects, confine
from observerbench.query.relations import create_relations
from observerbench.query.sources import Sources, gather
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events import KINDS
from observerbench.storage.sources.source import Source

if TYPE_CHECKING:
    import duckdb

_BATCH_ROWS = 2048


class Database:
    """Runs queries over the views. `unreadable` and `left_out` say what is wrong with the runs that they lack."""

    def __init__(self, connection: "duckdb.DuckDBPyConnection", sources: Sources) -> None:
        self.unreadable, self.left_out = sources.unreadable, sources.left_out
        self._connection = connection

    def table(self, query: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> pa.Table:
        with _translated():
            return self._result(query, parameters).to_arrow_table()

    def batches(self, query: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        """Return the result's schema, and its rows as a stream, however many they are."""
        with _translated():
            reader = self._result(query, ()).to_arrow_reader(_BATCH_ROWS)

        def stream() -> Iterator[pa.RecordBatch]:
            with _translated(OSError, pa.ArrowException):
                yield from reader

        return reader.schema, stream()

    def _result(self, query: str, parameters: Sequence[object] | Mapping[str, object]) -> Any:
        if not self._connection.extract_statements(query):
            raise InputError("The query is empty. List the views with: obench sql")
        result = self._connection.sql(query, params=parameters or None)
        return self._connection.sql("select true as done") if result is None else result


@contextmanager
def open_database(
    stores: Sequence[Source], query: str = "", runs: Sequence[str] | None = None, *, confined: bool = False
) -> Iterator[Database]:
    """Open a database with the views that `query` needs, or with no query all, over these `runs` or over all.

    A `confined` query must be one SELECT, and can read nothing else.
    """
    import duckdb

    with ExitStack() as stack:
        settings = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": stack.enter_context(tempfile.TemporaryDirectory(prefix="obench-")),
        }
        database = stack.enter_context(duckdb.connect(config=settings))  # type: ignore[arg-type]
        # A cursor never has a progress bar. The first connection has one in an interactive session, and in Jupyter
        # it cannot even be turned off without ipywidgets.
        connection = stack.enter_context(database.cursor())
        connection.execute("set TimeZone = 'UTC'")
        if confined:
            check_only_selects(connection, query)
        views = _with_inner(views_needed(connection, query) if query else public_views())
        needed = {name[1:] for branches in views.values() for text in branches for name in relations_in(text)}
        tables = (needed | ({"replayed_steps"} if "atari_steps" in needed else set())) & KINDS.keys()
        for store in stores:
            stack.enter_context(store.pinned())
        sources = gather(stores, tables, runs, tallies="tallies" in needed)
        try:
            create_relations(connection, sources)
        except (duckdb.Error, UnicodeError, TypeError) as error:
            raise StorageError(f"DuckDB cannot open the store's files, so try a plainer path. {error}") from None
        for name, (first, *others) in views.items():
            filled = [text for text in others if any(sources.tables.get(table[1:]) for table in relations_in(text))]
            union = "\nunion all by name\n".join([first, *filled])
            connection.execute(f"create view {name} as {union}")
        if confined:
            confine(connection, (file for files in sources.tables.values() for file in files))
        yield Database(connection, sources)


def _with_inner(names: Sequence[str]) -> dict[str, list[str]]:
    inner = {name for view in names for text in view_texts()[view] for name in relations_in(text)}
    return {name: branches for name, branches in view_texts().items() if name in inner or name in names}


@contextmanager
def _translated(*others: type[Exception]) -> Iterator[None]:
    import duckdb

    failures: tuple[type[Exception], ...] = (duckdb.Error, *others)
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except failures as error:
        raise InputError(f"The SQL failed. {error}\nList the views and their columns with: obench sql") from None
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
