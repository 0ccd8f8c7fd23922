"""Sending one segment: its files in any order, and then its manifest."""

from dataclasses import dataclass

from msgspec.structs import replace

from observerbench.storage.manifest import MANIFEST, Manifest, manifest_bytes
from observerbench.storage.remote.segments import Segment
from observerbench.storage.table_file import TableFile


@dataclass(frozen=True, slots=True)
class Upload:
    """`files` are those that the bucket lacks, by their keys there. They have been checked."""

    target: Segment
    manifest: Manifest
    files: dict[str, TableFile]

    @property
    def is_new(self) -> bool:
        """Otherwise it only restores files."""
        return MANIFEST not in self.target.objects

    def commit(self) -> bool:
        """Whether the manifest was written. If not, another sync wrote one first."""
        return self.target.bucket.create(self.target.folder + MANIFEST, manifest_bytes(self.manifest))


def plan_upload(target: Segment, files: list[TableFile], origins: dict[str, str]) -> Upload:
    named = {f"{file.entry.table}.{file.entry.sha256[:16]}.parquet": file for file in files}
    held = {name: listed.size for name, listed in target.objects.items()}
    missing = {target.folder + name: file for name, file in named.items() if held.get(name) != file.entry.size}
    for file in missing.values():
        file.check()  # so that damage is never passed on
    return Upload(target, Manifest([replace(file.entry, path=name) for name, file in named.items()], origins), missing)


def plan_repair(target: Segment, files: list[TableFile]) -> Upload:
    """Of a segment that is there, the files that are gone or have the wrong size, as far as we have them."""
    ours = {file.entry.sha256: file for file in files}
    lost = (file for file in target.files if not file.looks_whole and file.entry.sha256 in ours)
    missing = {file.key: ours[file.entry.sha256] for file in lost}
    for file in missing.values():
        file.check()
    return Upload(target, target.manifest, missing)
