"""Columns that two views have under one name and with two meanings, and whose meaning a join takes.

Format 1's views had each of these names once at most, and a join that was written for them keeps its result.
"""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import duckdb


class SharedColumn(NamedTuple):
    name: str
    kept_in: str
    hidden_in: str


_SHARED = (
    SharedColumn("ended_at", kept_in="runs", hidden_in="episodes"),
    SharedColumn("finished", kept_in="verifications", hidden_in="episodes"),
    SharedColumn("labels", kept_in="episodes", hidden_in="runs"),
)


def clashes(connection: "duckdb.DuckDBPyConnection", query: str, views: Collection[str]) -> Iterator[SharedColumn]:
    """Those that the query would join on by NATURAL, or names ambiguously. Hide each before taking the next."""
    import duckdb

    left = [column for column in _SHARED if column.kept_in in views and column.hidden_in in views]
    text = query.encode().lower()
    if left and any(
        text.startswith(b"natural", start) and kind.name == "keyword" for start, kind in duckdb.tokenize(query)
    ):
        yield from left
        return
    # Binding takes as long as a small query, and only a bare name can be ambiguous.
    left = [column for column in left if re.search(rf"(?<!\.)(?<!\bas ){column.name}", query.lower())]
    while left and (column := _ambiguous(connection, query, left)):
        left.remove(column)
        yield column


def _ambiguous(connection: "duckdb.DuckDBPyConnection", query: str, columns: list[SharedColumn]) -> SharedColumn | None:
    """The binder names one at a time. Any other fault is for the query's own run to report."""
    import duckdb

    try:
        for statement in connection.extract_statements(query):
            connection.execute(f"explain {statement.query}")
    except duckdb.Error as error:
        said = str(error).lower()
        return next((each for each in columns if f'ambiguous reference to column name "{each.name}"' in said), None)
    return None
