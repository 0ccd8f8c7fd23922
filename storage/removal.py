"""Deleting whole runs. One rename takes a run out of the store, and the rest can be finished at any later time."""

import os
import secrets
import shutil
from collections.abc import Sequence

from observerbench.schemas.errors import InputError, UnreadableError, warn
from observerbench.storage import disk, locks
from observerbench.storage.cache.eviction import drop_runs
from observerbench.storage.checks import drop_checks
from observerbench.storage.folder import READERS_LOCK, LogFolder
from observerbench.storage.sources.source import Source


def remove(store: Source, run_ids: Sequence[str]) -> None:
    """Remove runs. If any has a live writer, none is removed."""
    runs = store.folder("runs").path
    with disk.translated("remove runs from", store.location), locks.exclusive(store.location / READERS_LOCK):
        check_idle(store, run_ids)
        for folder in map(store.run_folder, run_ids):
            with folder.lock():
                _refuse_live(folder)
                os.rename(folder.path, runs / f".removed-{folder.path.name}-{secrets.token_hex(4)}")
        disk.sync(runs)
    finish_removals(store)


def check_idle(store: Source, run_ids: Sequence[str]) -> None:
    """Refuse if any of these runs has a live writer."""
    for folder in map(store.run_folder, run_ids):
        with disk.translated("remove", folder.path), folder.lock():
            _refuse_live(folder)


def finish_removals(store: Source) -> None:
    """Delete the checks, the cached copies and then the files of runs that were taken out."""
    runs = store.folder("runs").path
    if not (removed := list(runs.glob(".removed-*"))):
        return
    with disk.translated("remove runs from", runs), locks.exclusive(runs / ".removal.lock"):
        run_ids = {path.name.split("-")[1] for path in removed}
        try:
            drop_checks(store, run_ids - set(store.run_ids()))
        except UnreadableError as error:
            warn(f"Some checks of the removed runs may remain. {error}")
        drop_runs(run_ids)
        for path in filter(os.path.exists, removed):
            if path.is_symlink():
                path.unlink()
            else:
                shutil.rmtree(path)


def _refuse_live(folder: LogFolder) -> None:
    if folder.has_writer():
        raise InputError(f"Run {folder.path.name} is still being written by a live process. Stop that first.")
