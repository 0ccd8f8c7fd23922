"""Reading the tables of every release as this one's. Stored bytes never change.

A nullable column or struct field that a file lacks is null, and columns that a later release added are carried along.
"""

from collections.abc import Mapping
from functools import cache

import pyarrow as pa
from msgspec.structs import fields

from observerbench.schemas.events import KINDS
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.episodes import EnvStep
from observerbench.schemas.tables.arrow import schema_of
from observerbench.schemas.tables.steps import LAYOUT_KEY, decode_layout, layout_text

_FORMAT_1_STEPS = {"action": "encoded_action", "next_observation": "encoded_next_observation"}


def renames(table: str, stored: pa.Schema) -> dict[str, str]:
    """Return the stored columns that have another name now."""
    return _FORMAT_1_STEPS if table == table_of(EnvStep) and "encoded_action" not in stored.names else {}


def upgraded_schema(table: str, stored: pa.Schema) -> pa.Schema:
    """Return this release's columns, and then any others. Of the metadata only the layout is kept."""
    known = schema_of(KINDS[table]) if table in KINDS else pa.schema([])
    names = renames(table, stored)
    found = {names.get(field.name, field.name): field.type for field in stored}
    columns = {field.name: _wider(field.type, found.get(field.name, field.type)) for field in known}
    layout = layout_text(stored)
    return pa.schema(
        columns | {name: found[name] for name in found if name not in columns}, layout and {LAYOUT_KEY: layout}
    )


def upgraded(rows: pa.Table, names: Mapping[str, str], schema: pa.Schema) -> pa.Table:
    """Return the rows with these `names` changed, in the columns of `schema`."""
    found = {names.get(name, name): column for name, column in zip(rows.column_names, rows.columns, strict=True)}
    columns = [found[name] if name in found else pa.nulls(len(rows), schema.field(name).type) for name in schema.names]
    return pa.Table.from_arrays(columns, schema=schema)


def missing_column(table: str, stored: pa.Schema) -> str | None:
    """Return a column that the table needs, and that is not among those stored or has another type there."""
    if (kind := KINDS.get(table)) is None:
        return None
    names = renames(table, stored)
    found = {names.get(field.name, field.name): field.type for field in stored}
    for field, expected in zip(_fields(kind), schema_of(kind).types, strict=True):
        if not (_fits(found[field.name], expected) if field.name in found else field.default is None):
            return field.name
    return next((name for name in decode_layout(layout_text(stored)).typed() if name not in found), None)


_fields = cache(fields)


def _fits(found: pa.DataType, expected: pa.DataType) -> bool:
    if found != expected and pa.types.is_struct(found) and pa.types.is_struct(expected):
        return all(
            one.name == other.name and _fits(one.type, other.type) for one, other in zip(found, expected, strict=False)
        )
    return bool(found == expected)


def _wider(known: pa.DataType, found: pa.DataType) -> pa.DataType:
    """Return whichever of two types that fit has the fields of both."""
    if known == found or not pa.types.is_struct(known):
        return known
    shared = [(one.name, _wider(one.type, other.type)) for one, other in zip(known, found, strict=False)]
    return pa.struct([*shared, *list(known)[len(shared) :], *list(found)[len(shared) :]])
