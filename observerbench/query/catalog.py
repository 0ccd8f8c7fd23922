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
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import duckdb

_CATALOGUES = {"information_schema", "pragma", "show"}
_BEFORE_TABLE = r"^|[,.;]|\b(?:copy|describe|from|join|pivot\w*|summarize|table|unpivot|using)\b"
_SKIPPED = r"""[\s("']|--.*|/\*[\s\S]*?\*/"""
_TABLE_WORD = re.compile(rf"(?:{_BEFORE_TABLE})(?:{_SKIPPED})*(?=(\w+))", re.IGNORECASE)
_CATALOGUE_PREFIXES = ("duckdb_", "sqlite_", "pg_", "pragma_", "_")


@cache
def view_texts() -> dict[str, list[str]]:
    """Return the SQL of each view's branches. Inner views come first."""
    views: dict[str, list[str]] = {}
    for path in sorted((files("observerbench.query") / "views").iterdir(), key=lambda path: path.name):
        views.setdefault(path.name.partition(".")[0], []).append(path.read_text())
    return views


def public_views() -> list[str]:
    return [name for name in view_texts() if not name.startswith("_")]


def relations_in(text: str) -> set[str]:
    """Return the tables and inner views that one of our own views reads."""
    return set(re.findall(r"\b_\w+", text))


def views_needed(connection: "duckdb.DuckDBPyConnection", query: str) -> list[str]:
    """Return the views that a query reads, or all of them if it lists tables.

    DuckDB gives a syntax tree only for a plain SELECT. In any other statement, such as PIVOT or COPY, each word that
    stands where a table can is taken for one, which may open a view too many. `get_table_names` cannot serve, as it
    fails on USING.
    """
    ((text,),) = connection.execute("select json_serialize_sql(?::varchar)", [query]).fetchall()
    tree = json.loads(text)
    if tree.get("error_type") == "parser":  # running the query reports it
        return []
    names = {name.lower() for name in (_TABLE_WORD.findall(query) if tree["error"] else _tables_named(tree))}
    if any(name in _CATALOGUES or name.startswith(_CATALOGUE_PREFIXES) for name in names):
        return public_views()
    return [name for name in public_views() if name in names]


def _tables_named(node: Any) -> Iterator[str]:
    """Yield the tables, schemas and table functions that a syntax tree reads."""
    if isinstance(node, dict):
        if node.get("type") == "BASE_TABLE":
            yield from filter(None, (node["table_name"], node.get("schema_name")))
        elif node.get("type") == "SHOW_REF" and not node.get("query"):
            yield "information_schema"
        elif node.get("type") == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "")
            yield "information_schema" if name in ("query", "query_table") else name
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _tables_named(child)
