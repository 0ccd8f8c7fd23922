"""How a dataset tells other processes what it is using, so that they leave that in the cache."""

import os
import secrets
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from observerbench.schemas.errors import StorageError
from observerbench.storage import disk, private
from observerbench.storage.cache.tables import OPEN, OPENING, sweep_unless_busy
from observerbench.storage.locks import HeldLock


class Lease:
    """A claim on some episodes in a table, which ends with this object or with its process.

    It pickles as None, because a loader's workers read under their parent's.
    """

    def __init__(self, folder: Path, keys: NDArray[np.bytes_]) -> None:
        self._path = folder / f"{secrets.token_hex(8)}{OPENING}"
        self._locks: list[HeldLock] = []
        self.release = weakref.finalize(self, _release, self._locks, folder, os.getpid())
        with suppress(OSError):  # a cache that we may only read still serves
            private.make_folder(folder)
            while not self._lock(self._path, os.O_RDWR | os.O_CREAT):
                continue
            disk.write_all(self._locks[-1].descriptor, keys.view(np.uint8).data)

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()

    def hold(self, first_file: Path) -> bool:
        """Keep the generation with this first file from being deleted. Return False if it is too late for that."""
        try:
            if not self._lock(first_file, os.O_RDONLY):
                return False
        except FileNotFoundError:
            return False
        with suppress(OSError):
            self._path.rename(self._path.with_suffix(OPEN))
        return True

    def _lock(self, path: Path, flags: int) -> bool:
        """Lock a file, and return whether it is still there: a sweep may have come between opening and locking."""
        self._locks.append(HeldLock(private.opener(path, flags)))
        return path.exists()


def _release(locks: list[HeldLock], folder: Path, owner: int) -> None:
    for lock in locks:
        lock.release()
    if os.getpid() == owner:
        with suppress(OSError, StorageError):  # the next user of the cache sweeps too
            sweep_unless_busy(folder)
