"""Sending the checks that a bucket lacks.

They go by rows, not by segments: removing a run here rewrites the history without it, and the bucket keeps both.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
from xxhash import xxh3_128_digest

from observerbench.storage.folder import LogFolder
from observerbench.storage.folder_log import FolderLog
from observerbench.storage.log import Log
from observerbench.storage.remote.bucket import Bucket
from observerbench.storage.remote.files import prefetch
from observerbench.storage.remote.log import RemoteFolder
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.sync.upload import Upload, plan_upload

_FORMAT_1_LOG = "00000000-00000000"


def sync_checks(folder: LogFolder, bucket: Bucket, send: Callable[[list[Upload]], None]) -> int:
    """Send the checks of one log that the bucket lacks, as a new segment, and return how many there were."""
    ours, name = FolderLog(folder), folder.path.name
    remote = RemoteFolder(bucket, f"checks/{_FORMAT_1_LOG if name == 'checks' else name}", {})
    sent = 0
    while ours.tables():  # again after each segment, as another sync may take its number first
        remote = remote.relisted()
        theirs = Log(name, [file for segment in remote.segments for file in segment.files])
        number = remote.first_absent()
        with tempfile.TemporaryDirectory(prefix="obench-") as scratch, SegmentWriter(Path(scratch)) as segment:
            for table, rows in _unsent(ours, theirs):
                segment.write_rows(table, rows)
            if not (files := segment.finish()) and number > remote.last:
                break
            send([upload := plan_upload(remote.segment(number, number), files, {})])
        if upload.commit():
            sent += sum(file.entry.rows for file in files)
            if number > remote.last:  # or it took the place of a lost one, and there may be more of those
                break
    return sent


def _unsent(ours: Log, theirs: Log) -> Iterator[tuple[str, pa.Table]]:
    """Yield the rows of each table that we have more often than the bucket does."""
    prefetch(theirs.files())
    for table in ours.tables():
        held = Counter(fingerprint for rows in theirs.rows(table) for fingerprint in _fingerprints(rows))
        for rows in ours.rows(table):
            new = []
            for fingerprint in _fingerprints(rows):
                held[fingerprint] -= 1
                new.append(held[fingerprint] < 0)
            if any(new):
                yield table, rows.filter(new)


def _fingerprints(rows: pa.Table) -> list[bytes]:
    return [xxh3_128_digest(repr(row).encode()) for batch in rows.to_batches(256) for row in batch.to_pylist()]
