"""Appending to a store's history of verifications and doctor checks."""

from collections.abc import Sequence
from contextlib import suppress

from observerbench.schemas.errors import StorageError, UnreadableError, warn
from observerbench.schemas.events.base import Event
from observerbench.storage.compact import Compaction, compact_log
from observerbench.storage.folder import LogFolder
from observerbench.storage.sources.source import Source
from observerbench.storage.writer import LogWriter

_MERGE_EVERY = 16


def save_checks(store: Source, events: Sequence[Event]) -> None:
    """A store that cannot be written to gets a warning, as the checks themselves were made."""
    try:
        _append(store.folder("checks"), events)
    except StorageError as error:
        warn(f"Nothing was saved. {error}")


def _append(folder: LogFolder, events: Sequence[Event]) -> None:
    with LogWriter(folder) as writer:
        for event in events:
            writer.append(event)
    if len(list(folder.path.glob("*.segment"))) > _MERGE_EVERY:
        with suppress(UnreadableError):  # whoever reads the history is told
            compact_log(folder, Compaction())
