"""Adding to a recorded run, one process at a time, so that nothing is added twice."""

from collections.abc import Iterator
from contextlib import contextmanager

from observerbench.storage import disk
from observerbench.storage.folder import LogFolder


@contextmanager
def taking_turn(folder: LogFolder, work: str) -> Iterator[None]:
    """Waits for any other process that is at this work on the run."""
    lock = folder.path / f"{work}.lock"
    with disk.translated("write to", folder.path):
        lock.touch()
    with disk.locked(lock):
        yield
