"""Events to Arrow and back. An event's annotations are the one definition of its table."""

import struct
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import TypeVar

import msgspec
import pyarrow as pa
from msgspec import inspect

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.observation import ObjectObservation
from observerbench.schemas.observation_column import OBSERVATION_TYPE, fields_of, list_of, observation_column

E = TypeVar("E", bound=Event)

_SCALARS = {
    inspect.BoolType: pa.bool_(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.StrType: pa.string(),
    inspect.LiteralType: pa.string(),
    inspect.BytesType: pa.binary(),
    inspect.DateTimeType: pa.timestamp("us", "UTC"),
}


@cache
def schema_of(kind: type[Event]) -> pa.Schema:
    return pa.schema(_arrow_type(inspect.type_info(kind)))


def to_table(kind: type[E], events: Sequence[E]) -> pa.Table:
    schema = schema_of(kind)
    try:
        columns = list(map(to_column, fields_of(kind, events), schema.types))
    except (OverflowError, ValueError) as error:
        raise DamagedError(f"An event of {table_of(kind)} is damaged: {error}.") from None
    return pa.Table.from_arrays(columns, schema=schema)


def to_events(kind: type[E], table: pa.Table) -> list[E]:
    observations = [field.name for field in schema_of(kind) if field.type == OBSERVATION_TYPE]
    try:
        rows = table.select(schema_of(kind).names).to_pylist()
        for row in rows:
            for name in observations:
                row[name] = row[name] and ObjectObservation.from_dict(row[name])
        return msgspec.convert([[table_of(kind), *row.values()] for row in rows], list[kind])  # type: ignore[valid-type]
    except (ValueError, TypeError, struct.error) as error:
        raise DamagedError(f"A row of {table_of(kind)} is damaged: {error}.") from None


def to_column(values: Sequence[object], kind: pa.DataType) -> pa.Array:
    """Convert the values of one field of some events."""
    if kind == OBSERVATION_TYPE:
        return observation_column(values)  # type: ignore[arg-type]
    if values and values[0] is None and values.count(None) == len(values):
        return pa.nulls(len(values), kind)
    if pa.types.is_struct(kind):
        values = msgspec.to_builtins(values, builtin_types=(bytes, datetime))
    return pa.array(values, kind)


def _arrow_type(info: inspect.Type) -> pa.DataType:
    match info:
        case inspect.Metadata(extra={"arrow": name}):
            return pa.type_for_alias(name)
        case inspect.Metadata(type=inner):
            return _arrow_type(inner)
        case inspect.UnionType(types=types):
            (kind,) = (member for member in types if not isinstance(member, inspect.NoneType))
            return _arrow_type(kind)
        case inspect.StructType(cls=cls) if cls is ObjectObservation:
            return OBSERVATION_TYPE
        case inspect.StructType(fields=fields):
            return pa.struct([(field.name, _arrow_type(field.type)) for field in fields])
        case inspect.CollectionType(item_type=item):
            return list_of(_arrow_type(item))
    return _SCALARS[type(info)]
