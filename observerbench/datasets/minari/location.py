"""Where Minari keeps a dataset."""

import os
import re
from pathlib import Path

from observerbench.schemas.errors import InputError
from observerbench.schemas.format import MIB
from observerbench.storage.disk import user_path

METADATA = "metadata.json"
MAIN_FILE = "main_data.hdf5"
MAX_METADATA_BYTES = 64 * MIB
# Stricter than Minari's own pattern, which lets through ids that then break its listing.
_DATASET_ID = re.compile(r"(?:[-\w]{2,}/)*[-\w]+-v(?:0|[1-9]\d*)", re.ASCII)


def datasets_root() -> Path:
    return user_path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")


def dataset_folder(root: Path, dataset_id: str) -> Path:
    if not _DATASET_ID.fullmatch(dataset_id) or "data" in dataset_id.split("/"):
        raise InputError(
            f"{dataset_id!r} is not a Minari dataset id. It needs the form namespace/name-v0, "
            "where a namespace has at least two letters or digits and is not called data."
        )
    return root / dataset_id


def find_data(path: Path) -> Path | None:
    """Find the data folder of the dataset that a path names or, if there is no such path, that has it as its id.

    Raises:
        InputError: It is one file of a dataset, or a dataset in the layout of Minari 0.4.
    """
    if not path.exists() and _DATASET_ID.fullmatch(path.as_posix()):
        path = datasets_root() / path
    for folder in (path / "data", path):
        if (folder / METADATA).is_file():
            return folder
        if (folder / MAIN_FILE).is_file():
            raise InputError(
                f"{path} has a {MAIN_FILE} and no {METADATA}, as Minari wrote before 0.5, and Minari no longer reads "
                "that layout. Download the dataset's current version, or read its episodes in Python and give "
                "them to observerbench.import_arrays: see docs/importing.md."
            )
    if path.name == MAIN_FILE and path.is_file() and path.with_name(METADATA).is_file():
        raise InputError(f"{path} is one file of a Minari dataset. Import its folder: obench import {path.parent}")
    return None
