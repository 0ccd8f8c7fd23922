"""A few columns of many runs' tables, read straight from their files.

The charts cannot wait for the SQL views, whose joins take several times as long as decoding does. The files must come
from a `Sources`, which checks them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from observerbench.schemas.events.episodes import run_id_of
from observerbench.storage.table_file import TableFile

_PIECE_BYTES = 16 * 2**20


def pieces_of(file: TableFile, columns: Sequence[str], coded: Sequence[str] = ()) -> Iterator[pa.Table]:
    """Yield a file's rows in pieces of bounded size, in such of the columns as it has.

    A column may be a field of a struct, as `atari.setup` is. Those that are `coded` come as dictionary arrays.
    """
    with pa.OSFile(str(file.path)) if file.memory is None else pa.BufferReader(file.memory) as source:
        reader = pq.ParquetReader()
        reader.open(source, pre_buffer=False)
        metadata, paths = reader.metadata, reader.column_paths
        leaves = [leaf for leaf, path in enumerate(paths) if path[0] in columns or ".".join(path[:2]) in columns]
        if as_codes := [leaf for leaf in leaves if paths[leaf][0] in coded]:
            reader.open(source, metadata=metadata, read_dictionary=as_codes, pre_buffer=False)
        groups, size = [], 0
        for group in range(metadata.num_row_groups):
            groups.append(group)
            size += metadata.row_group(group).total_byte_size
            if size >= _PIECE_BYTES or group == metadata.num_row_groups - 1:
                yield reader.read_row_groups(groups, leaves, use_threads=False)
                groups, size = [], 0


def records_by_run(files: Sequence[TableFile], columns: Sequence[str]) -> defaultdict[str, list[dict[str, Any]]]:
    """Return the rows of a small table, by their `run_id`. A column that a file lacks is None."""
    found, blank = defaultdict(list), dict.fromkeys(columns)
    for file in files:
        for rows in pieces_of(file, ["run_id", *columns]):
            for row in rows.to_pylist():
                found[row["run_id"]].append(blank | row)
    return found


def pieces_by_run(
    files: Sequence[TableFile], columns: Sequence[str], coded: Sequence[str] = ()
) -> Iterator[tuple[str, pa.Table]]:
    """Yield the rows of a table of episodes' events in pieces of one run each, with that run's id."""
    for file in files:
        run_ids = set(map(run_id_of, file.entry.episodes or ()))
        if len(run_ids) == 1:
            yield from ((min(run_ids), rows) for rows in pieces_of(file, columns, coded))
            continue
        for rows in pieces_of(file, ["episode_id", *columns], coded):  # an archive's files have all of its runs
            owners = pc.list_element(pc.split_pattern(rows["episode_id"].cast(pa.string()), "-"), 0)
            yield from split_by(rows, owners)


def split_by(rows: pa.Table, texts: pa.ChunkedArray) -> Iterator[tuple[str, pa.Table]]:
    """Yield each distinct text of a column, with the rows that have it."""
    codes, names = codes_of(texts)
    if len(names) == 1:
        yield names[0], rows
    else:
        yield from ((names[code], rows.take(own)) for code, own in rows_by_code(codes).items())


def codes_of(column: pa.ChunkedArray) -> tuple[NDArray[np.int32], list[str]]:
    """Return a column of text as a code for each row, which is -1 for null, and the texts that the codes stand for."""
    coded = column.dictionary_encode().combine_chunks()
    return filled(coded.indices, -1), coded.dictionary.to_pylist()


def filled(column: pa.Array | pa.ChunkedArray, missing: float) -> NDArray[Any]:
    """Return a column of numbers as an array, with `missing` in place of null."""
    values: NDArray[Any] = (column.fill_null(missing) if column.null_count else column).to_numpy()
    return values


def rows_by_code(codes: NDArray[Any]) -> dict[int, NDArray[np.intp]]:
    """Return the rows that have each of some codes, which are not negative."""
    if len(codes) and codes.min() == codes.max():
        return {codes.item(0): np.arange(len(codes))}
    small = codes.astype(np.min_scalar_type(codes.max(initial=0)))  # small ones sort quickest
    order = small.argsort(kind="stable")
    in_order = small[order]
    edges = [0, *(np.flatnonzero(in_order[1:] != in_order[:-1]) + 1).tolist(), len(order)]
    return {in_order.item(first): order[first:stop] for first, stop in pairwise(edges) if first < stop}
