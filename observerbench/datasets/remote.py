"""Exports to a URL and Minari datasets from one. Both pass through a temporary folder."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from observerbench.datasets.minari.location import METADATA, dataset_folder
from observerbench.datasets.results import Exported
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.storage.manifest import MANIFEST
from observerbench.storage.remote.bucket import Bucket, TooLargeError, concurrently
from observerbench.storage.urls import Url


class _ExportKeys(NamedTuple):
    """The keys of one kind of export. `first` marks it as ours, `last` completes it, and all match `pattern`."""

    first: str
    last: str
    pattern: str


_FILE = _ExportKeys("", "", "")
_ARCHIVE = _ExportKeys("data/runs/run_starts.parquet", MANIFEST, r"manifest\.json|README\.md|data/[^/]+/[^/]+\.parquet")
_MINARI = _ExportKeys("data/main_data.hdf5", f"data/{METADATA}", r"data/(main_data\.hdf5|metadata\.json)")
_LITTER = {".gitattributes", ".DS_Store"}
_PLAIN_KEY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


def export_to_url(
    url: Url, write: Callable[[Path], Exported], *, format: str, dataset_id: str | None, overwrite: bool
) -> Exported:
    """Export with `write` to a temporary path, and upload that. Until the last object is there, it is no export."""
    if url.is_http:
        raise InputError(f"{url} can only be read. Export to object storage, such as s3://lab/name.zip, or to a path.")
    zipped = url.name.lower().endswith(".zip")
    layout = _MINARI if dataset_id else _ARCHIVE if format == "archive" and not zipped else _FILE
    if url.is_hub_repository and layout is not _FILE:
        raise InputError(
            f"Cannot export a folder to {url}: each file would be a commit, and the Hub refuses many at once. Export "
            "to a local folder, and send that with: hf upload REPOSITORY FOLDER . --repo-type dataset"
        )
    bucket = Bucket(url / dataset_folder(Path(), dataset_id).as_posix() if dataset_id else url)
    _keys_to_replace(bucket, layout, overwrite)
    with tempfile.TemporaryDirectory(prefix="obench-") as scratch:
        done = write(out := Path(scratch, "export.zip" if zipped else "export"))
        stale = _keys_to_replace(bucket, layout, overwrite)  # an export takes long enough for another to finish
        if layout is _FILE:
            bucket.upload("", out)
        else:
            _upload_folder(Path(done.path), bucket, layout, stale)
        for namespace in Path(dataset_id or "").parents[:-1]:
            Bucket(url).create(f"{namespace}/namespace_metadata.json", b"{}")
    return replace(done, path=str(bucket.url))


def _keys_to_replace(bucket: Bucket, layout: _ExportKeys, overwrite: bool) -> set[str]:
    """Return the keys of the export that is already there. Raise if what is there may not be overwritten."""
    found = bucket.objects().keys() - _LITTER
    if found and not overwrite:
        raise InputError(f"{bucket.url} already exists. Choose another name, or replace it with --overwrite.")
    if found and not (layout.first in found and all(re.fullmatch(layout.pattern, key) for key in found)):
        raise InputError(f"{bucket.url} holds something other than an export of this kind, and is never overwritten.")
    return found


def _upload_folder(folder: Path, bucket: Bucket, layout: _ExportKeys, stale: set[str]) -> None:
    """Delete the `stale` keys of an earlier export, and send the folder's files, the completing one last."""
    first, last = layout.first, layout.last
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    for key in sorted(stale & {last}) + sorted(stale - files):
        bucket.delete(key)
    for stage in ({first}, files - {first, last}, {last}):
        concurrently(lambda key: bucket.upload(key, folder / key), stage)


@contextmanager
def fetched_minari(url: Url) -> Iterator[Path | None]:
    """Yield a temporary copy of the data folder of the Minari dataset at the URL, or None if there is none."""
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
