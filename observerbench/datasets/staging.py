"""Adding imported rows to a run of a store, all at once."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from observerbench.storage import appending, locks
from observerbench.storage.log import Log
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.sources.source import Source


def one_import_at_a_time(store: Source) -> AbstractContextManager[object]:
    """Keep other imports out, as what a store lacks is only known for as long as nothing adds to it."""
    return locks.exclusive(store.folder("runs").path / ".import.lock")


def run_id_from(content: str) -> str:
    """Return the id of an imported run, which is the same whenever the same content is imported."""
    return "".join(chr(ord("a") + byte % 26) for byte in hashlib.sha256(content.encode()).digest()[:10])


def existing_run(store: Source, run_id: str) -> Log:
    """Return the store's copy of a run, which may be empty."""
    return store.run(run_id) if store.run_folder(run_id).path.is_dir() else Log(run_id, [])


@contextmanager
def new_segment(store: Source, run_id: str) -> Iterator[SegmentWriter]:
    """Yield a writer whose rows join the run when the block ends. If none do, a new run leaves no folder."""
    folder = store.run_folder(run_id)
    try:
        with appending.new_segment(folder, continues_episodes=True) as segment:
            yield segment
    finally:
        folder.remove_if_empty()
