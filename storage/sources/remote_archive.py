"""An archive at a URL. A folder's files are fetched as they are read, and a zip is fetched whole."""

import tempfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from observerbench.schemas.errors import InputError
from observerbench.storage.cache.eviction import reading_downloads
from observerbench.storage.manifest import MANIFEST, load_manifest
from observerbench.storage.remote.bucket import Bucket, Listed, TooLargeError
from observerbench.storage.remote.failures import RefusedError
from observerbench.storage.remote.files import fetch_manifest, remote_files
from observerbench.storage.sources.archive import Archive
from observerbench.storage.sources.zipped import MAX_UNPACKED_BYTES, is_zip, unpacked
from observerbench.storage.table_file import sealed_files


class _RemoteArchive(Archive):
    """An archive whose files are fetched into the cache."""

    def pinned(self) -> AbstractContextManager[None]:
        return reading_downloads()


def remote_archive(bucket: Bucket) -> Archive | None:
    """Open the archive at a URL, or return None if there is none and a store may be there instead."""
    url = bucket.url
    with tempfile.TemporaryDirectory(prefix="obench-") as scratch:
        fetched = Path(scratch, "download")
        if url.name.lower().endswith(".zip"):
            if not _fetch_zip(bucket, fetched):
                raise InputError(f"There is no archive at {url}.")
            return _open_zip(bucket, fetched)
        if not url.is_http:
            return _open_folder(bucket, fetched) if bucket.objects(MANIFEST) else None
        with suppress(RefusedError):  # as many servers answer for a folder
            if _fetch_zip(bucket, fetched) and is_zip(fetched):
                return _open_zip(bucket, fetched)
        return _open_folder(bucket, fetched)


def _open_folder(bucket: Bucket, scratch: Path) -> Archive:
    if not fetch_manifest(bucket, "", scratch):
        raise InputError(f"{bucket.url} is not an archive: it is no zip, and has no {MANIFEST}.")
    manifest = load_manifest(scratch, bucket.url / MANIFEST)
    # HTTP lists nothing, so its files are taken to be there until they are fetched.
    objects = (
        {entry.path: Listed(entry.size, "") for entry in manifest.files} if bucket.url.is_http else bucket.objects()
    )
    return _RemoteArchive(bucket.url, remote_files(bucket, "", manifest, objects))


def _fetch_zip(bucket: Bucket, target: Path) -> bool:
    try:
        return bucket.fetch("", target, MAX_UNPACKED_BYTES)
    except TooLargeError as error:
        raise InputError(f"{error} If you trust it, download and unzip it yourself.") from None


def _open_zip(bucket: Bucket, path: Path) -> Archive:
    return Archive(bucket.url, sealed_files(unpacked(path, bucket.url)))
