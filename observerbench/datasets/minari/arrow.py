"""An episode in Minari's Arrow or Parquet files, a value at a time. Its own reader cuts long episodes."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces

from observerbench.config.text import read_text
from observerbench.datasets.foreign.episode import KeyPath
from observerbench.datasets.minari.jpeg import picture_or_value
from observerbench.datasets.minari.location import MAX_METADATA_BYTES, METADATA
from observerbench.recorder.spaces import Space

_BATCH_ROWS = 64


class ArrowEpisode:
    """A folder of files, in which all but observations and infos end with a row of padding."""

    def __init__(self, data: Path, number: int, form: str) -> None:
        folder = data / str(number)
        self.metadata: dict[str, Any] = dict(json.loads(read_text(folder / METADATA, MAX_METADATA_BYTES)))
        self._paths = [folder / f"part-{part}.{form}" for part in range(len(list(folder.glob(f"part-*.{form}"))))]
        self.steps = sum(len(column) for column in self._column("rewards")) - 1

    def values(self, name: str, space: Space | None) -> Iterator[Any]:
        values = (value for column in self._column(name) for value in _values(column, space))
        return values if name == "observations" else islice(values, self.steps)

    def infos(self) -> dict[KeyPath, Iterator[Any]]:
        """Return each column of the infos, from the reset on."""
        first = next(self._column("infos"), None)
        return {} if first is None else {keys: self._info(keys, field) for keys, field in _fields(first.type, ())}

    def whole_infos(self) -> list[KeyPath]:
        """Return the infos that have no item for each step. There are none, as a table's columns have one length."""
        return []

    def _info(self, keys: KeyPath, field: pa.Field) -> Iterator[Any]:
        shape = (field.metadata or {}).get(b"shape")
        for column in self._column("infos"):
            for key in keys:
                column = column.field(key)
            if shape is None:
                yield from column.to_pylist()
            else:
                yield from _arrays(column, tuple(int(size) for size in shape.split(b",") if size))

    def _column(self, name: str) -> Iterator[pa.Array]:
        for path in self._paths:
            for batch in _batches(path, name):
                if name in batch.schema.names:
                    batch[name].validate(full=True)  # damaged offsets would otherwise crash the process
                    yield batch[name]


def _batches(path: Path, name: str) -> Iterator[pa.RecordBatch]:
    """Read a file's batches. It is mapped and closed at once, so that many columns can be read side by side."""
    with pa.memory_map(str(path)) as file:
        data = pa.BufferReader(file.read_buffer())
    if path.suffix == ".parquet":
        yield from pq.ParquetFile(data).iter_batches(_BATCH_ROWS, columns=[name], use_threads=False)
    else:
        reader = pa.ipc.open_file(data)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _fields(struct: pa.DataType, above: KeyPath) -> Iterator[tuple[KeyPath, pa.Field]]:
    for field in struct:
        if pa.types.is_struct(field.type) and field.type.num_fields:
            yield from _fields(field.type, (*above, field.name))
        else:
            yield (*above, field.name), field


def _values(column: pa.Array, space: Space | None) -> Iterator[Any]:
    if isinstance(space, spaces.Dict):
        rows = zip(*(_values(column.field(key), item) for key, item in space.items()), strict=True)
        yield from (dict(zip(space.keys(), row, strict=True)) for row in rows)
    elif isinstance(space, spaces.Tuple):
        yield from zip(*(_values(column.field(str(i)), item) for i, item in enumerate(space.spaces)), strict=True)
    elif space is not None and pa.types.is_fixed_size_list(column.type):
        yield from _arrays(column, space.shape or ())
    elif isinstance(space, spaces.Discrete):
        yield from column.to_numpy()
    else:
        yield from (picture_or_value(value.as_py(), space) for value in column)


def _arrays(column: pa.Array, shape: tuple[int, ...]) -> Any:
    return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), *shape)
