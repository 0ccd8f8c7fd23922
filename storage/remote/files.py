"""Sealed files in a bucket, each fetched into the cache when it is first read."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from observerbench.schemas.errors import DamagedError, UnreadableError
from observerbench.schemas.format import MAX_MANIFEST_BYTES
from observerbench.storage.cache import downloads_folder
from observerbench.storage.manifest import MANIFEST, Entry, Manifest, load_manifest
from observerbench.storage.remote.bucket import Bucket, Listed, TooLargeError, concurrently
from observerbench.storage.table_file import TableFile


class RemoteFile(TableFile):
    """A Parquet file in a bucket, with `path` as its place in the cache.

    An object that was written again has another place, and so is fetched and hashed again.
    """

    def __init__(self, entry: Entry, bucket: Bucket, key: str, listed: Listed | None) -> None:
        super().__init__(entry, _cached(entry.sha256 + (listed.stamp if listed else "")))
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
        self.check_size()
        with suppress(DamagedError):  # a cache that is empty or damaged says nothing of the object
            return super().check_hash()
        with _kept_if_sound(self.path):
            try:
                if not self._bucket.fetch(self.key, self.path, self.entry.size):
                    raise self._damage("it is missing")
            except TooLargeError:
                raise self._damage(f"it has more than the {self.entry.size:,} bytes that its manifest says") from None
            return super().check_hash()

    def _damage(self, fault: str) -> DamagedError:
        return DamagedError(f"{self._bucket.url / self.key} is damaged: {fault}.")


def remote_manifest(bucket: Bucket, folder: str, listed: Listed) -> Manifest:
    """Return the manifest of `folder`, which is empty or ends in a slash, from the cache or else the bucket."""
    path, url = _cached(listed.stamp), bucket.url / (folder + MANIFEST)
    with suppress(DamagedError):
        return load_manifest(path, url)
    with _kept_if_sound(path):
        if not fetch_manifest(bucket, folder, path):
            raise DamagedError(f"{url} is missing.")
        return load_manifest(path, url)


def fetch_manifest(bucket: Bucket, folder: str, target: Path) -> bool:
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


def _cached(identity: str) -> Path:
    name = xxh3_128_hexdigest(ascii(identity).encode())
    return downloads_folder() / name[:2] / name


@contextmanager
def _kept_if_sound(path: Path) -> Iterator[None]:
    try:
        yield
    except DamagedError:
        path.unlink(missing_ok=True)
        raise
