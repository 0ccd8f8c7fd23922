"""From what a user names to a source."""

import os
import re
from pathlib import Path

from observerbench.schemas.errors import InputError
from observerbench.storage import disk
from observerbench.storage.folder import READERS_LOCK
from observerbench.storage.sources.archive import Archive, is_archive
from observerbench.storage.sources.folder_store import FolderStore
from observerbench.storage.sources.source import Source, StorePath
from observerbench.storage.sources.zipped import unpacked


def store_path(path: StorePath | None) -> Path:
    """The given path, else `OBENCH_STORE`, else `data/store`."""
    name = os.fspath(path or os.environ.get("OBENCH_STORE") or "data/store")
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", name):  # a Path keeps only one of the two slashes
        raise InputError(
            f"{name} is a URL, and only a folder can be written to. Record into one, and copy it there: obench sync URL"
        )
    return disk.user_path(name)


def open_source(name: StorePath | None, *, create: bool = False) -> Source:
    """With `create`, a store to write to, which is made if it is not there."""
    path = store_path(name)
    with disk.translated("open the store", path):
        folder = unpacked(path.absolute()) if path.is_file() else path.absolute()
        source = Archive(path, folder) if is_archive(folder) else FolderStore(path)
        if create:
            disk.make_folder(source.folder("runs").path)
            os.close(os.open(source.location / READERS_LOCK, os.O_RDONLY | os.O_CREAT, 0o666))
        elif isinstance(source, FolderStore):
            source.check_exists()
    return source
