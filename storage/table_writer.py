"""Writing one table of events as one Parquet file, in bounded memory."""

import hashlib
import io
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from observerbench.schemas.tables.encodings import COUNTERS, fixed_row_bytes, noisy_columns
from observerbench.schemas.tables.steps import TYPED_COLUMNS
from observerbench.storage import disk
from observerbench.storage.manifest import SPANS_KEY, Entry, episode_order

_GROUP_BYTES = 4 * 2**20
_POOL = pa.system_memory_pool()  # Arrow's default one holds on to 40 MB more
_BUFFER_BYTES = 2**18
_LOOSE_PIECES, _LOOSE_ROWS = 32, 256
_FEW_SLICES = 2  # a slice keeps all of its source alive, so more than these are copied


class TableWriter:
    """Writes to `folder / path`, or with no folder to memory. A row group has at most `group_episodes` episodes.

    Row groups are cut by content alone, so the same rows give the same bytes however they arrive.
    """

    def __init__(
        self,
        table: str,
        schema: pa.Schema,
        folder: Path | None,
        path: str | None = None,
        *,
        group_episodes: int = sys.maxsize,
    ) -> None:
        self.schema = schema
        self._group_episodes = group_episodes
        self._table = table
        self._path = path or f"{table}.parquet"
        self._sink = _Sink(folder and folder / self._path)
        # Arrow makes many small writes, and each would have to wait for the GIL.
        self._buffer = pa.BufferedOutputStream(pa.PythonFile(self._sink, "w"), _BUFFER_BYTES, _POOL)
        self._writer = _parquet_writer(self._buffer, table, schema)
        self._columns = columns_digest(schema)
        self._row_bytes = fixed_row_bytes(table, schema)
        self._loose: list[pa.Table] = []
        self._loose_bytes = 0
        self._waiting: list[pa.Table] = []
        self._weight = 0
        self._stretches = 0
        self._last_id: str | None = None
        self._rows = 0
        self._episodes: list[str] = []
        self._is_in_order = True
        self._waiting_ids: list[str] = []
        self._spans: list[tuple[str, str] | None] = []

    @property
    def memory(self) -> bytes:
        return self._sink.memory.getvalue()

    def write(self, rows: pa.Table, *, in_order: bool = False) -> None:
        """Add rows. If they are `in_order`, of the episodes of one run, most of their ids need not be looked at.

        Small pieces are joined first, as each piece costs as much as thousands of rows.
        """
        self._is_in_order &= in_order
        self._loose.append(rows)
        self._loose_bytes += rows.nbytes
        if (
            len(rows) >= _LOOSE_ROWS
            or len(self._loose) >= _LOOSE_PIECES
            or self._loose_bytes >= _GROUP_BYTES // 2
            or rows.get_total_buffer_size() > 2 * _GROUP_BYTES
        ):
            self._take_loose()

    def _take_loose(self) -> None:
        if not self._loose:
            return
        rows, self._loose, self._loose_bytes = pa.concat_tables(self._loose), [], 0
        self._rows += len(rows)
        weights = self._weight + np.cumsum(_weights(rows, self._row_bytes))
        stretches = self._stretches + np.cumsum(self._begin_stretches(rows))
        while len(rows) and (weights[-1] >= _GROUP_BYTES or stretches[-1] > self._group_episodes):
            by_episodes = stretches.searchsorted(self._group_episodes, "right")
            count = int(min(weights.searchsorted(_GROUP_BYTES) + 1, by_episodes))
            self._hold(rows.slice(0, count))
            weight, held = (weights[count - 1], stretches[count - 1]) if count else (self._weight, self._stretches)
            self._flush()
            rows, weights, stretches = rows.slice(count), weights[count:] - weight, stretches[count:] - held
        if len(rows):
            holds_much_more = rows.get_total_buffer_size() > 2 * _GROUP_BYTES or len(self._waiting) >= _FEW_SLICES
            self._hold(rows, as_copy=holds_much_more)
            self._weight, self._stretches = int(weights[-1]), int(stretches[-1])

    def _hold(self, rows: pa.Table, *, as_copy: bool = False) -> None:
        """Keep rows for the next row group."""
        if "episode_id" in rows.column_names:
            self._waiting_ids += _outermost_ids(rows["episode_id"], self._is_in_order)
        self._waiting.append(rows.take(np.arange(len(rows))) if as_copy else rows)

    def _begin_stretches(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Return whether each row is of another episode than the row before it, if groups have a limit on those."""
        begins = np.zeros(len(rows), bool)
        if self._group_episodes < sys.maxsize and len(rows) and "episode_id" in rows.column_names:
            runs = pc.run_end_encode(rows["episode_id"].combine_chunks())
            begins[runs.run_ends.to_numpy()[:-1]] = True
            begins[0] = runs.values[0].as_py() != self._last_id
            self._last_id = runs.values[-1].as_py()
        return begins

    def finish(self) -> Entry:
        """Complete and sync the file."""
        self._take_loose()
        self._flush()
        entry_bounds = {}
        if ids := self._episodes:
            self._writer.add_key_value_metadata({SPANS_KEY: msgspec.json.encode(self._spans)})
            entry_bounds = {"episodes": (min(ids), max(ids)), "span": _span(ids)}
        self._writer.close()
        self._buffer.close()
        self._sink.finish()
        entry = Entry(self._path, self._sink.size, self._sink.hash.hexdigest(), self._table, self._rows)
        return replace(entry, columns=self._columns, **entry_bounds)

    def abandon(self) -> None:
        """Let go of the file. It is harmless after `finish`."""
        self._sink.release()
        self._writer.close()
        self._buffer.close()

    def _flush(self) -> None:
        if self._waiting:
            group = pa.concat_tables(self._waiting).combine_chunks(_POOL)
            self._waiting, self._weight, self._stretches = [], 0, 0
            ids, self._waiting_ids = self._waiting_ids, []
            self._episodes += ids
            self._spans.append(_span(ids) if ids else None)
            self._writer.write_table(group, row_group_size=len(group))
            self._sink.check()


def writer_for(schema: pa.Schema, writers: Iterable[TableWriter]) -> TableWriter | None:
    return next((writer for writer in writers if writer.schema.equals(schema, check_metadata=True)), None)


def columns_digest(schema: pa.Schema) -> str:
    return xxh3_64_hexdigest(schema.serialize())


class _Sink(io.RawIOBase):
    """Hashes the bytes on their way out, so that a hash never comes from reading a file back.

    A failed write is kept for `check` to raise: Arrow cannot close a writer whose sink has raised.
    """

    def __init__(self, path: Path | None) -> None:
        self.hash = hashlib.sha256()
        self.size = 0
        self.memory = io.BytesIO()
        self._descriptor = None if path is None else disk.create(path)
        self._failure: OSError | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.hash.update(data)
        self.size += len(data)
        if self._descriptor is None:
            self.memory.write(data)
        elif self._failure is None:
            try:
                disk.write_all(self._descriptor, data)
            except OSError as error:
                self._failure = error
        return len(data)

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    def finish(self) -> None:
        if self._descriptor is not None:
            self.check()
            os.fsync(self._descriptor)
            self.release()

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def _outermost_ids(column: pa.ChunkedArray, in_order: bool) -> list[str]:
    """Return a few of the ids, among which are the lowest and highest of each length, and so those of any order."""
    if in_order:
        ends = [(chunk[0].as_py(), chunk[-1].as_py()) for chunk in column.chunks if len(chunk)]
        if all(len(first) == len(last) for first, last in ends):
            return list(chain.from_iterable(ends))
    ids = pc.run_end_encode(column.combine_chunks()).values.drop_null()
    distinct = (lengths := pc.binary_length(ids)).unique()
    extremes = (pc.min_max(ids if len(distinct) == 1 else ids.filter(pc.equal(lengths, one))) for one in distinct)
    return [episode_id for pair in extremes for episode_id in pair.as_py().values()]


def _span(ids: list[str]) -> tuple[str, str]:
    return min(ids, key=episode_order), max(ids, key=episode_order)


def _weights(rows: pa.Table, fixed_bytes: int) -> NDArray[np.int64]:
    """Return about how many bytes each row takes in memory."""
    weights = np.full(len(rows), fixed_bytes, np.int64)
    for sizes in _varying_sizes(rows):
        weights += sizes.fill_null(0).to_numpy()
    return weights


def _varying_sizes(rows: pa.Table) -> Iterator[pa.ChunkedArray]:
    """Yield the bytes of each value, for every column whose values have no fixed size."""
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.null_count == len(column) or name in (*TYPED_COLUMNS, "episode_id"):
            continue
        if pa.types.is_binary(column.type) or pa.types.is_string(column.type):
            yield pc.binary_length(column)
        elif pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
            yield pc.multiply(pc.list_value_length(column), column.type.value_type.byte_width)
        elif pa.types.is_struct(column.type):
            yield from _varying_sizes(pa.table({name: column}).flatten())


def leaf_columns(name: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """Yield the path that Parquet gives each leaf of a column, with its type."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from leaf_columns(f"{name}.{field.name}", field.type)
    elif pa.types.is_list(kind):
        yield from leaf_columns(f"{name}.list.element", kind.value_type)
    else:
        yield name, kind


def _repeats(name: str, kind: pa.DataType) -> bool:
    return not (pa.types.is_binary(kind) or name.endswith(("_json", "_digest", "tie")))


def _parquet_writer(sink: pa.NativeFile, table: str, schema: pa.Schema) -> pq.ParquetWriter:
    leaves = [leaf for field in schema for leaf in leaf_columns(field.name, field.type)]
    counters = [name for name in COUNTERS if name in schema.names]
    counters += [name for name, kind in leaves if name == "action" and kind == pa.int64()]  # twice as fast to write
    floats = [name for name, kind in leaves if pa.types.is_floating(kind)]
    noisy = [name for name in floats if name.partition(".")[0] in noisy_columns(table)]
    encodings = dict.fromkeys(counters, "DELTA_BINARY_PACKED") | dict.fromkeys(noisy, "BYTE_STREAM_SPLIT")
    writer = pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        # Level 1 suits digits better, and packs noise as well as level 3 does.
        compression_level={name: 1 if name.endswith("_json") or name in noisy else 3 for name, _ in leaves},
        data_page_version="1.0",  # 2.0 leaves the nesting levels uncompressed: 22 bytes more for each step
        use_dictionary=[name for name, kind in leaves if name not in encodings and _repeats(name, kind)],
        column_encoding=encodings,
        write_statistics=[name for name in ("episode_id", "step") if name in schema.names],
        write_batch_size=2**14,
        write_page_checksum=True,
        store_schema=False,
        memory_pool=_POOL,
    )
    if schema.metadata:
        writer.add_key_value_metadata(schema.metadata)
    return writer
