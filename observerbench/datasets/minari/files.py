"""The values in Minari's three file formats, one at a time. Its own readers load a whole episode at once."""

import json
import math
from collections.abc import Iterator
from itertools import count, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces

from observerbench.config.text import read_text
from observerbench.datasets.minari.equality import Jpeg
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.location import METADATA
from observerbench.recorder.wrapper.spaces import Space
from observerbench.schemas.format import MAX_RECORD_BYTES, MIB

_READ_BYTES = 4 * MIB
_BATCH_ROWS = 64


class Hdf5Episode:
    def __init__(self, file: Any, number: int) -> None:
        self._group = _member(file, f"episode_{number}")
        attributes = dict(self._group.attrs)
        self.steps = len(_member(self._group, "rewards"))
        self.seed = attributes.get("seed")
        self.options = {key[8:]: value for key, value in attributes.items() if key.startswith("options/")}

    def values(self, name: str, space: Space | None) -> Iterator[Any]:
        return _hdf5_values(_member(self._group, name), space) if name in self._group else iter(())


def _member(group: Any, name: str) -> Any:
    """HDF5 can point into any file on the machine, and an import must not copy those."""
    h5py = libraries().h5py
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{group.name.rstrip('/')}/{name} is missing, or is a link")
    node = group[name]
    if isinstance(node, h5py.Dataset) and (node.external or node.is_virtual):
        raise ValueError(f"{node.name} keeps its data in another file")
    return node


def _hdf5_values(node: Any, space: Space | None) -> Iterator[Any]:
    if isinstance(space, spaces.Tuple):
        items = (_hdf5_values(_member(node, f"_index_{i}"), item) for i, item in enumerate(space.spaces))
        yield from zip(*items, strict=True)
    elif isinstance(node, libraries().h5py.Group):
        named = space.spaces if isinstance(space, spaces.Dict) else dict.fromkeys(node)
        columns = [_hdf5_values(_member(node, key), item) for key, item in named.items()]
        rows = zip(*columns, strict=space is not None) if columns else repeat(())
        yield from (dict(zip(named, row, strict=True)) for row in rows)
    elif node.shape:
        size = math.prod(node.shape[1:]) * node.dtype.itemsize
        if max(size, math.prod(node.chunks or ()) * node.dtype.itemsize) > MAX_RECORD_BYTES:
            raise ValueError(f"{node.name} has a value or chunk over the limit of {MAX_RECORD_BYTES:,} bytes")
        rows_at_once = min(_READ_BYTES // max(size, 1) + 1, 1024)
        for start in range(0, len(node), rows_at_once):
            yield from (_leaf(value, space) for value in node[start : start + rows_at_once])


def _leaf(value: Any, space: Space | None) -> Any:
    if space is not None and np.shape(value) != space.shape and libraries().storage.is_image_space(space):
        return Jpeg(bytes(value), space.shape or ())
    return value.decode() if isinstance(value, bytes) else value


class ArrowEpisode:
    """A folder of Arrow or Parquet files, in which all but observations and infos end with a row of padding."""

    def __init__(self, data: Path, number: int, form: str) -> None:
        folder = data / str(number)
        metadata = json.loads(read_text(folder / METADATA, MIB))
        self._paths = [folder / f"part-{part}.{form}" for part in range(len(list(folder.glob(f"part-*.{form}"))))]
        self.steps = sum(len(column) for column in self._column("rewards")) - 1
        self.seed = metadata.get("seed")
        self.options = metadata.get("options") or {}

    def values(self, name: str, space: Space | None) -> Iterator[Any]:
        values = (value for column in self._column(name) for value in _arrow_values(column, space))
        wanted = count() if name in ("observations", "infos") else range(self.steps)
        return (value for _, value in zip(wanted, values, strict=False))

    def _column(self, name: str) -> Iterator[pa.Array]:
        for path in self._paths:
            with pa.memory_map(str(path)) as file:
                for batch in _batches(file, name, parquet=path.suffix == ".parquet"):
                    if name in batch.schema.names:
                        batch[name].validate(full=True)  # damaged offsets would otherwise crash the process
                        yield batch[name]


def _batches(file: pa.NativeFile, name: str, *, parquet: bool) -> Iterator[pa.RecordBatch]:
    if parquet:
        yield from pq.ParquetFile(file).iter_batches(_BATCH_ROWS, columns=[name], use_threads=False)
    else:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _arrow_values(column: pa.Array, space: Space | None) -> Iterator[Any]:
    if isinstance(space, spaces.Dict):
        columns = [_arrow_values(column.field(key), item) for key, item in space.items()]
        yield from (dict(zip(space.keys(), row, strict=True)) for row in zip(*columns, strict=True))
    elif isinstance(space, spaces.Tuple):
        yield from zip(*(_arrow_values(column.field(str(i)), item) for i, item in enumerate(space.spaces)), strict=True)
    elif space is not None and pa.types.is_fixed_size_list(column.type):
        yield from column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), *(space.shape or ()))
    else:
        yield from (_leaf(value.as_py(), space) for value in column)
