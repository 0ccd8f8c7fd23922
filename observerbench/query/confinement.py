"""Confining SQL that comes from outside, so that it may select from the views and do nothing else."""

import glob
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from observerbench.schemas.errors import InputError
from observerbench.storage.table_file import TableFile

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Other table functions read files, change settings or run more SQL.
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
_SETTINGS = """
    set memory_limit = '2GB'; set max_temp_directory_size = '2GB'; set autoload_known_extensions = false;
    set enable_external_access = false; set lock_configuration = true
"""


def confine(connection: "DuckDBPyConnection", files: Iterable[TableFile]) -> None:
    """Deny the connection every file but those behind its views, and lock its settings."""
    paths = {str(file.path) for file in files if file.memory is None}
    connection.execute("set allowed_paths = ?::varchar[]", [sorted({*paths, *map(glob.escape, paths)})])
    connection.execute(_SETTINGS)


def check_only_selects(connection: "DuckDBPyConnection", query: str) -> None:
    """Refuse anything but one SELECT, since the files that a query can read could be written too.

    Only the parser sees the query here, because binding it would open files.
    """
    ((text,),) = connection.execute("select json_serialize_sql(?::varchar)", [query]).fetchall()
    if (tree := json.loads(text)).get("error_type") == "parser":
        raise InputError(f"The filter is not valid SQL: {tree['error_message']}.")
    if tree["error"] or len(tree["statements"]) != 1:
        raise InputError("A filter here is one condition, with no statement but SELECT in it.")
    for name in _table_functions(tree):
        if name not in _TABLE_FUNCTIONS:
            raise InputError(f"A filter here reads only the store's views, and cannot call {name}. Use: obench sql")


def _table_functions(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and node.get("type") == "TABLE_FUNCTION":
        yield node["function"].get("function_name", "").lower()
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _table_functions(child)
