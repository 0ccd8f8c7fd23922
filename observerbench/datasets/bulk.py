"""Reading many short episodes at once. Finding one episode's rows costs as much as reading a thousand of them."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.format import MIB
from observerbench.schemas.tables.arrow import to_events
from observerbench.storage.log import Log

E = TypeVar("E", bound=Event)
Ids = Sequence[str]
"""Of some episodes of one run: sorted, and of one length."""

_GATHERED_BYTES = 8 * MIB
_EVENTS_AT_ONCE = 256


def rows_by_episode(log: Log, table: str, ids: Ids, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Each episode's rows as written, one episode after another, in pieces of bounded size."""
    if not any(file.entry.episodes for file in log.files(table)):
        return
    if len(ids) > 1 and (rows := gathered(log, table, ids, columns)) is not None:
        yield from [rows] * bool(len(rows))
    else:
        yield from (rows for episode_id in ids for rows in log.rows(table, episode_id, None, columns))


def gathered(log: Log, table: str, ids: Ids, columns: Sequence[str] | None = None) -> pa.Table | None:
    """The same as one table. None if the rows are too large for that, or differ in their columns."""
    pieces: list[pa.Table] = []
    owners, size = [], 0
    for group, places, found in scattered(log, table, ids, columns):
        pieces.append(rows := group.take(places))
        owners.append(found)
        size += rows.nbytes
        if size > _GATHERED_BYTES or not rows.schema.equals(pieces[0].schema, check_metadata=True):
            return None
    if not pieces:
        return pa.table({})
    return pa.concat_tables(pieces).take(np.argsort(np.concatenate(owners), kind="stable"))


def scattered(
    log: Log, table: str, ids: Ids, columns: Sequence[str] | None
) -> Iterator[tuple[pa.Table, NDArray[np.intp], NDArray[np.int32]]]:
    """Each row group that has rows of these episodes, with their places in it and their episodes' places in `ids`.

    `columns` must include `episode_id`. The store must be pinned.
    """
    wanted = pa.array(ids, pa.string())
    for file in log.files(table):
        for group in file.groups_of(ids, columns) if file.entry.episodes and file.holds_any(ids) else ():
            owners = pc.index_in(group["episode_id"], wanted).fill_null(-1).to_numpy()
            if len(places := np.flatnonzero(owners >= 0)):
                yield group, places, owners[places]


def count_rows(log: Log, table: str, ids: Ids) -> int:
    return sum(len(places) for _, places, _ in scattered(log, table, ids, ["episode_id"]))


def events_among(log: Log, kind: type[E], ids: Ids) -> Iterator[E]:
    for rows in rows_by_episode(log, table_of(kind), ids):
        for first in range(0, len(rows), _EVENTS_AT_ONCE):
            yield from to_events(kind, rows.slice(first, _EVENTS_AT_ONCE))
