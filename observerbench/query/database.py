"""The one place that talks to DuckDB. It is given only files whose hashes have been checked."""

import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.query.sources import Sources, gather, view_texts
from observerbench.schemas.errors import InputError, StorageError, UnreadableError
from observerbench.storage.sources.source import Source
from observerbench.storage.table_file import TableFile

if TYPE_CHECKING:
    import duckdb

_BATCH_ROWS = 2048


class Database:
    """`unreadable` says what is wrong with each run that the views leave out."""

    def __init__(self, connection: "duckdb.DuckDBPyConnection", unreadable: list[UnreadableError]) -> None:
        self.unreadable = unreadable
        self._connection = connection

    def table(self, query: str, parameters: Sequence[object] = ()) -> pa.Table:
        with _translated():
            return self._result(query, parameters).to_arrow_table()

    def batches(self, query: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        """The result as a stream, however large."""
        with _translated():
            reader = self._result(query, ()).to_arrow_reader(_BATCH_ROWS)

        def stream() -> Iterator[pa.RecordBatch]:
            with _translated(OSError, pa.ArrowException):
                yield from reader

        return reader.schema, stream()

    def _result(self, query: str, parameters: Sequence[object]) -> Any:
        if not self._connection.extract_statements(query):
            raise InputError("The query is empty. List the views with: obench sql")
        result = self._connection.sql(query, params=parameters or None)
        return self._connection.sql("select true as done") if result is None else result


@contextmanager
def open_database(stores: Sequence[Source], query: str = "", runs: Sequence[str] | None = None) -> Iterator[Database]:
    """The views that `query` mentions, or all if it mentions none, over these `runs` or over all."""
    import duckdb

    texts = view_texts()
    words = set(re.findall(r"\w+", query.lower()))
    views = {name: text for name, text in texts.items() if name in words}
    if not views or words & {"information_schema", "duckdb_columns", "duckdb_views"}:
        views = texts
    with ExitStack() as stack:
        for store in stores:
            stack.enter_context(store.pinned())
        sources = gather(stores, set(re.findall(r"\b_(\w+)", " ".join(views.values()))), runs)
        settings = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": stack.enter_context(tempfile.TemporaryDirectory(prefix="obench-")),
        }
        connection = stack.enter_context(duckdb.connect(config=settings))  # type: ignore[arg-type]
        connection.execute("set enable_progress_bar = false; set TimeZone = 'UTC'")
        try:
            _create_sources(connection, sources)
        except (duckdb.Error, UnicodeError, TypeError) as error:
            raise StorageError(f"DuckDB cannot open the store's files, so try a plainer path. {error}") from None
        for name, text in views.items():
            connection.execute(f"create view {name} as {_without_empty_branch(text, sources)}")
        yield Database(connection, sources.unreadable)


def _without_empty_branch(text: str, sources: Sources) -> str:
    """Through a union DuckDB reads the whole observation for any one field of it, which takes three times as long."""
    match = re.fullmatch(r"(.*)\nunion all by name\n[^()]*\nfrom _(\w+)\n", text, re.DOTALL)
    return match[1] if match and not sources.tables[match[2]][1] else text


def _create_sources(connection: "duckdb.DuckDBPyConnection", sources: Sources) -> None:
    for name, (schema, files) in sources.tables.items():
        # DuckDB takes every path for a glob, and a folder named a=b for a column.
        paths = [glob.escape(str(file.path)) for file in files if file.memory is None]
        parts = [connection.read_parquet(paths, hive_partitioning=False)] if paths else []
        if (held := _in_memory(files)) or not parts:
            parts.append(connection.from_arrow(pa.concat_tables(held) if held else schema.empty_table()))
        relation = parts[0] if len(parts) == 1 else parts[0].union(parts[1])
        (relation.distinct() if sources.overlapping else relation).create_view(f"_{name}")
        if sources.overlapping and "position" in schema.names:
            repeated = f"select episode_id from _{name} group by episode_id, position having count(*) > 1"
            if found := connection.sql(repeated).limit(1).fetchall():
                raise InputError(f"The stores hold different copies of episode {found[0][0]}. Query each alone.")
    connection.from_arrow(pa.table({"run_id": pa.array(sources.recording, pa.string())})).create_view("_recording")


def _in_memory(files: list[TableFile]) -> list[pa.Table]:
    return [pq.ParquetFile(pa.BufferReader(file.memory)).read() for file in files if file.memory is not None]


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
