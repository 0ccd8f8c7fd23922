"""Files that were fetched from URLs. Any that nobody is reading can be deleted at any time.

Each lies in a folder of its own, `FIRST.LAST.HASH`, whose name gives the range of run ids that it may hold. The
folder's time is that of the last use, since touching the file would make its readers hash it again.
"""

from pathlib import Path

from xxhash import xxh3_128_hexdigest

from observerbench.storage import locks
from observerbench.storage.cache.folders import DOWNLOADS, cache_folder, delete

ANY_RUN = ("a", "z" * 10)


def download_path(identity: str, runs: tuple[str, str]) -> Path:
    """Return the place of a file that holds nothing of runs outside the range `runs`."""
    name = ".".join([*runs, xxh3_128_hexdigest(ascii(identity).encode())])
    return cache_folder() / DOWNLOADS / name / "data"


def download_folders(cache: Path) -> list[Path]:
    return list((cache / DOWNLOADS).glob("*.*.*/"))


def may_hold(folder: Path, run_id: str) -> bool:
    first, last = folder.name.split(".")[:2]
    return first <= run_id <= last


def readers_lock(cache: Path) -> Path:
    """Return the lock that readers share, and that whoever deletes a download holds alone."""
    return cache / DOWNLOADS / "readers.lock"


def delete_downloads(cache: Path, folders: list[Path]) -> None:
    """Delete these once no one is reading any download."""
    if folders:
        with locks.exclusive(readers_lock(cache)):
            for folder in folders:
                delete(folder)


def delete_unless_read(cache: Path, folders: list[Path]) -> None:
    """Delete these if no one is reading any download now."""
    if folders:
        with locks.exclusive(readers_lock(cache), patience=0) as free:
            if free:
                for folder in folders:
                    delete(folder)
