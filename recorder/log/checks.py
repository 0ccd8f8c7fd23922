"""Appending to a store's history of verifications and doctor checks."""

from collections.abc import Sequence
from contextlib import suppress

from observerbench.recorder.log.compact import Compaction, compact_log
from observerbench.recorder.log.store import LogStore
from observerbench.recorder.log.writer import LogWriter
from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events.base import Event

_MERGE_EVERY = 16


def save_checks(store: LogStore, events: Sequence[Event]) -> None:
    folder = store.checks_folder()
    with LogWriter(folder) as writer:
        for event in events:
            writer.append(event)
    if len(list(folder.path.glob("*.segment"))) > _MERGE_EVERY:
        with suppress(UnreadableError):  # whoever reads the history is told
            compact_log(store.root, folder, Compaction())
