"""Query results as an aligned table, CSV, JSON or Parquet, written as they stream."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.schemas.errors import InputError
from observerbench.schemas.text import shortened
from observerbench.storage.disk import replacing

Rows = Iterable[Sequence[Any]]

_CELL_WIDTH = 60
_ROWS_MEASURED = 1000
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def rows_of(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        try:
            columns = [column.to_pylist() for column in batch.columns]
        except (OverflowError, ValueError, pa.ArrowException) as error:
            raise InputError(f"The result has a value that cannot be shown ({error}). Cast it: ::varchar") from None
        yield from zip(*columns, strict=True)


def plain(value: Any) -> Any:
    """Return the value in JSON's types: bytes become hex, and a number that is not finite becomes null."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if value is None or isinstance(value, int | str):
        return value
    return value.hex() if isinstance(value, bytes) else getattr(value, "isoformat", value.__str__)()


def printable(text: str) -> str:
    """Escape control characters, so that text from a recording cannot steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A number is no formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text) else text


def write_table(out: TextIO, names: Sequence[str], rows: Rows) -> None:
    """Write rows in columns as wide as the first thousand need. Long nested values and bytes are cut."""
    rows = iter(rows)
    first = list(islice(rows, _ROWS_MEASURED))
    shown = [list(map(_cell, row)) for row in [names, *first]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    numeric = [any(type(row[i]) in (int, float, Decimal) for row in first) for i in range(len(names))]
    shown.insert(1, ["─" * width for width in widths])
    for texts in chain(shown, (map(_cell, row) for row in rows)):
        cells = zip(texts, widths, numeric, strict=True)
        out.write(
            "  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in cells).rstrip() + "\n"
        )


def write_csv(out: TextIO, names: Sequence[str], rows: Rows) -> None:
    # The writer quotes only the line breaks that end its own rows, so it ends them with both.
    writer = csv.writer(SimpleNamespace(write=lambda row: out.write(row[:-2] + "\n")), lineterminator="\r\n")
    for row in chain([names], rows):
        writer.writerow([spreadsheet_safe(value) if isinstance(value, str) else _text(value) for value in row])


def write_json(out: TextIO, names: Sequence[str], rows: Rows) -> None:
    keys = [name if name not in names[:index] else f"{name}_{index}" for index, name in enumerate(names)]
    out.write("[")
    for index, row in enumerate(rows):
        out.write((",\n " if index else "") + json.dumps(dict(zip(keys, map(plain, row), strict=True))))
    out.write("]\n")


WRITERS = {"table": write_table, "csv": write_csv, "json": write_json}


def save_result(path: Path, form: str | None, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write a file whole or not at all, in the given form or else the one that its suffix names."""
    suffix = path.suffix.lower().removeprefix(".")
    form = "parquet" if suffix == "parquet" else form or suffix
    if form != "parquet" and form not in WRITERS:
        raise InputError(f"Cannot tell the format of {path}. End its name in .csv, .json or .parquet.")
    with replacing(path) as temporary:
        if form == "parquet":
            with temporary.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
                stream = iter(batches)
                while group := list(islice(stream, 16)):
                    writer.write_table(pa.Table.from_batches(group))
        else:
            with temporary.open("w", encoding="utf-8", newline="") as out:
                WRITERS[form](out, schema.names, rows_of(batches))


def _text(value: Any) -> str:
    if value is None or isinstance(value, float) or type(value) is int:
        return "" if value is None else repr(value)
    simple = plain(value)
    return simple if isinstance(simple, str) else json.dumps(simple)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        return f"{value:.6g}" if abs(value) < 1e4 else f"{value:.10g}"
    text = _text(value)
    return shortened(text, _CELL_WIDTH)
