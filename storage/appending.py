"""Adding to a log that is not ours to record: a whole segment at once, or events as they come."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from observerbench.storage import disk, locks
from observerbench.storage.compact import Compaction, seal_dead
from observerbench.storage.folder import LogFolder
from observerbench.storage.manifest import read_manifest
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.writer import LogWriter


@contextmanager
def staged_segment(folder: LogFolder) -> Iterator[Path]:
    """Yield a folder to build a segment in. If that lists any file when the block ends, it joins the log."""
    with disk.translated("write to", folder.path), folder.staging() as staged:
        yield staged
        if read_manifest(staged):
            folder.add_segment(staged)


@contextmanager
def new_segment(folder: LogFolder, *, continues_episodes: bool = False) -> Iterator[SegmentWriter]:
    """Yield a writer whose rows join the log when the block ends: all of them, or none.

    If they may go on with episodes that stopped, the journals of dead writers are sealed first.
    """
    with staged_segment(folder) as staged, SegmentWriter(staged) as segment:
        yield segment
        if segment.finish() and continues_episodes:
            seal_dead(folder, Compaction())


@contextmanager
def appending(folder: LogFolder, work: str) -> Iterator[LogWriter]:
    """Yield a writer for more events of a recorded run, once it is this process's turn at that `work`."""
    with taking_turn(folder, work), LogWriter(folder) as writer:
        yield writer


@contextmanager
def taking_turn(folder: LogFolder, work: str) -> Iterator[None]:
    """Wait for any other process that is at this work on the run, so that what is read next has all that it added.

    The run must still be there: one that was removed is not made anew.
    """
    lock = folder.path / f"{work}.lock"
    with disk.translated("write to", folder.path):
        lock.touch()
    with locks.exclusive(lock):
        yield
