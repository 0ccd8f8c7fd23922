"""Sending one segment: its files in any order, and then its manifest."""

from dataclasses import dataclass

from msgspec.structs import replace

from observerbench.storage.manifest import MANIFEST, Manifest, manifest_bytes
from observerbench.storage.remote.log import RemoteSegment
from observerbench.storage.table_file import TableFile


@dataclass(frozen=True, slots=True)
class Upload:
    """What to send of one segment. `files` are those that the bucket lacks, by key, and have been checked."""

    target: RemoteSegment
    manifest: Manifest
    files: dict[str, TableFile]

    @property
    def is_new(self) -> bool:
        """Whether the bucket lacks the segment. If not, the upload only restores lost files."""
        return MANIFEST not in self.target.objects

    def commit(self) -> bool:
        """Write the manifest, and return False if another sync wrote one first."""
        return self.target.bucket.create(self.target.folder + MANIFEST, manifest_bytes(self.manifest))


def plan_upload(target: RemoteSegment, files: list[TableFile], origins: dict[str, str]) -> Upload:
    """Plan a new segment, leaving out the files that an earlier, interrupted sync has sent."""
    named = {f"{file.entry.table}.{file.entry.sha256[:16]}.parquet": file for file in files}
    held = {name: listed.size for name, listed in target.objects.items()}
    missing = {target.folder + name: file for name, file in named.items() if held.get(name) != file.entry.size}
    for file in missing.values():
        file.check()  # so that damage is never passed on
    return Upload(target, Manifest([replace(file.entry, path=name) for name, file in named.items()], origins), missing)


def plan_repair(target: RemoteSegment, files: list[TableFile]) -> Upload:
    """Plan to restore those files of a segment in the bucket that are gone or have the wrong size, if we have them."""
    ours = {file.entry.sha256: file for file in files}
    lost = (file for file in target.files if not file.looks_whole and file.entry.sha256 in ours)
    missing = {file.key: ours[file.entry.sha256] for file in lost}
    for file in missing.values():
        file.check()
    return Upload(target, target.manifest, missing)
