"""Replacing a journal by a segment, at once or off the writer's own thread."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from observerbench.schemas.errors import DamagedError
from observerbench.storage import disk
from observerbench.storage.folder import LogFolder, Part
from observerbench.storage.journal import JournalReader
from observerbench.storage.segment import SegmentWriter

# One at a time, so that a process with many writers needs few open files. A fork waits for it, as a child must not
# inherit the locks of a thread that it lacks.
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def seal(folder: LogFolder, journal: Path, written: int = 0) -> int:
    """Replace a journal, known to hold `written` records, by a segment. Return the size of its torn end."""
    number = int(journal.stem)
    with (
        disk.translated("seal", journal),
        journal.open("rb") as file,
        folder.staging() as staged,
        SegmentWriter(staged) as segment,
    ):
        reader = JournalReader(file, journal)
        segment.write_journal(reader)
        if reader.records < written:
            raise DamagedError(f"{journal} is damaged: it has {reader.records} of the {written} records written.")
        segment.finish()
        folder.publish(staged, [Part(journal, number, number, sealed=False)])
    return reader.torn_bytes


class BackgroundJob:
    """Runs a job on a thread, one job at a time. If the process ends first, an unsealed journal reads as it is."""

    def __init__(self, job: Callable[[], object]) -> None:
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(job,), name="obench-seal", daemon=True)
        self._thread.start()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait, and return whether the job is done. If it failed, this raises that, once."""
        self._thread.join(seconds)
        error, self._error = self._error, None
        if error is not None:
            raise error
        return not self._thread.is_alive()

    def _run(self, job: Callable[[], object]) -> None:
        try:
            with _lock:
                job()
        except Exception as error:
            self._error = error
