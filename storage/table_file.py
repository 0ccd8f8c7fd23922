"""Reading one Parquet file of events, which is checked against its hash before any use."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.tables.steps import LAYOUT_KEY
from observerbench.schemas.tables.tallies import TALLY_COLUMNS, Tally, tallies_of
from observerbench.schemas.tables.upgrades import missing_column, renames, upgraded, upgraded_schema
from observerbench.storage.manifest import SPANS_KEY, Entry, episode_order, read_manifest
from observerbench.storage.row_groups import RECENT_GROUPS, RowGroup

Bounds = tuple[str, str]

_WIDE_LEAVES = 16
_IDS_AS_KEYS = pa.field("episode_id", pa.dictionary(pa.int32(), pa.string()))
_REHASH_SECONDS = 60
_SETTLED_NS = 2 * 10**9  # a file system's clock may be this coarse, so a newer file can change and keep its stamp


class _Stamp(NamedTuple):
    sha256: str
    device: int
    inode: int
    modified_ns: int
    changed_ns: int


class _HashMatched(NamedTuple):
    """The cache's note that a file had the hash that its manifest gives."""

    weight: int = 512


class GroupBounds(NamedTuple):
    """What a file's footer says of one row group. A bound that is not known is None.

    `span` has its first and last episode in the order of their numbers. In an older file that is the whole file's, and
    `episodes` has the group's lowest and highest id as text.
    """

    episodes: Bounds | None
    span: Bounds | None
    steps: tuple[int, int] | None
    rows: int
    stored_bytes: int

    def may_hold(self, episode_id: str) -> bool:
        if self.episodes is not None and not self.episodes[0] <= episode_id <= self.episodes[1]:
            return False
        if self.span is None:
            return True
        return episode_order(self.span[0]) <= episode_order(episode_id) <= episode_order(self.span[1])


class _ParsedFooter(NamedTuple):
    """A file's footer as Arrow parsed it. It is large, so only the cache holds it."""

    parsed: pq.FileMetaData

    @property
    def weight(self) -> int:
        return int(16 * self.parsed.serialized_size)


class _Footer(NamedTuple):
    """What a file's footer says, once it has been held to its manifest.

    `schema` is that of its rows as they are read, and `leaves` has the numbers of the Parquet columns that make up each
    stored one.
    """

    stored_schema: pa.Schema
    schema: pa.Schema
    groups: list[GroupBounds]
    leaves: dict[str, list[int]]

    @property
    def weight(self) -> int:
        return 512 * (len(self.groups) + sum(map(len, self.leaves.values())))


_UNREAD = _Footer(pa.schema([]), pa.schema([]), [], {})


class TableFile:
    """A file that a manifest lists or, with `memory`, a table converted from a journal."""

    def __init__(self, entry: Entry, path: Path, memory: bytes | None = None) -> None:
        self.entry = entry
        self.path = path
        self.memory = memory
        self._name = os.fspath(path)  # every read begins with a stat
        self._hashed: object = None
        self._checked: object = None
        self._footer = _UNREAD
        self._span = entry.span and (episode_order(entry.span[0]), episode_order(entry.span[1]))

    def __reduce__(self) -> tuple[object, ...]:
        return TableFile, (self.entry, self.path, self.memory)

    @property
    def stored_schema(self) -> pa.Schema:
        if self._checked is None:
            self.check()
        return self._footer.stored_schema

    @property
    def schema(self) -> pa.Schema:
        """The schema of its rows as they are read."""
        if self._checked is None:
            self.check()
        return self._footer.schema

    def loaded(self) -> "TableFile":
        """Check the file, and return a copy of it that is held in memory."""
        self.check()
        with self._reading():
            return self if self.memory is not None else TableFile(self.entry, self.path, self.path.read_bytes())

    def column_names(self) -> list[str]:
        names: list[str] = self.schema.names
        return names

    def holds(self, episode_id: str) -> bool:
        """Return whether it may have rows of the episode."""
        if self._span:
            return self._span[0] <= episode_order(episode_id) <= self._span[1]
        return self.covers((episode_id, episode_id))

    def spans(self, first: str, last: str) -> bool:
        """Return whether it may have rows of any episode from `first` to `last`, two ids of one length."""
        if self._span:
            return self._span[0] <= episode_order(last) and episode_order(first) <= self._span[1]
        return self.covers((first, last))

    def covers(self, episodes: Bounds) -> bool:
        return _overlap(self.entry.episodes, episodes)

    def tallies(self) -> Iterator[Tally]:
        """Yield the tallies of a step file's episodes: at least those that do not end for good in its segment."""
        if self.entry.tallies is not None:
            return (Tally(*found) for found in json.loads(self.entry.tallies))
        columns = [name for name in TALLY_COLUMNS if name in self.column_names()]
        return (tally for rows in self.read(columns=columns) for tally in tallies_of(rows))

    def check_size(self) -> object:
        """Make the check that reads nothing, and return a stamp that changes when the file does."""
        if self.memory is not None:
            return self.entry.sha256
        try:
            found = os.stat(self._name)
        except OSError as error:
            raise DamagedError(f"{self.path} is missing or unreadable: {error.strerror}.") from None
        if found.st_size != self.entry.size:
            raise self._damage(f"it has {found.st_size:,} bytes, and its manifest says {self.entry.size:,}")
        return _Stamp(self.entry.sha256, found.st_dev, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)

    def check_hash(self) -> object:
        """Prove that the file is the one that was sealed, and return its stamp.

        A match also serves for other logs of this process, for up to a minute and while the stamp stays the same.
        """
        stamp = self.check_size()
        if stamp != self._hashed and self.memory is None:
            if isinstance(stamp, _Stamp) and time.time_ns() - stamp.changed_ns > _SETTLED_NS:
                RECENT_GROUPS.get((stamp, time.monotonic() // _REHASH_SECONDS), self._hash)
            else:
                self._hash()
        self._hashed = stamp
        return stamp

    def _hash(self) -> _HashMatched:
        with self._reading(), open(self._name, "rb", buffering=0) as file:
            digest = hashlib.file_digest(file, "sha256")
        if digest.hexdigest() != self.entry.sha256:
            raise self._damage("its SHA-256 is not the one in its manifest")
        return _HashMatched()

    def check(self) -> None:
        """Check the file's hash, and that it has its table's columns."""
        stamp = self.check_hash()
        if stamp != self._checked and self.entry.table is not None:
            entry = self.entry
            self._footer = RECENT_GROUPS.get((entry.sha256, entry.table, entry.rows, entry.span), self._read_footer)
        self._checked = stamp

    def read(
        self, episode_id: str | None = None, steps: range | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """Yield the rows of that episode and those steps, at most a row group at a time.

        Columns that it lacks are left out.
        """
        return (group.take(places, columns) for group, places in self.find(episode_id, steps, columns))

    def find(
        self, episode_id: str | None, steps: range | None, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[RowGroup, list[range]]]:
        """Yield the row groups that have such rows, each with where they are."""
        self.check()
        wanted = None if steps is None else (steps.start, steps.stop - 1)
        keys = [name for name, given in (("episode_id", episode_id), ("step", steps)) if given is not None]
        needed = None if columns is None else frozenset([*columns, *keys])
        for index, bounds in enumerate(self._footer.groups):
            if (episode_id is None or bounds.may_hold(episode_id)) and _overlap(bounds.steps, wanted):
                group = self.group(index, needed)
                if places := group.places(episode_id, steps):
                    yield group, places

    def group_bounds(self) -> list[GroupBounds]:
        """Check the file, and return the bounds of each of its row groups."""
        self.check()
        return self._footer.groups

    def group(self, index: int, columns: frozenset[str] | None, *, ids_as_keys: bool = False) -> RowGroup:
        """Decode such of the columns as the checked file has, in one row group.

        With `ids_as_keys`, the ids stay a dictionary. That finds episodes three times as fast, if each has many rows.
        """
        key = index, columns, ids_as_keys
        return RECENT_GROUPS.get((self.entry.sha256, key), partial(self._decode_group, *key))

    def _decode_group(self, index: int, columns: frozenset[str] | None, ids_as_keys: bool) -> RowGroup:
        stored, schema, _, all_leaves = self._footer
        names = renames(self.entry.table or "", stored)
        if columns is not None:
            schema = pa.schema([schema.field(name) for name in schema.names if name in columns], schema.metadata)
        if ids_as_keys:
            schema = schema.set(schema.get_field_index("episode_id"), _IDS_AS_KEYS)
        wanted = set(schema.names)
        leaves = {name: some for name, some in all_leaves.items() if names.get(name, name) in wanted}
        with self._parquet(self._metadata(), dictionaries=leaves["episode_id"] if ids_as_keys else ()) as parquet:
            return RowGroup(upgraded(_read_group(parquet, index, leaves, stored), names, schema))

    def _metadata(self) -> pq.FileMetaData:
        return RECENT_GROUPS.get(self.entry.sha256, self._parse).parsed

    def _parse(self) -> _ParsedFooter:
        with self._parquet(None) as parquet:
            return _ParsedFooter(parquet.metadata)

    def _read_footer(self) -> _Footer:
        table = self.entry.table or ""
        with self._parquet(None) as parquet:
            metadata = RECENT_GROUPS.get(self.entry.sha256, partial(_ParsedFooter, parquet.metadata)).parsed
            if metadata.num_rows != self.entry.rows:
                raise self._damage(f"it has {metadata.num_rows} rows, and its manifest says {self.entry.rows}")
            layout = (metadata.metadata or {}).get(LAYOUT_KEY)
            stored = parquet.schema_arrow.with_metadata({LAYOUT_KEY: layout} if layout else {})
            if name := missing_column(table, stored):
                raise self._damage(f"it lacks the column {name}")
            leaves: dict[str, list[int]] = {}
            for number, path in enumerate(parquet.column_paths):
                leaves.setdefault(path[0], []).append(number)
            groups = _group_bounds(metadata, leaves, self.entry.span)
            return _Footer(stored, upgraded_schema(table, stored), groups, leaves)

    @contextmanager
    def _parquet(
        self, metadata: pq.FileMetaData | None, dictionaries: Sequence[int] = ()
    ) -> Iterator[pq.ParquetReader]:
        """Open the file. `ParquetFile` would index every nested column first, which costs as much as a row group."""
        # An open file, because Arrow would take some paths for URIs.
        with (
            self._reading(),
            self.path.open("rb") if self.memory is None else pa.BufferReader(self.memory) as source,
        ):
            reader = pq.ParquetReader()
            reader.open(
                source,
                metadata=metadata,
                read_dictionary=dictionaries,
                page_checksum_verification=True,
                pre_buffer=False,
            )
            yield reader

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException, msgspec.DecodeError) as error:
            raise self._damage(f"it cannot be read ({error})") from None

    def _damage(self, fault: str) -> DamagedError:
        return DamagedError(f"{self.path} is damaged: {fault}.")


def sealed_files(folder: Path) -> list[TableFile]:
    """Return every file that the folder's manifest lists."""
    return [TableFile(entry, folder / entry.path) for entry in read_manifest(folder)]


def _read_group(parquet: pq.ParquetReader, index: int, leaves: dict[str, list[int]], stored: pa.Schema) -> pa.Table:
    """Decode some columns of a row group. A wide struct is often null throughout, which its first leaf shows."""
    wide = [name for name, some in leaves.items() if len(some) >= _WIDE_LEAVES]
    first = [leaf for name, some in leaves.items() for leaf in (some[:1] if name in wide else some)]
    rows = parquet.read_row_group(index, first, use_threads=False)
    for name in wide:
        if rows[name].null_count == len(rows):
            column = pa.nulls(len(rows), stored.field(name).type)
        else:
            column = parquet.read_row_group(index, leaves[name], use_threads=False)[name]
        rows = rows.set_column(rows.schema.get_field_index(name), stored.field(name), column)
    return rows


def _group_bounds(
    metadata: pq.FileMetaData, leaves: dict[str, list[int]], file_span: Bounds | None
) -> list[GroupBounds]:
    def bounds(group: pq.RowGroupMetaData, name: str) -> tuple[Any, Any] | None:
        found = group.column(leaves[name][0]).statistics if name in leaves else None
        return (found.min, found.max) if found and found.has_min_max and not found.null_count else None

    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [
        GroupBounds(
            episodes=None if span else bounds(group, "episode_id"),
            span=span or file_span,
            steps=bounds(group, "step"),
            rows=group.num_rows,
            stored_bytes=group.total_byte_size,
        )
        for group, span in zip(groups, _spans(metadata), strict=True)
    ]


def _spans(metadata: pq.FileMetaData) -> list[Bounds | None]:
    """Return each row group's span. Older files have none, and a tool that cuts a file anew may copy stale ones."""
    spans = msgspec.json.decode((metadata.metadata or {}).get(SPANS_KEY, b"[]"), type=list[Bounds | None])
    return spans if len(spans) == metadata.num_row_groups else [None] * metadata.num_row_groups


def _overlap(held: tuple[object, object] | None, wanted: tuple[object, object] | None) -> bool:
    return held is None or wanted is None or (held[0] <= wanted[1] and wanted[0] <= held[1])  # type: ignore[operator]
