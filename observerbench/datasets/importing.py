"""An import: telling an archive, a Minari dataset and a D4RL file apart, and saying what to do with anything else."""

import os
from collections.abc import Callable
from pathlib import Path, PurePath

from observerbench.datasets.archive.reader import import_archive
from observerbench.datasets.d4rl import D4rlOptions, import_d4rl
from observerbench.datasets.minari.importing import import_minari
from observerbench.datasets.minari.location import find_data
from observerbench.datasets.remote import fetched_minari
from observerbench.datasets.results import Imported
from observerbench.replay.options import MakeEnv
from observerbench.schemas.errors import InputError
from observerbench.storage import disk
from observerbench.storage.sources.archive import Archive
from observerbench.storage.sources.opening import open_source, open_url
from observerbench.storage.sources.source import StorePath
from observerbench.storage.sources.zipped import is_zip
from observerbench.storage.urls import Url, as_url

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")
_OTHER_FORMATS = {
    ".csv": "a CSV file",
    ".tsv": "a TSV file",
    ".parquet": "one Parquet file",
    ".xlsx": "a spreadsheet",
    ".npz": "a file of NumPy arrays",
    ".npy": "a NumPy array",
    ".pkl": "a pickle",
    ".pt": "a PyTorch file",
    ".pth": "a PyTorch file",
}


def import_path(
    source: str | os.PathLike[str],
    store: StorePath | None,
    progress: Callable[[int], None] = lambda steps: None,
    make_env: MakeEnv | None = None,
    options: D4rlOptions | None = None,
) -> Imported:
    """Add what the store lacks of the dataset that `source` names. `options` are for an HDF5 file only."""
    options = options or D4rlOptions()
    if url := as_url(source):
        _refuse_options(url, options)
        return _import_url(url, store, progress, make_env)
    path = disk.user_path(source)
    if (data := find_data(path)) is not None:
        _refuse_options(path, options)
        return import_minari(data, store, progress, make_env)
    if not path.exists():
        raise InputError(f"There is no archive or Minari dataset at {path}, and no local Minari dataset has that id.")
    with disk.translated("read", path):
        is_hdf5 = _is_hdf5(path)
        other = None if is_hdf5 else _other_format(path)
    if is_hdf5:
        return import_d4rl(path, store, options, progress, make_env)
    if other is not None:
        raise _needs_import_arrays(path, other)
    _refuse_options(path, options)
    if (path / "runs").is_dir():
        raise _is_a_store(path)
    if not isinstance(archive := open_source(path), Archive):
        raise InputError(f"{path} is not an archive: it has no manifest.json.")
    return import_archive(archive, store, progress)


def _import_url(
    url: Url, store: StorePath | None, progress: Callable[[int], None], make_env: MakeEnv | None
) -> Imported:
    if PurePath(url.name).suffix.lower() in _HDF5_SUFFIXES:
        raise InputError(f"{url} is an HDF5 file, which is read only from a disk. Download it, and import the copy.")
    with fetched_minari(url) as data:
        if data is not None:
            return import_minari(data, store, progress, make_env)
    if not isinstance(archive := open_url(url), Archive):
        raise _is_a_store(url)
    return import_archive(archive, store, progress)


def _is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in _HDF5_SUFFIXES or file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE


def _other_format(path: Path) -> str | None:
    """Say what the path holds, unless it may be an archive or a store."""
    if path.is_file():
        return _OTHER_FORMATS.get(path.suffix.lower(), None if _may_be_zip(path) else "a file of another format")
    if (path / "manifest.json").exists() or (path / "runs").is_dir() or (path / "data" / "runs").is_dir():
        return None
    if (path / "meta" / "info.json").is_file():
        return "a LeRobot dataset"
    return "a folder with neither an archive's manifest.json nor a Minari dataset's data/metadata.json"


def _may_be_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" or is_zip(path)


def _needs_import_arrays(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} is not an archive, a Minari dataset or an HDF5 file: it is {what}. Read its episodes in Python and "
        "give them to observerbench.import_arrays. docs/importing.md has recipes for tables and for NumPy's files."
    )


def _refuse_options(path: Path | Url, options: D4rlOptions) -> None:
    if options != D4rlOptions():
        raise InputError(f"--env, --policy and --max-episode-steps are for a local HDF5 file, and {path} is not one.")


def _is_a_store(path: Path | Url) -> InputError:
    return InputError(f"{path} is a store. Export from it first: obench export --all --store {path} --out PATH")
