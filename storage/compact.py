"""Sealing what dead writers left, and merging small segments. It is safe to kill at any moment."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from observerbench.schemas.errors import StorageError, UnreadableError
from observerbench.storage import disk, locks
from observerbench.storage.folder import READERS_LOCK, LogFolder, Part
from observerbench.storage.folder_log import pinned
from observerbench.storage.manifest import MANIFEST, load_manifest
from observerbench.storage.sealing import seal
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.sources.source import Source
from observerbench.storage.table_file import sealed_files

# A file is hashed whole before any of it is read, so larger segments would make one episode slower to open.
_SMALL_BYTES = 2**20
_MERGED_BYTES = 3 * 2**20
# Whoever opens one episode decodes all of its row group. Sealing cannot afford groups this short in a wide run.
_MERGED_GROUP_EPISODES = 1024
_WAIT_FOR_READERS_SECONDS = 1.0


@dataclass
class Compaction:
    """What was done. `torn_bytes` were the unfinished last records of dead writers."""

    journals_sealed: int = 0
    torn_bytes: int = 0
    segments_merged: int = 0
    damage: list[str] = field(default_factory=list)


def compact_source(store: Source) -> Compaction:
    """Compact each log of a store. A damaged one is named and left as it is."""
    done = Compaction()
    for folder in [*store.check_folders(), *map(store.run_folder, store.run_ids())]:
        try:
            if folder.path.is_dir():
                compact_log(folder, done)
        except UnreadableError as error:
            done.damage.append(str(error))
    return done


def compact_log(folder: LogFolder, done: Compaction) -> None:
    """Seal a log's dead journals, merge its small segments, and add what was done to `done`."""
    with disk.translated("compact", folder.path):
        with pinned(folder.root):
            seal_dead(folder, done)
            with folder.lock():
                parts = folder.listing().parts
            for group in _mergeable(parts):
                if merge(folder, group):
                    done.segments_merged += len(group)
        delete_leftovers(folder)


def seal_dead(folder: LogFolder, done: Compaction) -> None:
    """Seal the journals whose writers have died.

    Call this before adding to a stopped episode: a journal can lose its end in silence, and a segment cannot.
    """
    with folder.lock():
        listing = folder.listing()
        dead = [part for part in listing.parts if not part.sealed and not locks.is_held(part.path)]
    folder.check_sequence(listing)
    for part in dead:
        try:
            done.torn_bytes += seal(folder, part.path)
            done.journals_sealed += 1
        except StorageError as error:
            if not isinstance(error.__cause__, FileNotFoundError):  # another compaction sealed it first
                raise


def _mergeable(parts: list[Part]) -> Iterator[list[Part]]:
    """Return the groups of consecutive small segments that are each to become one."""
    groups: list[list[Part]] = [[]]
    total = 0
    for part in parts:
        size = sum(file.entry.size for file in sealed_files(part.path)) if part.sealed else _SMALL_BYTES
        if size >= _SMALL_BYTES or total + size > _MERGED_BYTES:
            groups.append([])
            total = 0
        if size < _SMALL_BYTES:
            groups[-1].append(part)
            total += size
    return (group for group in groups if len(group) > 1)


def merge(folder: LogFolder, parts: list[Part], keep: Callable[[pa.Table], pa.Table] | None = None) -> bool:
    """Merge segments. With `keep`, the result has only the rows that it returns, and does not stand for its origins."""
    origins: dict[str, str] = {}
    with folder.staging() as staged, SegmentWriter(staged, group_episodes=_MERGED_GROUP_EPISODES) as segment:
        for part in parts:
            origins |= load_manifest(part.path / MANIFEST).parts(part.first)
            for file in sealed_files(part.path):
                for rows in file.read():  # checked first, so damage never gets a fresh checksum
                    if len(kept := keep(rows) if keep else rows):
                        segment.write_rows(file.entry.table or "", kept)
        segment.finish(origins=None if keep else origins)
        return folder.publish(staged, parts)


def delete_leftovers(folder: LogFolder) -> None:
    """Delete what dead writers left unfinished, and the segments that merged ones have superseded."""
    with folder.lock():
        listing = folder.listing()
        folder.discard_dead_staging()
        folder.discard_dead_state(listing)
    if listing.superseded:
        with locks.exclusive(folder.root / READERS_LOCK, _WAIT_FOR_READERS_SECONDS) as unread:
            if unread:  # otherwise they stay, unread, until the next compaction
                _delete_superseded(folder)


def _delete_superseded(folder: LogFolder) -> None:
    with folder.lock():
        listing = folder.listing()
        for part in listing.parts:
            copies = [copy for copy in listing.superseded if part.first <= copy.first <= part.last]
            if not copies:
                continue
            for file in sealed_files(part.path):
                file.check()  # the copies may be the only good ones
            for copy in copies:
                if copy.sealed:
                    shutil.rmtree(copy.path)
                else:
                    os.unlink(copy.path)
