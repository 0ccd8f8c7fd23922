"""Sealed files in a bucket, each fetched into the cache when it is first read."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow.parquet as pq

from observerbench.schemas.errors import DamagedError, UnreadableError
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.format import MAX_MANIFEST_BYTES
from observerbench.storage import disk, private
from observerbench.storage.cache.downloads import ANY_RUN, download_path
from observerbench.storage.cache.eviction import note_download, reading_downloads
from observerbench.storage.cache.folders import mark_used, prepare
from observerbench.storage.manifest import MANIFEST, Entry, Manifest, load_manifest
from observerbench.storage.remote.bucket import Bucket, Listed, TooLargeError, concurrently
from observerbench.storage.table_file import TableFile

_RUN_ID = re.compile(r"[a-z0-9]{10}")


class RemoteFile(TableFile):
    """A Parquet file in a bucket, with `path` as its place in the cache.

    An object that was written again has another place, and so is fetched and hashed again.
    """

    def __init__(self, entry: Entry, bucket: Bucket, key: str, listed: Listed | None) -> None:
        identity = entry.sha256 + (listed.stamp if listed else "")
        super().__init__(entry, download_path(identity, _runs_in(key, entry.episodes)))
        self.key = key
        self._bucket = bucket
        self._listed = listed

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteFile, (self.entry, self._bucket, self.key, self._listed)

    @property
    def looks_whole(self) -> bool:
        return self._listed is not None and self._listed.size == self.entry.size

    def check_size(self) -> object:
        """Check the listed size of the object, without fetching it."""
        if self._listed is None:
            raise self._damage("it is missing")
        if not self.looks_whole:
            raise self._damage(f"it has {self._listed.size:,} bytes, and its manifest says {self.entry.size:,}")
        with suppress(DamagedError):
            return super().check_size()
        return object()

    def check_hash(self) -> object:
        with reading_downloads():
            stamp = self._fetch_unless_sound()
            mark_used(self.path.parent)
        return stamp

    def loaded(self) -> TableFile:
        with reading_downloads():
            return super().loaded()

    @contextmanager
    def _parquet(
        self, metadata: pq.FileMetaData | None, dictionaries: Sequence[int] = ()
    ) -> Iterator[pq.ParquetReader]:
        """Open the file, which is fetched again if it has left the cache since it was checked."""
        with reading_downloads():
            self._fetch_unless_sound()
            with super()._parquet(metadata, dictionaries) as parquet:
                yield parquet

    def _fetch_unless_sound(self) -> object:
        self.check_size()
        with suppress(DamagedError):  # a cache that is empty or damaged says nothing of the object
            return super().check_hash()
        with _fetching_to(self.path):
            try:
                if not self._bucket.fetch(self.key, self.path, self.entry.size):
                    raise self._damage("it is missing")
            except TooLargeError:
                raise self._damage(f"it has more than the {self.entry.size:,} bytes that its manifest says") from None
            _make_private(self.path)
            return super().check_hash()

    def _damage(self, fault: str) -> DamagedError:
        return DamagedError(f"{self._bucket.url / self.key} is damaged: {fault}.")


def remote_manifest(bucket: Bucket, folder: str, listed: Listed) -> Manifest:
    """Return the manifest of `folder`, which is empty or ends in a slash, from the cache or else the bucket."""
    path, url = download_path(listed.stamp, _runs_in(folder, None)), bucket.url / (folder + MANIFEST)
    with reading_downloads():
        mark_used(path.parent)
        with suppress(DamagedError):
            return load_manifest(path, url)
        with _fetching_to(path):
            if not fetch_manifest(bucket, folder, path):
                raise DamagedError(f"{url} is missing.")
            _make_private(path)
            return load_manifest(path, url)


def fetch_manifest(bucket: Bucket, folder: str, target: Path) -> bool:
    """Download the manifest of `folder` to `target`. Return False if there is none."""
    try:
        return bucket.fetch(folder + MANIFEST, target, MAX_MANIFEST_BYTES)
    except TooLargeError as error:
        raise DamagedError(str(error)) from None


def remote_files(bucket: Bucket, folder: str, manifest: Manifest, objects: Mapping[str, Listed]) -> list[RemoteFile]:
    return [RemoteFile(entry, bucket, folder + entry.path, objects.get(entry.path)) for entry in manifest.files]


def prefetch(files: Iterable[TableFile]) -> None:
    """Fetch the files that are not cached, several at once. Damage is reported when a file is then read."""

    def fetch(file: TableFile) -> None:
        with suppress(UnreadableError):
            file.check_hash()

    concurrently(fetch, [file for file in files if not file.path.exists()])


def _runs_in(key: str, episodes: tuple[str, str] | None) -> tuple[str, str]:
    """Return the lowest and highest run id that an object may hold, by its key in a store or else by its episodes."""
    if key.startswith("runs/"):
        first = last = key.split("/")[1]
    else:
        first, last = map(run_id_of, episodes or ANY_RUN)
    # They go into a folder's name, and a manifest may say anything.
    return (first, last) if _RUN_ID.fullmatch(first) and _RUN_ID.fullmatch(last) else ANY_RUN


def _make_private(path: Path) -> None:
    with disk.translated("write", path):
        path.chmod(private.FILE_MODE)


@contextmanager
def _fetching_to(path: Path) -> Iterator[None]:
    """Make a private place for a download, which is kept only if the block finds it sound."""
    prepare(path.parent.parent)
    with disk.translated("write", path):
        private.make_folder(path.parent)
    try:
        yield
    except DamagedError:
        path.unlink(missing_ok=True)
        raise
    with disk.translated("write", path):
        note_download(path.stat().st_size)
