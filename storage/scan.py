"""Reading the rows of many episodes at once, with each row group decoded once.

`scan` gives the rows as they were written. `regroup` gives them in any other order, by an external bucket sort. It
goes through the buckets in order, decodes a row group when the first bucket needs it, and shares its rows out among
all the buckets that they belong to. Beyond a bound on memory, rows wait for their bucket in a temporary file.
"""

import tempfile
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.schemas.tables.encodings import value_bytes
from observerbench.storage import disk
from observerbench.storage.log import Log
from observerbench.storage.manifest import episode_order
from observerbench.storage.row_groups import RowGroup
from observerbench.storage.table_file import Bounds, GroupBounds, TableFile

Integers = NDArray[np.int64]

BUCKET_BYTES = 8 * 2**20
_WAITING_BYTES = 32 * 2**20
_ROW_BYTES = 128  # of a decoded row, beyond what its file says: ids, counters and nulls take no room there


class ChosenEpisodes:
    """Some distinct episodes of one run, by their numbers. An episode's *place* is its position in `numbers`."""

    def __init__(self, run_id: str, numbers: Integers) -> None:
        self.run_id = run_id
        self.numbers = numbers
        self._places = np.argsort(numbers, kind="stable")
        self._sorted = numbers[self._places]
        ends = self._sorted[[0, -1]] if len(numbers) else np.zeros(2, np.int64)
        self._lowest, self._highest = (episode_order(self._id_of(number)) for number in ends)

    def __len__(self) -> int:
        return len(self.numbers)

    def places_of(self, numbers: Integers) -> Integers:
        """Return the place of each number, or -1 for an episode that is not chosen."""
        found = np.minimum(self._sorted.searchsorted(numbers), len(self) - 1)
        return np.where(self._sorted[found] == numbers, self._places[found], -1)

    def within(self, episodes: Bounds | None, span: Bounds | None) -> Integers:
        """Return the places of those that lie within a file's or a row group's bounds."""
        first, stop = 0, len(self)
        if span is not None:
            if episode_order(span[1]) < self._lowest or self._highest < episode_order(span[0]):
                return self._places[:0]
            first, stop = self._count_before(span[0], "left"), self._count_before(span[1], "right")
        if episodes in (None, span) or first >= stop:
            return self._places[first:stop]
        assert episodes is not None
        found = []
        while first < stop:  # only ids of one length are in the same order as text
            digits = max(4, len(str(self._sorted[first])))
            end = min(stop, int(self._sorted.searchsorted(10**digits)))
            low = bisect_left(self._sorted, episodes[0], first, end, key=self._id_of)
            found.append(self._places[low : bisect_right(self._sorted, episodes[1], low, end, key=self._id_of)])
            first = end
        return np.concatenate(found)

    def _id_of(self, number: np.int64) -> str:
        return episode_id_of(self.run_id, int(number))

    def _count_before(self, episode_id: str, side: Literal["left", "right"]) -> int:
        """Return how many come before an id in the order of runs and numbers, or on the `right` also at it."""
        run_id, _, digits = episode_id.partition("-")
        if run_id != self.run_id:
            return 0 if run_id < self.run_id else len(self)
        if not digits.isdecimal() or episode_id != episode_id_of(run_id, int(digits)):  # it bounds nothing
            return 0 if side == "left" else len(self)
        return int(self._sorted.searchsorted(int(digits), side))


class OwnedRows(NamedTuple):
    """Some rows of one file, and for each the place of its episode among those chosen."""

    rows: pa.Table
    places: Integers


class RowOrder(NamedTuple):
    """An order of rows, and its division into buckets.

    A row's key is `first_keys[place] + stride * step`. With a stride of 0 the table needs no column `step`. Bucket `b`
    has the keys from `edges[b]` up to `edges[b + 1]`, and also those within `margin` of them.
    """

    first_keys: Integers
    stride: int
    edges: Integers
    margin: int = 0


class _Candidate(NamedTuple):
    """A row group that may have rows of the chosen episodes at `places`."""

    file: TableFile
    number: int
    bounds: GroupBounds
    places: Integers

    @property
    def row_bytes(self) -> int:
        stored = self.bounds.stored_bytes // max(1, self.bounds.rows)
        return _ROW_BYTES + max(stored, value_bytes(self.file.stored_schema))

    def decode(self, columns: Sequence[str] | None) -> RowGroup:
        """Decode these columns, and the ids that tell whose each row is."""
        if columns is None:
            return self.file.group(self.number, None)
        as_keys = "episode_id" not in columns and self.file.entry.table in STEP_TABLES
        return self.file.group(self.number, frozenset([*columns, "episode_id"]), ids_as_keys=as_keys)


class _ChosenStretches(NamedTuple):
    """The stretches of a row group that are of chosen episodes: each one's first row, number of rows and place."""

    firsts: Integers
    counts: Integers
    places: Integers

    @classmethod
    def of(cls, group: RowGroup, chosen: ChosenEpisodes) -> "_ChosenStretches":
        places = chosen.places_of(group.episode_numbers(chosen.run_id))
        wanted = (places >= 0).nonzero()[0]
        return cls(group.stretches.firsts[wanted], group.stretches.counts[wanted], places[wanted])

    @classmethod
    def of_rows(cls, positions: Integers, places: Integers) -> "_ChosenStretches":
        """Make a stretch of each single row."""
        return cls(positions, np.ones_like(positions), places)

    def rows(self) -> tuple[Integers, Integers]:
        """Return the position of each of their rows, and the place of its episode."""
        return consecutive_numbers(self.firsts, self.counts), self.places.repeat(self.counts)

    def take(self, rows: pa.Table) -> OwnedRows:
        """Return their rows from among the group's. There is no copy if they lie side by side."""
        first, places = self.firsts[0], self.places.repeat(self.counts)
        if self.firsts[-1] + self.counts[-1] - first == len(places):
            return OwnedRows(rows.slice(first, len(places)), places)
        return OwnedRows(rows.take(consecutive_numbers(self.firsts, self.counts)), places)


def files_holding(log: Log, table: str | None, chosen: ChosenEpisodes) -> list[TableFile]:
    """Return the files of a table, or with None of any, that may have rows of the chosen episodes."""
    files = log.files(table)
    return [file for file in files if file.entry.episodes and len(chosen.within(file.entry.episodes, file.entry.span))]


def scan(log: Log, table: str, chosen: ChosenEpisodes, columns: Sequence[str] | None) -> Iterator[OwnedRows]:
    """Yield the chosen episodes' rows in the order written, a row group at a time, in such columns as it has."""
    given = np.zeros(len(chosen), np.int64)  # how many rows of each episode, in case its files are merged on the way
    while True:
        repeated, listed = given.copy(), log.files()  # after a merge, those rows come again and are skipped
        try:
            for candidate in _candidates(log, table, chosen):
                group = candidate.decode(columns)
                stretches = _ChosenStretches.of(group, chosen)
                if repeated[stretches.places].any():
                    positions, places = stretches.rows()
                    is_new = _ranks(places) >= repeated[places]
                    np.subtract.at(repeated, places[~is_new], 1)
                    stretches = _ChosenStretches.of_rows(positions[is_new], places[is_new])
                if len(stretches.places):
                    np.add.at(given, stretches.places, stretches.counts)
                    yield stretches.take(group.select(columns))
            return
        except DamagedError:
            if not log.has_replaced(listed):
                raise


def groups_beside(
    log: Log, table: str, chosen: ChosenEpisodes, columns: Sequence[str], *, backwards: bool
) -> Iterator[pa.Table]:
    """Yield whole row groups: from the first that may hold a chosen episode on, or `backwards` those before it.

    A file is opened only when its turn comes. The log's files must not be merged meanwhile.
    """
    if (first := next(_candidates(log, table, chosen), None)) is None:
        return
    files = log.files(table)
    position = files.index(first.file)
    for file in reversed(files[: position + 1]) if backwards else files[position:]:
        numbers = range(len(file.group_bounds()))
        if file is first.file:
            numbers = numbers[: first.number] if backwards else numbers[first.number :]
        for number in reversed(numbers) if backwards else numbers:
            yield file.group(number, frozenset(columns)).rows


def regroup(
    log: Log, table: str, chosen: ChosenEpisodes, columns: Sequence[str] | None, order: RowOrder, first_bucket: int = 0
) -> Iterator[Iterator[OwnedRows]]:
    """Yield each bucket in turn, as its pieces in the order written. Use a bucket up before asking for the next.

    The rows of a piece are sorted by key, and those with equal keys are as written. Rows that belong in no bucket are
    left out. If the log's files are merged meanwhile, the caller can begin again at `first_bucket`.
    """
    decoded = [*columns, "step"] if columns is not None and order.stride else columns
    due: defaultdict[int, list[tuple[int, _Candidate]]] = defaultdict(list)
    for serial, candidate in enumerate(_candidates(log, table, chosen)):
        if (bucket := _first_bucket(candidate, order, first_bucket)) is not None:
            due[bucket].append((serial, candidate))

    def pieces_of(bucket: int, waiting: WaitingRows) -> Iterator[OwnedRows]:
        for serial, source in sorted([*waiting.pop(bucket), *due.pop(bucket, [])], key=itemgetter(0)):
            if not isinstance(source, _Candidate):
                yield waiting.load(source)
                continue
            group = source.decode(decoded)
            for destination, positions, places in _shares(group, chosen, order, bucket):
                if destination == bucket:
                    yield OwnedRows(_taken(group.select(columns), positions), places)
                else:  # copied, so that it does not keep the whole group in memory
                    waiting.add(destination, serial, OwnedRows(group.select(columns).take(positions), places))

    with ExitStack() as stack:
        yield from map(partial(pieces_of, waiting=WaitingRows(stack)), range(first_bucket, len(order.edges) - 1))


def read_buckets(
    log: Log, table: str, chosen: ChosenEpisodes, columns: Sequence[str] | None, order: RowOrder
) -> Iterator[list[OwnedRows]]:
    """Yield the whole of each bucket of `regroup`. If the log's files are merged on the way, go on in the new ones."""
    done = 0
    while done < len(order.edges) - 1:
        listed = log.files()
        try:
            for pieces in regroup(log, table, chosen, columns, order, first_bucket=done):
                yield list(pieces)
                done += 1
        except DamagedError:
            if not log.has_replaced(listed):
                raise


def rows_by_episode(
    log: Log, table: str, chosen: ChosenEpisodes, columns: Sequence[str] | None = None
) -> Iterator[OwnedRows]:
    """Yield each episode's rows as written, one episode after another, in pieces of bounded size.

    The log's files must not be merged meanwhile.
    """
    weights = np.zeros(len(chosen))
    for candidate in _candidates(log, table, chosen):
        weights[candidate.places] += candidate.bounds.rows * candidate.row_bytes / len(candidate.places)
    edges = bucket_edges(weights, BUCKET_BYTES)
    buckets = regroup(log, table, chosen, columns, RowOrder(np.arange(len(chosen)), stride=0, edges=edges))
    for count, pieces in zip(np.diff(edges).tolist(), buckets, strict=True):
        yield from pieces if count == 1 else _merged(list(pieces))


def row_bytes(log: Log, table: str, chosen: ChosenEpisodes) -> int:
    """Return about how much memory one of the chosen episodes' heaviest rows takes."""
    return log.retrying(lambda: max((one.row_bytes for one in _candidates(log, table, chosen)), default=_ROW_BYTES))


def total_bytes(log: Log, table: str, chosen: ChosenEpisodes) -> int:
    """Return about how much memory the row groups that hold the chosen episodes would take together."""
    return log.retrying(lambda: sum(one.row_bytes * one.bounds.rows for one in _candidates(log, table, chosen)))


def bucket_edges(weights: NDArray[np.number], limit: int) -> Integers:
    """Cut a sequence of items into buckets that weigh at most `limit`, and return their edges.

    An item that is heavier than that has a bucket to itself.
    """
    totals, edges = np.cumsum(weights), [0]
    while (first := edges[-1]) < len(weights):
        stop = totals.searchsorted(totals[first] - weights[first] + limit, "right")
        edges.append(max(int(stop), first + 1))
    return np.array(edges)


def consecutive_numbers(firsts: Integers, counts: Integers) -> Integers:
    """Return `counts[i]` consecutive numbers from each `firsts[i]`, end to end."""
    numbers: Integers = (firsts - (counts.cumsum() - counts)).repeat(counts)
    for at in range(0, len(numbers), 2**16):  # in pieces, so that memory does not double on the way
        numbers[at : at + 2**16] += np.arange(at, min(at + 2**16, len(numbers)))
    return numbers


class _Spilled(NamedTuple):
    """Where a piece is in the temporary file: its places, and after them its rows in Arrow's IPC format."""

    offset: int
    rows: int
    size: int


class WaitingRows:
    """The pieces that wait for a later bucket, each with the serial number of its source. Some wait on disk."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._pieces: defaultdict[int, list[tuple[int, OwnedRows | _Spilled]]] = defaultdict(list)
        self._held_bytes = 0
        self._file: IO[bytes] | None = None

    def add(self, bucket: int, serial: int, piece: OwnedRows) -> None:
        if self._held_bytes < _WAITING_BYTES:
            self._held_bytes += _weight(piece)
            self._pieces[bucket].append((serial, piece._replace(places=piece.places.copy())))
        else:
            self._pieces[bucket].append((serial, self._spill(piece)))

    def pop(self, bucket: int) -> list[tuple[int, OwnedRows | _Spilled]]:
        pieces = self._pieces.pop(bucket, [])
        self._held_bytes -= sum(_weight(piece) for _, piece in pieces if isinstance(piece, OwnedRows))
        return pieces

    def load(self, piece: OwnedRows | _Spilled) -> OwnedRows:
        if isinstance(piece, OwnedRows):
            return piece
        assert self._file is not None
        with disk.translated("read a temporary file in", Path(tempfile.gettempdir())):
            self._file.seek(piece.offset)
            places = np.frombuffer(self._file.read(8 * piece.rows), np.int64)
            return OwnedRows(pa.ipc.open_stream(self._file.read(piece.size)).read_all(), places)

    def _spill(self, piece: OwnedRows) -> _Spilled:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, piece.rows.schema) as stream:
            stream.write_table(piece.rows)
        with disk.translated("write a temporary file in", Path(tempfile.gettempdir())):
            if self._file is None:
                self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            offset = self._file.seek(0, 2)
            self._file.write(piece.places.tobytes())
            size = self._file.write(sink.getvalue())
            self._file.flush()
        return _Spilled(offset, len(piece.places), size)


def _weight(piece: OwnedRows) -> int:
    columns_overhead = 1024 * piece.rows.num_columns
    return int(piece.rows.get_total_buffer_size() + piece.places.nbytes + columns_overhead)


def _candidates(log: Log, table: str, chosen: ChosenEpisodes) -> Iterator[_Candidate]:
    for file in files_holding(log, table, chosen):
        for number, bounds in enumerate(file.group_bounds()):
            if len(places := chosen.within(bounds.episodes, bounds.span)):
                yield _Candidate(file, number, bounds, places)


def _first_bucket(candidate: _Candidate, order: RowOrder, earliest: int) -> int | None:
    """Return the first bucket from `earliest` on that may need the row group, or None if none does."""
    first_keys = order.first_keys[candidate.places]
    lowest, highest = int(first_keys.min()), int(first_keys.max())
    if order.stride:
        first_step, last_step = candidate.bounds.steps or (0, int(order.edges[-1]) - lowest)
        lowest, highest = lowest + order.stride * first_step, highest + order.stride * last_step
    if highest + order.margin < order.edges[earliest] or lowest - order.margin >= order.edges[-1]:
        return None
    return max(earliest, int(order.edges.searchsorted(lowest - order.margin, "right")) - 1)


def _shares(
    group: RowGroup, chosen: ChosenEpisodes, order: RowOrder, earliest: int
) -> Iterator[tuple[int, Integers, Integers]]:
    """Yield each bucket from `earliest` on that has rows in the group, with their positions and their places."""
    positions, places = _ChosenStretches.of(group, chosen).rows()
    if not len(places):
        return
    keys = order.first_keys[places]
    if order.stride:
        keys += order.stride * group.numbers("step")[positions]
    if (keys[1:] < keys[:-1]).any():
        by_key = keys.argsort(kind="stable")
        keys, positions, places = keys[by_key], positions[by_key], places[by_key]
    firsts = keys.searchsorted(order.edges[earliest:-1] - order.margin)
    stops = keys.searchsorted(order.edges[earliest + 1 :] + order.margin)
    for later in (firsts < stops).nonzero()[0].tolist():
        share = slice(firsts[later], stops[later])
        yield earliest + later, positions[share], places[share]


def _taken(rows: pa.Table, positions: Integers) -> pa.Table:
    if (positions[1:] - positions[:-1] == 1).all():
        return rows.slice(positions[0], len(positions))
    return rows.take(positions)


def _ranks(places: Integers) -> Integers:
    """Return, for each item, how many equal ones come before it."""
    by_place = places.argsort(kind="stable")
    ranks = np.empty_like(places)
    ranks[by_place] = np.arange(len(places)) - places[by_place].searchsorted(places[by_place])
    return ranks


def _merged(pieces: list[OwnedRows]) -> Iterator[OwnedRows]:
    """Yield the pieces' rows by episode: as one table, or where their schemas differ as one for each change."""
    if not pieces:
        return
    schemas: dict[bytes, int] = {}
    kinds = [schemas.setdefault(piece.rows.schema.serialize().to_pybytes(), len(schemas)) for piece in pieces]
    tables = [
        pa.concat_tables(piece.rows for piece, kind in zip(pieces, kinds, strict=True) if kind == wanted)
        for wanted in range(len(schemas))
    ]
    places = np.concatenate([piece.places for piece in pieces])
    row_kinds = np.repeat(kinds, [len(piece.places) for piece in pieces])
    positions = _ranks(row_kinds) if len(tables) > 1 else np.arange(len(places))
    by_place = places.argsort(kind="stable")
    for part in np.split(by_place, np.diff(row_kinds[by_place]).nonzero()[0] + 1):
        yield OwnedRows(_taken(tables[row_kinds[part[0]]], positions[part]), places[part])
