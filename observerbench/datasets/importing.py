"""An import: telling an archive from a Minari dataset."""

import os
from collections.abc import Callable

from observerbench.datasets.archive.reader import import_archive
from observerbench.datasets.minari.importing import import_minari
from observerbench.datasets.minari.location import find_data
from observerbench.datasets.results import Imported
from observerbench.replay.options import MakeEnv
from observerbench.schemas.errors import InputError
from observerbench.storage.disk import user_path
from observerbench.storage.sources.archive import Archive
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath


def import_path(
    source: str | os.PathLike[str],
    store: StorePath | None,
    progress: Callable[[int], None] = lambda steps: None,
    make_env: MakeEnv | None = None,
) -> Imported:
    path = user_path(source)
    if (data := find_data(path)) is not None:
        return import_minari(data, store, progress, make_env)
    if not path.exists():
        raise InputError(f"There is no archive or Minari dataset at {path}, and no local Minari dataset has that id.")
    if (path / "runs").is_dir():
        raise InputError(f"{path} is a store. Export from it first: obench export --all --store {path} --out PATH")
    if path.is_dir() and not (path / "manifest.json").exists() and not (path / "data" / "runs").is_dir():
        raise InputError(f"{path} is not an archive (with a manifest.json) or a Minari dataset (data/metadata.json).")
    if not isinstance(archive := open_source(path), Archive):
        raise InputError(f"{path} is not an archive: it has no manifest.json.")
    return import_archive(archive, store, progress)
