"""Bringing the bucket's copy of one run up to this store's."""

from contextlib import suppress
from dataclasses import dataclass, field

from observerbench.schemas.errors import ObenchError, StorageError
from observerbench.storage import disk
from observerbench.storage.compact import Compaction, seal_dead
from observerbench.storage.folder import LogFolder, Part
from observerbench.storage.manifest import MANIFEST, load_manifest
from observerbench.storage.remote.log import RemoteFolder
from observerbench.storage.sync.upload import Upload, plan_repair, plan_upload
from observerbench.storage.table_file import sealed_files


class ConflictError(ObenchError):
    """Two copies of a run have each gone their own way."""


@dataclass(frozen=True, slots=True)
class SealedRun:
    """What a local run has ready to send.

    `parts` are the sealed ones before its first journal. `waiting` says that others follow them, and `recording` that
    a process is still writing the run.
    """

    parts: list[Part]
    waiting: bool
    recording: bool


@dataclass
class RunPlan:
    """The uploads that one run needs. `origins` has a digest of each local part, which tells one copy from another."""

    remote: RemoteFolder
    local: SealedRun
    origins: dict[str, str] = field(default_factory=dict)
    uploads: list[Upload] = field(default_factory=list)


def sealed_run(folder: LogFolder) -> SealedRun:
    """Seal what a crash has left, and return the parts that can be sent."""
    with disk.translated("read", folder.path):
        if any(folder.path.glob("*.journal")):
            with suppress(StorageError), disk.translated("seal", folder.path):  # a read-only store's journals wait
                seal_dead(folder, Compaction())
        with folder.lock_to_read():
            listing = folder.listing()
            recording = folder.is_recording(listing)
    folder.check_sequence(listing)
    count = next((place for place, part in enumerate(listing.parts) if not part.sealed), len(listing.parts))
    return SealedRun(listing.parts[:count], count < len(listing.parts), recording)


def plan_run(local: SealedRun, remote: RemoteFolder) -> RunPlan:
    """Work out what the bucket lacks of a run, or raise `ConflictError` if it holds another copy's parts."""
    plan = RunPlan(remote, local)
    for part in local.parts:
        origins = load_manifest(part.path / MANIFEST).parts(part.first)
        plan.origins |= origins
        target = remote.segment(part.first, part.last)
        touched = [other for other in remote.segments if other.first <= part.last and part.first <= other.last]
        if any(other is target for other in touched):
            plan.uploads.append(plan_repair(target, sealed_files(part.path)))
        elif all(map(target.contains, touched)):
            plan.uploads.append(plan_upload(target, sealed_files(part.path), origins))
        elif part.last > remote.last:  # the two copies were compacted differently
            raise _conflict(remote)
    _check_agreement(plan, remote)
    return plan


def commit_run(plan: RunPlan) -> bool:
    """Write the manifests of a run whose files have been sent, in order, and return whether there were any."""
    remote, new = plan.remote, [upload for upload in plan.uploads if upload.is_new]
    last = plan.local.parts[-1].last if plan.local.parts else 0
    if last and (plan.local.recording or len(new) > 1):
        _advance_marker(remote, "expected", last + 1 if plan.local.recording else last)
    for upload in new:
        if not upload.commit():
            _check_agreement(plan, remote.relisted())
    if last:
        _advance_marker(remote, "last", last)
    return bool(new)


def _advance_marker(remote: RemoteFolder, kind: str, number: int) -> None:
    """Write the marker of this kind, unless the bucket has one that is as late."""
    if number > max(remote.markers[kind], default=0):
        remote.bucket.create(f"{remote.key}/{number:06d}.{kind}", b"")


def _check_agreement(plan: RunPlan, remote: RemoteFolder) -> None:
    """Raise `ConflictError` if the bucket has a part that differs from ours of the same number."""
    for segment in remote.segments:
        if any(plan.origins.get(number, one) != one for number, one in segment.manifest.parts(segment.first).items()):
            raise _conflict(remote)


def _conflict(remote: RemoteFolder) -> ConflictError:
    return ConflictError(
        f"{remote.bucket.url / remote.key} came from another copy of that run, and the two have changed apart. "
        "Neither was touched. Sync this store to another URL, or move the run with obench export and obench import."
    )
