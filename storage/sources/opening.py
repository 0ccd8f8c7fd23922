"""From what a user names to a source."""

import os
from pathlib import Path

from observerbench.storage import disk
from observerbench.storage.sources.archive import Archive, is_archive
from observerbench.storage.sources.folder_store import FolderStore
from observerbench.storage.sources.source import Source, StorePath
from observerbench.storage.sources.zipped import unpacked


def store_path(path: StorePath | None) -> Path:
    """The given path, else `OBENCH_STORE`, else `data/store`."""
    return Path(path or os.environ.get("OBENCH_STORE") or "data/store").expanduser()


def open_source(name: StorePath | None, *, create: bool = False) -> Source:
    """With `create`, a store to write to, which is made if it is not there."""
    path = store_path(name)
    with disk.translated("open the store", path):
        folder = unpacked(path.absolute()) if path.is_file() else path.absolute()
        source = Archive(path, folder) if is_archive(folder) else FolderStore(path)
        if create:
            disk.make_folder(source.folder("runs").path)
        elif isinstance(source, FolderStore):
            source.check_exists()
    return source
