"""A log in a bucket. It has a store's layout, with no journal, no lock and no object that ever changes.

000001-000004.segment/manifest.json            written last: without it, the segment is not there
000001-000004.segment/TABLE.HASH.parquet       named for its content, so that two uploads cannot mix
000004.last                                    written after that part, so that its loss is noticed
000009.expected                                that part had begun, so until it is here the run is not over
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from observerbench.schemas.errors import DamagedError
from observerbench.storage.log import Log
from observerbench.storage.manifest import MANIFEST, Manifest
from observerbench.storage.remote.bucket import Bucket, Listed
from observerbench.storage.remote.files import RemoteFile, remote_files, remote_manifest

_OBJECT = re.compile(r"(\d{6,9})-(\d{6,9})\.segment/(.+)")
_MARKER = re.compile(r"(\d{6,9})\.(last|expected|journal)")


@dataclass
class RemoteSegment:
    """The objects of the segment that holds parts `first` to `last` of a log, by their names within it."""

    bucket: Bucket
    log: str
    first: int
    last: int
    objects: Mapping[str, Listed]

    @property
    def folder(self) -> str:
        return f"{self.log}/{self.first:06d}-{self.last:06d}.segment/"

    @cached_property
    def manifest(self) -> Manifest:
        return remote_manifest(self.bucket, self.folder, self.objects[MANIFEST])

    @cached_property
    def files(self) -> list[RemoteFile]:
        return remote_files(self.bucket, self.folder, self.manifest, self.objects)

    def contains(self, other: "RemoteSegment") -> bool:
        return self.first <= other.first and other.last <= self.last


class RemoteFolder:
    """One log's objects as they were listed.

    `segments` hold each event once. `unused` are no part of the log: a merged segment has superseded them, or they have
    no manifest yet.
    """

    def __init__(self, bucket: Bucket, key: str, objects: Mapping[str, Listed]) -> None:
        self.bucket = bucket
        self.key = key
        self.objects = objects
        self.markers: defaultdict[str, list[int]] = defaultdict(list)
        found: defaultdict[tuple[int, int], dict[str, Listed]] = defaultdict(dict)
        for name, listed in objects.items():
            if match := _OBJECT.fullmatch(name):
                found[int(match[1]), int(match[2])][match[3]] = listed
            elif match := _MARKER.fullmatch(name):
                self.markers[match[2]].append(int(match[1]))
        self.segments: list[RemoteSegment] = []
        self.unused: list[RemoteSegment] = []
        for first, last in sorted(found, key=lambda span: (span[0], -span[1])):
            segment = RemoteSegment(bucket, key, first, last, found[first, last])
            (self.segments if MANIFEST in segment.objects and last > self.last else self.unused).append(segment)

    @property
    def last(self) -> int:
        return self.segments[-1].last if self.segments else 0

    @property
    def unfinished(self) -> bool:
        """Whether the run had more to send when it was last synced."""
        return max(self.markers["expected"], default=0) > self.last

    def segment(self, first: int, last: int) -> RemoteSegment:
        """Return the segment of these parts, with whatever objects it has, which may be none."""
        known = (one for one in (*self.segments, *self.unused) if (one.first, one.last) == (first, last))
        return next(known, RemoteSegment(self.bucket, self.key, first, last, {}))

    def first_absent(self) -> int:
        """Return the number of the first part that no segment holds."""
        number = 1
        for segment in self.segments:
            if segment.first > number:
                break
            number = segment.last + 1
        return number

    def relisted(self) -> "RemoteFolder":
        """List the log's objects again, and return them as they are now."""
        return RemoteFolder(self.bucket, self.key, self.bucket.objects(self.key))

    def damage(self) -> DamagedError | None:
        """Return an error that says what is wrong with the sequence of parts, or None if it is sound."""
        url = self.bucket.url / self.key
        if self.markers["journal"]:
            return DamagedError(f"{url} has a journal, which is not read by URL. Fill a bucket with: obench sync URL")
        if (absent := self.first_absent()) <= max([self.last, *self.markers["last"]]):
            return DamagedError(f"{url} is damaged: segment {absent:06d} is missing.")
        for one, following in pairwise(self.segments):
            if following.first <= one.last:
                return DamagedError(f"{url} is damaged: segment {following.first:06d} overlaps another.")
        return None


def list_folders(bucket: Bucket, top: str) -> dict[str, RemoteFolder]:
    """List the logs under `top`, which is `runs` or `checks`, by name. What lies in `top` itself has the name ""."""
    found: defaultdict[str, dict[str, Listed]] = defaultdict(dict)
    for key, listed in bucket.objects(top).items():
        if _OBJECT.fullmatch(key) or "/" not in key:
            found[""][key] = listed
        else:
            name, _, rest = key.partition("/")
            found[name][rest] = listed
    return {name: RemoteFolder(bucket, f"{top}/{name}".rstrip("/"), found[name]) for name in sorted(found)}


class RemoteLog(Log):
    """A log that is read from a bucket. It fetches its manifests at once, and any other file when that is read."""

    def __init__(self, name: str, folder: RemoteFolder) -> None:
        super().__init__(name, [])
        self._read_from(folder)

    def reload(self) -> None:
        self.memo.clear()
        self._read_from(self._folder.relisted())

    def other_run(self, run_id: str) -> Log:
        return RemoteLog(run_id, RemoteFolder(self._folder.bucket, f"runs/{run_id}", {}).relisted())

    def _refresh(self) -> bool:
        folder = self._folder.relisted()
        changed = bool(folder.segments) and folder.objects != self._folder.objects
        if changed:
            self._read_from(folder)
        return changed

    def _read_from(self, folder: RemoteFolder) -> None:
        if folder.damage():  # a listing takes time, and may have a later part without the one written just before
            folder = folder.relisted()
        if damage := folder.damage():
            raise damage
        self._set_files([file for segment in folder.segments for file in segment.files])
        self.recording = folder.unfinished
        self._folder = folder
