"""Naming pictures and arrays to Hugging Face `datasets`, which otherwise takes them for bytes and lists of lists."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from observerbench.schemas.layout import Layout
from observerbench.schemas.tables.steps import decode_layout, layout_text

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
"""A picture file, as `datasets` stores one."""

_ARRAY_AXES = range(2, 6)
_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}


def array_field(name: str, kind: pa.DataType, shape: tuple[int, ...]) -> pa.Field:
    """Return a column of nested lists, marked as an `Array2D` or the like. Other readers still see lists."""
    if len(shape) not in _ARRAY_AXES:
        return pa.field(name, kind)
    marks = {
        "ARROW:extension:name": f"datasets.features.features.Array{len(shape)}DExtensionType",
        "ARROW:extension:metadata": json.dumps([shape, _dtype(_item(kind))]),
    }
    return pa.field(name, kind, metadata=marks)


def plain_columns(rows: pa.Table) -> pa.Table:
    """Return the columns without those marks, for arrays whose shape or type varies."""
    return rows.cast(pa.schema(map(_unmarked, rows.schema)))


def _unmarked(field: pa.Field) -> pa.Field:
    return pa.field(field.name, pa.struct(map(_unmarked, field.type)) if pa.types.is_struct(field.type) else field.type)


def file_features(schema: pa.Schema) -> str:
    """Return the features for a Parquet file's metadata. Only the columns that have pictures need any."""
    features = {field.name: _file_feature(field) for field in schema if _has_picture(field.type)}
    return json.dumps({"info": {"features": features}})


def card_features(schema: pa.Schema) -> list[dict[str, Any]] | None:
    """Return the features of a table of steps for a card, or None unless it has arrays of several axes."""
    layouts = decode_layout(layout_text(schema)).typed()
    if not any(map(_has_array, layouts.values())):
        return None
    return [{"name": field.name, **_card_feature(field.type, layouts.get(field.name))} for field in schema]


def _has_picture(kind: pa.DataType) -> bool:
    return kind == IMAGE or (pa.types.is_struct(kind) and any(_has_picture(field.type) for field in kind))


def _file_feature(field: pa.Field) -> dict[str, Any]:
    if field.type == IMAGE:
        return {"_type": "Image"}
    if field.metadata:
        shape, dtype = json.loads(field.metadata[b"ARROW:extension:metadata"])
        return {"_type": f"Array{len(shape)}D", "shape": shape, "dtype": dtype}
    if pa.types.is_struct(field.type):
        return {inner.name: _file_feature(inner) for inner in field.type}
    if pa.types.is_list(field.type):
        return {"_type": "List", "feature": _file_feature(field.type.value_field)}
    return {"_type": "Value", "dtype": _dtype(field.type)}


def _has_array(layout: Layout) -> bool:
    return _is_array(layout) or any(_has_array(item) for _, item in layout.items)


def _is_array(layout: Layout) -> bool:
    return len(layout.shape) in _ARRAY_AXES and not layout.is_picture


def _card_feature(kind: pa.DataType, layout: Layout | None) -> dict[str, Any]:
    if layout is not None and _is_array(layout):
        array = {"shape": list(layout.shape), "dtype": np.dtype(layout.dtype).name}
        return {"dtype": {f"array{len(layout.shape)}_d": array}}
    if pa.types.is_struct(kind):
        items = dict(layout.items if layout else ())
        return {"struct": [{"name": field.name, **_card_feature(field.type, items.get(field.name))} for field in kind]}
    if pa.types.is_list(kind):
        return {"list": _card_feature(kind.value_type, None)}
    return {"dtype": _dtype(kind)}


def _item(kind: pa.DataType) -> pa.DataType:
    return _item(kind.value_type) if pa.types.is_list(kind) else kind


def _dtype(kind: pa.DataType) -> str:
    return _FLOATS.get(str(kind), str(kind))
