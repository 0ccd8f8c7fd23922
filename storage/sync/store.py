"""A sync of a whole store. A run that is damaged or in conflict is named, and does not stop the others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from observerbench.schemas.errors import InputError, StorageError, UnreadableError, warn
from observerbench.storage.disk import user_path
from observerbench.storage.manifest import MANIFEST
from observerbench.storage.remote.bucket import Bucket, concurrently
from observerbench.storage.remote.failures import RefusedError
from observerbench.storage.remote.log import RemoteFolder, list_folders
from observerbench.storage.sources.folder_store import FolderStore
from observerbench.storage.sync.checks import sync_checks
from observerbench.storage.sync.runs import ConflictError, RunPlan, SealedRun, commit_run, plan_run, sealed_run
from observerbench.storage.sync.tidy import delete_superseded
from observerbench.storage.sync.upload import Upload
from observerbench.storage.table_file import TableFile

_RUNS_AT_ONCE = 64
_PROBE = ".create-probe"


@dataclass
class Synced:
    """What a sync did.

    `runs` got new events, and `waiting` have some that are not sealed yet. `checks` were sent too, and all of it came
    to `files` Parquet files of `bytes`. `segments_deleted` had been superseded. `failures` says what is wrong with
    each run that is damaged or in conflict.
    """

    runs: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    checks: int = 0
    files: int = 0
    bytes: int = 0
    segments_deleted: int = 0
    failures: list[str] = field(default_factory=list)


def sync_source(store: FolderStore, bucket: Bucket, progress: Callable[[int], None]) -> Synced:
    """Send what is sealed and new in a store to a bucket. `progress` is called with the size of each file sent."""
    if bucket.url.is_http:
        raise InputError(f"{bucket.url} can only be read. For an S3 server, set AWS_ENDPOINT_URL and name s3://BUCKET.")
    if bucket.url.is_hub_repository:
        raise InputError(
            f"Cannot sync to {bucket.url}: each file would be a commit, and the Hub refuses many at once. Export with "
            "obench export --all --out FOLDER, and send that with: hf upload REPOSITORY FOLDER . --repo-type dataset"
        )
    if bucket.url.scheme == "file" and _is_inside_store(store, bucket.url.place):
        raise InputError(f"{bucket.url} is the store itself, or among its logs. Sync to a folder of its own.")
    if bucket.objects(MANIFEST):
        raise InputError(f"{bucket.url} holds an archive. Sync to a prefix of its own.")
    sync, held, run_ids = _Sync(store, bucket, progress), list_folders(bucket, "runs"), store.run_ids()
    for start in range(0, len(run_ids), _RUNS_AT_ONCE):
        with store.pinned():
            sync.send_runs(run_ids[start : start + _RUNS_AT_ONCE], held)
    for folder in store.check_folders():
        with sync.collecting_failures(), store.pinned():
            sync.done.checks += sync_checks(folder, bucket, sync.send_files)
    try:
        sync.done.segments_deleted = sum(concurrently(sync.tidy, sync.agreed))
    except RefusedError as error:
        warn(f"Everything was sent, but what it supersedes stays. {error}")
    sync.done.failures.sort()
    return sync.done


def _is_inside_store(store: FolderStore, place: str) -> bool:
    """Return whether a folder is the store itself, or lies among its logs."""
    target, root = user_path(place).resolve(), store.location.resolve()
    return target == root or any(target.is_relative_to(root / name) for name in ("runs", "checks"))


def _check_create_only(bucket: Bucket) -> None:
    """Refuse a service that overwrites an object when it is asked to create it only if it is absent.

    Syncs take no lock, so on such a service one machine's manifest could silently replace another's.
    """
    if bucket.url.scheme == "file":  # a hard link never replaces a file
        return
    if bucket.create(_PROBE, b"") and bucket.create(_PROBE, b""):
        raise StorageError(
            f"Cannot sync to {bucket.url}: its server or client library overwrites an object that it is asked to "
            "create only if absent, so two syncs could lose each other's work. No run was sent. Upgrade the server "
            "and its fsspec package, or use another service."
        )


class _Sync:
    """One sync under way. `done` is its report, and `agreed` are the bucket's runs that had no conflict with ours."""

    def __init__(self, store: FolderStore, bucket: Bucket, progress: Callable[[int], None]) -> None:
        self.done = Synced()
        self.agreed: list[RemoteFolder] = []
        self._store = store
        self._bucket = bucket
        self._progress = progress
        self._probed = False

    def send_runs(self, run_ids: Sequence[str], held: Mapping[str, RemoteFolder]) -> None:
        """Send the files of these runs, and then their manifests. `held` is what the bucket had of each run."""
        pairs = []
        for run_id in run_ids:
            with self.collecting_failures():
                if (folder := self._store.run_folder(run_id)).path.is_dir():  # or it was removed meanwhile
                    local = sealed_run(folder)
                    pairs.append((local, held.get(run_id) or RemoteFolder(self._bucket, f"runs/{run_id}", {})))
                    if local.waiting:
                        self.done.waiting.append(run_id)
        plans = list(filter(None, concurrently(self._plan, pairs)))
        self.send_files([upload for plan in plans for upload in plan.uploads])
        self.done.runs += filter(None, concurrently(self._commit, plans))

    def send_files(self, uploads: list[Upload]) -> None:
        """Send the Parquet files of these uploads, several at once. Their manifests are the caller's to write."""
        if not self._probed and any(upload.is_new for upload in uploads):
            _check_create_only(self._bucket)
            self._probed = True

        def send(job: tuple[str, TableFile]) -> int:
            key, file = job
            self._bucket.upload(key, file.path)
            self._progress(file.entry.size)
            return file.entry.size

        sizes = concurrently(send, [job for upload in uploads for job in upload.files.items()])
        self.done.files += len(sizes)
        self.done.bytes += sum(sizes)

    def tidy(self, remote: RemoteFolder) -> int:
        with self.collecting_failures():
            return delete_superseded(remote)
        return 0

    @contextmanager
    def collecting_failures(self) -> Iterator[None]:
        """Report a run that is damaged or in conflict, and go on with the others."""
        try:
            yield
        except (UnreadableError, ConflictError) as error:
            self.done.failures.append(str(error))

    def _plan(self, pair: tuple[SealedRun, RemoteFolder]) -> RunPlan | None:
        with self.collecting_failures():
            return plan_run(*pair)
        return None

    def _commit(self, plan: RunPlan) -> str | None:
        """Write a run's manifests, and return its id if the bucket got anything new of it."""
        with self.collecting_failures():
            changed = commit_run(plan) or any(upload.files for upload in plan.uploads)
            self.agreed.append(plan.remote)
            return plan.remote.key.removeprefix("runs/") if changed else None
        return None
