"""An import: telling an archive from a Minari dataset."""

import os
from collections.abc import Callable
from pathlib import Path

from observerbench.datasets.archive.reader import import_archive
from observerbench.datasets.minari.importing import import_minari
from observerbench.datasets.minari.location import find_data
from observerbench.datasets.remote import fetched_minari
from observerbench.datasets.results import Imported
from observerbench.replay.options import MakeEnv
from observerbench.schemas.errors import InputError
from observerbench.storage.disk import user_path
from observerbench.storage.sources.archive import Archive
from observerbench.storage.sources.opening import open_source, open_url
from observerbench.storage.sources.source import StorePath
from observerbench.storage.urls import Url, as_url


def import_path(
    source: str | os.PathLike[str],
    store: StorePath | None,
    progress: Callable[[int], None] = lambda steps: None,
    make_env: MakeEnv | None = None,
) -> Imported:
    if url := as_url(source):
        return _import_url(url, store, progress, make_env)
    path = user_path(source)
    if (data := find_data(path)) is not None:
        return import_minari(data, store, progress, make_env)
    if not path.exists():
        raise InputError(f"There is no archive or Minari dataset at {path}, and no local Minari dataset has that id.")
    if (path / "runs").is_dir():
        raise _is_a_store(path)
    if path.is_dir() and not (path / "manifest.json").exists() and not (path / "data" / "runs").is_dir():
        raise InputError(f"{path} is not an archive (with a manifest.json) or a Minari dataset (data/metadata.json).")
    if not isinstance(archive := open_source(path), Archive):
        raise InputError(f"{path} is not an archive: it has no manifest.json.")
    return import_archive(archive, store, progress)


def _import_url(
    url: Url, store: StorePath | None, progress: Callable[[int], None], make_env: MakeEnv | None
) -> Imported:
    with fetched_minari(url) as data:
        if data is not None:
            return import_minari(data, store, progress, make_env)
    if not isinstance(archive := open_url(url), Archive):
        raise _is_a_store(url)
    return import_archive(archive, store, progress)


def _is_a_store(path: Path | Url) -> InputError:
    return InputError(f"{path} is a store. Export from it first: obench export --all --store {path} --out PATH")
