"""Folders and files that only their owner can open, whatever the umask."""

import os
import stat
from pathlib import Path

from observerbench.storage import disk

FILE_MODE = 0o600
_FOLDER_MODE = 0o700


def state_folder() -> Path:
    """Return the folder for what we remember of this user, apart from any store or cache."""
    return disk.user_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").absolute() / "observerbench"


def make_folder(path: Path) -> None:
    """Create a private folder, or close one that exists. Its parents get the usual permissions."""
    disk.make_folder(path.parent)
    path.mkdir(_FOLDER_MODE, exist_ok=True)
    close_folder(path)


def close_folder(path: Path) -> None:
    """Shut other users out of a folder, if it is this user's."""
    found = path.stat()
    if found.st_uid == os.geteuid() and found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        path.chmod(_FOLDER_MODE)


def opener(path: str | os.PathLike[str], flags: int) -> int:
    """Open a file as the built-in `open` asks, and make it private if it is new."""
    return os.open(path, flags, FILE_MODE)


def write_whole(path: Path, data: bytes | bytearray) -> None:
    """Write a private file that appears whole or not at all."""
    with disk.replacing(path) as temporary, open(temporary, "xb", opener=opener) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
