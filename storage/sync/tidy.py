"""Deleting what a merged segment has superseded. Nothing else in a bucket is ever deleted, but for old markers."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from observerbench.schemas.errors import UnreadableError
from observerbench.storage.manifest import MANIFEST
from observerbench.storage.remote.log import RemoteFolder, RemoteSegment

# Readers take no lock, so they get this long to finish with the segments that they listed.
KEEP_SUPERSEDED = timedelta(days=1)


def delete_superseded(remote: RemoteFolder) -> int:
    """Delete a log's old markers and superseded segments, and return how many segments were deleted."""
    for kind in ("last", "expected"):
        for number in sorted(remote.markers[kind])[:-1]:
            remote.bucket.delete(f"{remote.key}/{number:06d}.{kind}")
    return sum(_delete_parts_of(remote, segment) for segment in remote.segments)


def _delete_parts_of(remote: RemoteFolder, segment: RemoteSegment) -> int:
    """Delete the segments that were merged into this one, once it is old enough and sound, and return their count."""
    copies = list(filter(segment.contains, remote.unused))
    if not copies or datetime.now(UTC) - remote.bucket.modified(segment.folder + MANIFEST) < KEEP_SUPERSEDED:
        return 0
    for file in segment.files:
        file.check_hash()  # the copies may be the only good ones
    copies = [copy for copy in copies if _adds_nothing(copy, segment)]
    for copy in copies:
        for name in sorted(copy.objects, key=lambda name: name != MANIFEST):
            remote.bucket.delete(copy.folder + name)
    return len(copies)


def _adds_nothing(copy: RemoteSegment, merged: RemoteSegment) -> bool:
    """Return whether `merged` holds all that `copy` does. A copy without a manifest was left by a killed sync."""
    if MANIFEST not in copy.objects:
        return True
    with suppress(UnreadableError):  # such as one that another sync has just deleted
        return copy.manifest.parts(copy.first).items() <= merged.manifest.parts(merged.first).items()
    return False
