"""Carrying sealed segments from a machine that shares no disk with the store."""

from pathlib import Path

from observerbench.storage import disk
from observerbench.storage.appending import staged_segment
from observerbench.storage.folder import LogFolder
from observerbench.storage.table_file import sealed_files

SegmentFiles = dict[str, bytes]
"""A segment's files by name, its manifest among them."""


def pack_segments(folder: LogFolder) -> list[SegmentFiles]:
    with folder.lock_to_read():
        return [{file.name: file.read_bytes() for file in part.path.iterdir()} for part in folder.listing().parts]


def receive_segment(folder: LogFolder, files: SegmentFiles) -> None:
    """Add another writer's segment to a log. It keeps that writer's hashes, and is checked against them first."""
    with staged_segment(folder) as staged:
        for name, data in files.items():
            disk.write_new(staged / Path(name).name, data)
        disk.sync(staged)
        for file in sealed_files(staged):
            file.check()
