"""Where Minari keeps a dataset."""

import os
import re
from pathlib import Path

from observerbench.schemas.errors import InputError

METADATA = "metadata.json"
# Stricter than Minari's own pattern, which lets through ids that then break its listing.
_DATASET_ID = re.compile(r"(?:[-\w]{2,}/)*[-\w]+-v(?:0|[1-9]\d*)", re.ASCII)


def datasets_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def dataset_folder(root: Path, dataset_id: str) -> Path:
    if not _DATASET_ID.fullmatch(dataset_id) or "data" in dataset_id.split("/"):
        raise InputError(
            f"{dataset_id!r} is not a Minari dataset id. It needs the form namespace/name-v0, "
            "where a namespace has at least two letters or digits and is not called data."
        )
    return root / dataset_id


def find_data(path: Path) -> Path | None:
    """The data folder of the dataset that a path names or, if there is no such path, that has it as its id."""
    if not path.exists() and _DATASET_ID.fullmatch(path.as_posix()):
        path = datasets_root() / path
    return next((folder for folder in (path / "data", path) if (folder / METADATA).is_file()), None)
