"""The views, and which of them a query needs.

A view is a file in `views/`. In it, `_name` is the log's table `name`, or else the inner view `_name.sql`.
`_tallies` has the totals of open episodes, and `_recording` lists the runs with a live writer.

A view may have branches, `view.branch.sql`, of which it is the union. DuckDB 2.0 does not push the choice of a struct's
field through a union, so one field of `observation` costs as much as all of them. A later branch is therefore joined
only if its table has rows, and the first names every column.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import duckdb

_CATALOGUES = {"information_schema", "pg_catalog"}
_BEFORE_TABLE = {"from", "join", "pivot", "unpivot", "table", "using", ",", "."}


@cache
def view_texts() -> dict[str, list[str]]:
    """Each view's branches. Inner views come first."""
    views: dict[str, list[str]] = {}
    for path in sorted((files("observerbench.query") / "views").iterdir(), key=lambda path: path.name):
        views.setdefault(path.name.partition(".")[0], []).append(path.read_text())
    return views


def public_views() -> list[str]:
    return [name for name in view_texts() if not name.startswith("_")]


def relations_in(text: str) -> set[str]:
    """The tables and inner views that one of our own views reads."""
    return set(re.findall(r"\b_\w+", text))


def views_needed(connection: "duckdb.DuckDBPyConnection", query: str) -> list[str]:
    """Those that DuckDB's parser or binder finds in the query. All, if it cannot tell or the query lists tables."""
    import duckdb

    try:
        found = [_tables_in(connection, statement.query) for statement in connection.extract_statements(query)]
    except duckdb.ParserException:  # running it says why
        return []
    except duckdb.Error:
        return public_views()
    names = {name.lower() for tables in found for name in tables}
    everything = any(
        name in _CATALOGUES or name.startswith(("duckdb_", "sqlite_", "pg_", "pragma_", "_")) for name in names
    )
    return [name for name in public_views() if everything or name in names]


def _tables_in(connection: "duckdb.DuckDBPyConnection", statement: str) -> set[str]:
    import duckdb

    ((text,),) = connection.execute("select json_serialize_sql(?::varchar)", [statement]).fetchall()
    if not (tree := json.loads(text))["error"]:
        return set(_named(tree))
    # Only a plain SELECT has a tree, and the binder refuses a PIVOT, which is two statements. Its tokens are left.
    with suppress(duckdb.Error):
        return connection.get_table_names(statement) or set(_CATALOGUES)
    data = statement.encode()
    bounds = pairwise([*(start for start, _ in duckdb.tokenize(statement)), len(data)])
    tokens = [data[start:end].decode().split()[0].strip("\"'").lower() for start, end in bounds]
    pairs = pairwise(token for token in tokens if token != "(")
    return {token for before, token in pairs if before in _BEFORE_TABLE or token in _CATALOGUES}


def _named(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node.get("type") == "BASE_TABLE":
            yield from filter(None, (node["table_name"], node.get("schema_name")))
        elif node.get("type") == "SHOW_REF" and not node.get("query"):
            yield "information_schema"
        elif node.get("type") == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "")
            yield "information_schema" if name in ("query", "query_table") else name
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _named(child)
