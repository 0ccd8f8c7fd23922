"""A store's history of verifications and doctor checks.

Each copy of a store appends to a log of its own, so that one can be copied over another without loss.
"""

import platform
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import pyarrow as pa
from xxhash import xxh32_hexdigest

from observerbench.schemas.errors import StorageError, UnreadableError, warn
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.redaction import redacted
from observerbench.storage import disk, locks
from observerbench.storage.appending import new_segment
from observerbench.storage.compact import Compaction, compact_log, delete_leftovers, merge, seal_dead
from observerbench.storage.folder import LogFolder
from observerbench.storage.folder_log import FolderLog, pinned
from observerbench.storage.sources.source import Source

_MERGE_EVERY = 16
_CHECK_BYTES = 2048  # with room for the texts of a divergence


def save_checks(store: Source, events: Sequence[Event]) -> None:
    """Save checks in their store. One that cannot be written to gets a warning, as the checks were still made."""
    try:
        with _history(store):
            _append(_own_log(store), events)
    except StorageError as error:
        warn(f"Nothing was saved. {error}")


def drop_checks(store: Source, run_ids: Collection[str]) -> None:
    """Rewrite each log that has checks of these runs."""
    with _history(store):
        for folder in store.check_folders():
            with pinned(folder.root):
                pieces = FolderLog(folder).rows("verifications", columns=["episode_id"])
                if any(len(_without(run_ids, rows)) < len(rows) for rows in pieces):
                    _merge_all(folder, run_ids)
            delete_leftovers(folder)


def _merge_all(folder: LogFolder, without: Collection[str]) -> None:
    merged = False
    while not merged:  # a compaction may get there first
        folder.new_journal().close()  # one more part, so that the new segment supersedes even a lone old one
        seal_dead(folder, Compaction())
        with folder.lock():
            parts = folder.listing().parts
        merged = len(parts) > 1 and merge(folder, parts, partial(_without, without))


def _without(run_ids: Collection[str], rows: pa.Table) -> pa.Table:
    if "episode_id" not in rows.column_names:
        return rows
    return rows.filter([run_id_of(name or "") not in run_ids for name in rows["episode_id"].to_pylist()])


@contextmanager
def _history(store: Source) -> Iterator[None]:
    """Hold the lock on a store's history of checks."""
    path = store.folder("checks").path
    with disk.translated("write to", path):
        disk.make_folder(path)
        with locks.exclusive(path / "history.lock"):
            yield


def _own_log(store: Source) -> LogFolder:
    """Return the log of checks that this copy of the store writes to.

    Its name comes from where the store is, with a random part, as another store may have been there before.
    """
    place = xxh32_hexdigest(ascii((platform.node(), store.location.resolve())).encode())
    found = (folder for folder in store.check_folders() if folder.path.name.startswith(place))
    return next(found, store.folder("checks", f"{place}-{secrets.token_hex(4)}"))


def _append(folder: LogFolder, events: Sequence[Event]) -> None:
    """Write the checks as a segment. They are all at hand, so they need no journal."""
    if not events:
        return
    with new_segment(folder) as segment:
        for event in events:
            matched = isinstance(event, Verification) and event.ok  # a match quotes no value and no error
            segment.write_events([event if matched else redacted(event)], _CHECK_BYTES)
    if len(list(folder.path.glob("*.segment"))) > _MERGE_EVERY:
        with suppress(UnreadableError):  # whoever reads the history is told
            compact_log(folder, Compaction())
