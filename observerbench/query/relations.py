"""A table's files as one DuckDB relation with today's columns, whatever format and layout each has."""

import glob
from collections import defaultdict
from functools import reduce
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.query.sources import Sources
from observerbench.query.typed_values import define_info_json, define_stored_vector, value_columns
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.schemas.events import KINDS
from observerbench.schemas.reward_source import reward_source
from observerbench.schemas.tables.arrow import schema_of
from observerbench.schemas.tables.steps import decode_layout, layout_text
from observerbench.schemas.tables.tallies import Tally
from observerbench.schemas.tables.upgrades import renames
from observerbench.storage.table_file import TableFile

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_TALLIES = pa.schema(zip(Tally._fields, [pa.string(), pa.int64(), pa.int64(), pa.float64(), pa.float64()], strict=True))
_FILLED = """
    select s.* replace (
        coalesce(s.reward, r.reward) as reward,
        coalesce(s.executed_actions, r.executed_actions) as executed_actions,
        coalesce(s.sticky_frames, r.sticky_frames) as sticky_frames
    )
    from _unfilled_steps s
    left join (select distinct on (episode_id, step) * from _replayed_steps) r using (episode_id, step)
"""


def create_relations(connection: "DuckDBPyConnection", sources: Sources) -> None:
    from duckdb.func import FunctionNullHandling

    define_info_json(connection)
    if "env_steps" in sources.tables:
        define_stored_vector(connection)
    connection.create_function(
        "reward_source_of",
        _reward_source_of,
        ["blob", "varchar"],
        "varchar",
        null_handling=FunctionNullHandling.SPECIAL,
    )
    filled = bool(sources.tables.get("replayed_steps"))
    renamed = {"atari_steps": "_unfilled_steps"} if filled else {}
    for table, files in sources.tables.items():
        name = renamed.get(table, f"_{table}")
        relation = _relation(connection, table, files)
        (relation.distinct() if sources.overlapping else relation).create_view(name)
        if sources.overlapping and "position" in relation.columns:
            repeated = f"select episode_id from {name} group by episode_id, position having count(*) > 1"
            if found := connection.sql(repeated).limit(1).fetchall():
                raise InputError(f"The stores hold different copies of episode {found[0][0]}. Query each alone.")
    if filled:
        connection.execute(f"create view _atari_steps as {_FILLED}")
    tallies = [tally._asdict() for parts in sources.tallies.values() for tally in parts]
    connection.from_arrow(pa.Table.from_pylist(tallies, _TALLIES)).create_view("_tallies")
    connection.from_arrow(pa.table({"run_id": pa.array(sources.recording, pa.string())})).create_view("_recording")


def _reward_source_of(description: bytes | None, task: str) -> str | None:
    """Return the source of an environment's rewards, or None if it has no description that can be read."""
    if description is None:
        return None
    try:
        return reward_source(Environment.decode(description), task)
    except DamagedError:
        return None


def _relation(connection: "DuckDBPyConnection", table: str, files: list[TableFile]) -> "DuckDBPyRelation":
    known = schema_of(KINDS[table])
    empty = connection.from_arrow(known.empty_table())
    types = dict(zip(empty.columns, map(str, empty.types), strict=True))
    groups: defaultdict[object, list[TableFile]] = defaultdict(list)
    for file in files:
        groups[file.entry.columns, file.memory is None].append(file)
    parts = [_project(_scan(connection, group), table, types, group[0].stored_schema) for group in groups.values()]
    return reduce(lambda one, other: one.union(other), parts or [_project(empty, table, types, known)])


def _scan(connection: "DuckDBPyConnection", files: list[TableFile]) -> "DuckDBPyRelation":
    if files[0].memory is None:
        # DuckDB takes every path for a glob, and a folder named a=b for a column.
        return connection.read_parquet([glob.escape(str(file.path)) for file in files], hive_partitioning=False)
    return connection.from_arrow(
        pa.concat_tables(pq.ParquetFile(pa.BufferReader(file.memory)).read() for file in files)
    )


def _project(rows: "DuckDBPyRelation", table: str, types: dict[str, str], stored: pa.Schema) -> "DuckDBPyRelation":
    names = renames(table, stored)
    found = {names.get(name, name): f'"{name}"' for name in stored.names}
    columns = {name: found.get(name, f"null::{kind}") for name, kind in types.items()}
    if table == "env_steps":
        columns |= value_columns(decode_layout(layout_text(stored)), stored.names)
    return rows.select(", ".join(f'{text} as "{name}"' for name, text in columns.items()))
