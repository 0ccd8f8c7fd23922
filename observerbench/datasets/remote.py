"""Exports to a URL and Minari datasets from one. Both pass through a temporary folder."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from observerbench.datasets.minari.location import METADATA, dataset_folder
from observerbench.datasets.results import Exported
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.storage.manifest import MANIFEST
from observerbench.storage.remote.bucket import Bucket, TooLargeError, concurrently
from observerbench.storage.urls import Url

# The keys of each kind of export: the one that marks it and is sent first, the one that completes it, and all.
_Keys = tuple[str, str, str]
_FILE: _Keys = "", "", ""
_ARCHIVE: _Keys = "data/runs/run_starts.parquet", MANIFEST, r"manifest\.json|README\.md|data/[^/]+/[^/]+\.parquet"
_MINARI: _Keys = "data/main_data.hdf5", f"data/{METADATA}", r"data/(main_data\.hdf5|metadata\.json)"
_LITTER = {".gitattributes", ".DS_Store"}
_PLAIN_KEY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


def export_to_url(
    url: Url, write: Callable[[Path], Exported], *, format: str, dataset_id: str | None, overwrite: bool
) -> Exported:
    """`write` exports to a path. Until the last object is there, nothing at the URL reads as an export."""
    if url.is_http:
        raise InputError(f"{url} can only be read. Export to object storage, such as s3://lab/name.zip, or to a path.")
    zipped = url.name.lower().endswith(".zip")
    keys = _MINARI if dataset_id else _ARCHIVE if format == "archive" and not zipped else _FILE
    bucket = Bucket(url / dataset_folder(Path(), dataset_id).as_posix() if dataset_id else url)
    _replaced(bucket, keys, overwrite)
    with tempfile.TemporaryDirectory(prefix="obench-") as scratch:
        done = write(out := Path(scratch, "export.zip" if zipped else "export"))
        stale = _replaced(bucket, keys, overwrite)  # an export takes long enough for another to finish
        if keys is _FILE:
            bucket.upload("", out)
        else:
            _upload_folder(Path(done.path), bucket, keys, stale)
        for namespace in Path(dataset_id or "").parents[:-1]:
            Bucket(url).create(f"{namespace}/namespace_metadata.json", b"{}")
    return replace(done, path=str(bucket.url))


def _replaced(bucket: Bucket, keys: _Keys, overwrite: bool) -> set[str]:
    first, _, pattern = keys
    found = bucket.objects().keys() - _LITTER
    if found and not overwrite:
        raise InputError(f"{bucket.url} already exists. Choose another name, or replace it with --overwrite.")
    if found and not (first in found and all(re.fullmatch(pattern, key) for key in found)):
        raise InputError(f"{bucket.url} holds something other than an export of this kind, and is never overwritten.")
    return found


def _upload_folder(folder: Path, bucket: Bucket, keys: _Keys, stale: set[str]) -> None:
    first, last, _ = keys
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    for key in sorted(stale & {last}) + sorted(stale - files):
        bucket.delete(key)
    for stage in ({first}, files - {first, last}, {last}):
        concurrently(lambda key: bucket.upload(key, folder / key), stage)


@contextmanager
def fetched_minari(url: Url) -> Iterator[Path | None]:
    """A copy of the data folder of the Minari dataset at the URL, or None if there is none."""
    bucket = Bucket(url / "data")
    if url.is_http or not bucket.objects(METADATA):
        yield None
        return
    objects = bucket.objects()
    with tempfile.TemporaryDirectory(prefix="obench-") as scratch:
        data = Path(scratch, "data")

        def fetch(key: str) -> bool:
            try:
                return bucket.fetch(key, data / key, objects[key].size)
            except TooLargeError:
                return False

        if not all(concurrently(fetch, filter(_PLAIN_KEY.fullmatch, objects))):
            raise InputError(f"{url} changed while it was being fetched. Try again.")
        try:
            yield data
        except (InputError, DamagedError) as error:
            raise type(error)(str(error).replace(scratch, str(url))) from None
