"""Reading one Parquet file of events, which is checked against its hash before any use."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.tables import missing_column, upgraded
from observerbench.storage.manifest import Entry, read_manifest

Bounds = tuple[str, str]

# The last row group decoded, by file name and columns. Short episodes share a group, and are read in turn.
_recent: dict[object, tuple[object, pa.Table]] = {}
_RECENT_GROUPS = 48


@dataclass(frozen=True, slots=True)
class _Group:
    episodes: Bounds | None
    steps: tuple[int, int] | None


class TableFile:
    """A file that a manifest lists or, with `memory`, a table converted from a journal."""

    def __init__(self, entry: Entry, path: Path, memory: bytes | None = None) -> None:
        self.entry = entry
        self.path = path
        self.memory = memory
        self._checked: object = None
        self._groups: list[_Group] = []
        self._names: list[str] = []

    def column_names(self) -> list[str]:
        self.check()
        return self._names

    def covers(self, episodes: Bounds | None) -> bool:
        return _overlap(self.entry.episodes, episodes)

    def check_size(self) -> object:
        """The check that reads nothing. Returns a stamp that changes when the file does."""
        if self.memory is not None:
            return self.entry.sha256
        try:
            found = self.path.stat()
        except OSError as error:
            raise DamagedError(f"{self.path} is missing or unreadable: {error.strerror}.") from None
        if found.st_size != self.entry.size:
            raise self._damage(f"it has {found.st_size:,} bytes, and its manifest says {self.entry.size:,}")
        return self.entry.sha256, found.st_ino, found.st_mtime_ns, found.st_ctime_ns

    def check(self) -> None:
        """Prove that the file is the one that was sealed, and has its table's columns."""
        stamp = self.check_size()
        if stamp == self._checked:
            return
        if self.memory is None:
            with self._reading(), self.path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != self.entry.sha256:
                    raise self._damage("its SHA-256 is not the one in its manifest")
        if self.entry.table is not None:
            with self._parquet() as parquet:
                self._check_shape(parquet)
                self._groups, self._names = _groups(parquet.metadata), parquet.schema_arrow.names
        self._checked = stamp

    def read(
        self, episodes: Bounds | None = None, steps: range | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows within the bounds, a row group at a time."""
        self.check()
        wanted = None if steps is None else (steps.start, steps.stop - 1)
        keys = ["episode_id"] * (episodes is not None) + ["step"] * (steps is not None)
        needed = None if columns is None else tuple(dict.fromkeys([*columns, *keys]))
        for index, group in enumerate(self._groups):
            if _overlap(group.episodes, episodes) and _overlap(group.steps, wanted):
                rows = _within(self._group(index, needed), "episode_id", episodes, group.episodes)
                rows = _within(rows, "step", wanted, group.steps)
                if len(rows):
                    yield rows if columns is None else rows.select(list(columns))

    def _group(self, index: int, columns: tuple[str, ...] | None) -> pa.Table:
        slot, key = (self.entry.path, columns), (self._checked, index)
        known, rows = _recent.pop(slot, (None, None))
        if known != key:
            del rows
            with self._parquet() as parquet:
                rows = parquet.read_row_group(index, columns and list(columns), use_threads=False)
            if columns is None:
                rows = upgraded(self.entry.table or "", rows)
        _recent[slot] = key, rows
        for oldest in list(_recent)[:-_RECENT_GROUPS]:
            _recent.pop(oldest, None)
        return rows

    def _check_shape(self, parquet: pq.ParquetFile) -> None:
        if parquet.metadata.num_rows != self.entry.rows:
            raise self._damage(f"it has {parquet.metadata.num_rows} rows, and its manifest says {self.entry.rows}")
        if name := missing_column(self.entry.table or "", parquet.schema_arrow):
            raise self._damage(f"it lacks the column {name}")

    @contextmanager
    def _parquet(self) -> Iterator[pq.ParquetFile]:
        # An open file, because Arrow would take some paths for URIs.
        with (
            self._reading(),
            self.path.open("rb") if self.memory is None else pa.BufferReader(self.memory) as source,
        ):
            yield pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise self._damage(f"it cannot be read ({error})") from None

    def _damage(self, fault: str) -> DamagedError:
        return DamagedError(f"{self.path} is damaged: {fault}.")


def sealed_files(folder: Path) -> list[TableFile]:
    """Every file that the folder's manifest lists."""
    return [TableFile(entry, folder / entry.path) for entry in read_manifest(folder)]


def _groups(metadata: pq.FileMetaData) -> list[_Group]:
    columns = {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}

    def bounds(group: int, name: str) -> tuple[object, object] | None:
        found = metadata.row_group(group).column(columns[name]).statistics if name in columns else None
        return (found.min, found.max) if found and found.has_min_max and not found.null_count else None

    return [_Group(bounds(i, "episode_id"), bounds(i, "step")) for i in range(metadata.num_row_groups)]  # type: ignore[arg-type]


def _overlap(held: tuple[object, object] | None, wanted: tuple[object, object] | None) -> bool:
    return held is None or wanted is None or (held[0] <= wanted[1] and wanted[0] <= held[1])  # type: ignore[operator]


def _within(
    rows: pa.Table, name: str, wanted: tuple[object, object] | None, held: tuple[object, object] | None
) -> pa.Table:
    if wanted is None or (held is not None and wanted[0] <= held[0] and held[1] <= wanted[1]):  # type: ignore[operator]
        return rows
    column = rows[name]
    low, high = (pa.scalar(bound, column.type) for bound in wanted)
    mask = pc.equal(column, low) if low == high else pc.and_(pc.greater_equal(column, low), pc.less_equal(column, high))
    found = pc.indices_nonzero(mask.combine_chunks())
    if len(found) and found[-1].as_py() - found[0].as_py() + 1 == len(found):
        return rows.slice(found[0].as_py(), len(found))
    return rows.take(found)
