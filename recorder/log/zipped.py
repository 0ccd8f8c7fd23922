"""Opening an archive that came as one zip file."""

from pathlib import Path

from observerbench.schemas.errors import InputError


def unpacked(path: Path) -> Path:
    raise InputError(f"{path} is a file, and a store is a folder.")
