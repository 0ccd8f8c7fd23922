"""From what a user names to a source."""

import os
from pathlib import Path

from observerbench.schemas.errors import InputError
from observerbench.storage import disk
from observerbench.storage.folder import READERS_LOCK
from observerbench.storage.remote.bucket import Bucket
from observerbench.storage.sources.archive import Archive, is_archive
from observerbench.storage.sources.folder_store import FolderStore
from observerbench.storage.sources.remote_archive import remote_archive
from observerbench.storage.sources.remote_store import RemoteStore
from observerbench.storage.sources.source import Source, StorePath
from observerbench.storage.sources.zipped import unpacked
from observerbench.storage.table_file import sealed_files
from observerbench.storage.urls import Url, as_url, read_only


def store_path(path: StorePath | None) -> Path:
    """Return the store to write to: the given path, else `OBENCH_STORE`, else `data/store`."""
    if url := as_url(name := _named(path)):
        raise InputError(read_only(url))
    return disk.user_path(name)


def open_source(name: StorePath | None, *, create: bool = False) -> Source:
    """Open a store, an archive or a URL. With `create`, open a store to write to, and make it if need be."""
    if not create and (url := as_url(_named(name))):
        return open_url(url)
    path = store_path(name)
    with disk.translated("open the store", path):
        folder = unpacked(path.absolute()) if path.is_file() else path.absolute()
        source = Archive(path, sealed_files(folder)) if is_archive(folder) else FolderStore(path)
        if create:
            disk.make_folder(source.folder("runs").path)
            os.close(os.open(source.location / READERS_LOCK, os.O_RDONLY | os.O_CREAT, 0o666))
        elif isinstance(source, FolderStore):
            source.check_exists()
    return source


def open_url(url: Url) -> Source:
    bucket = Bucket(url)
    if archive := remote_archive(bucket):
        return archive
    store = RemoteStore(bucket)
    store.check_exists()
    return store


def _named(path: StorePath | None) -> StorePath:
    return path or os.environ.get("OBENCH_STORE") or "data/store"
