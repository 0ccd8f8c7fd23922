"""What every source of segments gives: a log for each run, and one for the history of checks."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from observerbench.schemas.errors import DamagedError, InputError, StorageError, UnreadableError
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.folder import LogFolder
from observerbench.storage.log import Log
from observerbench.storage.urls import Url, read_only

StorePath = str | os.PathLike[str]
RUN_ID = re.compile(r"[a-z][a-z0-9]{9}")
_CHECK_LOG = re.compile(r"[0-9a-f]{8}-[0-9a-f]{8}")


class Source(ABC):
    """Where runs are read from. `path` is as given, and `location` tells it from others. Only a folder takes writes."""

    writable = False

    def __init__(self, path: Path | Url) -> None:
        self.path = path
        self.location = (
            Path("/", xxh3_128_hexdigest(ascii(path.whole).encode())) if isinstance(path, Url) else path.absolute()
        )

    def __fspath__(self) -> str:
        """Return what opens it again from any folder. That is not for printing, as a URL keeps its credentials."""
        return self.path.whole if isinstance(self.path, Url) else str(self.location)

    @abstractmethod
    def run_ids(self) -> list[str]:
        """Return the ids of its runs, sorted."""

    @abstractmethod
    def run(self, run_id: str) -> Log: ...

    def logs(self, run_ids: Sequence[str], tables: Container[str]) -> Iterator[Callable[[], Log]]:
        """Return a function to open each log that holds these runs, with no file twice. Only `tables` will be read."""
        return (partial(self.run, run_id) for run_id in run_ids)

    def checks(self) -> Log:
        return Log("checks", [])

    def check_folders(self) -> list[LogFolder]:
        """Return the logs that make up `checks`, to write to."""
        top = self.folder("checks")  # format 1 has its one log here
        if not (names := sorted(os.listdir(top.path)) if top.path.is_dir() else []):
            return []
        return [top, *(self.folder("checks", name) for name in names if _CHECK_LOG.fullmatch(name))]

    def pinned(self) -> AbstractContextManager[None]:
        """Return a context within which no file that a log lists goes away."""
        return nullcontext()

    def folder(self, *names: str) -> LogFolder:
        """Return a log to write to."""
        if isinstance(self.path, Url):
            raise StorageError(read_only(self.path))
        raise StorageError(f"{self.path} is an archive, which is read-only. Import it: obench import")

    def run_folder(self, run_id: str) -> LogFolder:
        if not RUN_ID.fullmatch(run_id):
            raise DamagedError(f"{run_id!r} is not a run id.")
        return self.folder("runs", run_id)

    def run_started(self, run_id: str) -> RunStarted | None:
        """Read a run's first event, and as little else as can be."""
        return next(self.run(run_id).events(RunStarted), None)

    def runs_by_name(self, on_unreadable: Callable[[UnreadableError], None] | None = None) -> dict[str, list[str]]:
        """Return the ids of the runs that have each name. A run whose start cannot be read has none."""
        found: dict[str, list[str]] = {}
        for run_id in self._ids_with_starts_at_hand():
            try:
                if (started := self.run_started(run_id)) is not None and started.name is not None:
                    found.setdefault(started.name, []).append(run_id)
            except UnreadableError as error:
                if on_unreadable is not None:
                    on_unreadable(error)
        return found

    def _ids_with_starts_at_hand(self) -> list[str]:
        """Return the runs' ids, for a caller that will read all of their starts."""
        return self.run_ids()

    def start_time(self, run_id: str) -> float:
        started = self.run_started(run_id)
        return started.started_at.timestamp() if started else 0

    def runs_by_age(self) -> list[str]:
        """Return the ids of its runs, oldest first."""
        return sorted(self.run_ids(), key=self.start_time)

    def latest_run(self) -> str:
        """Return the last run to start, among those that have episodes."""
        for run_id in reversed(self.runs_by_age()):
            if next(self.run(run_id).rows("episode_starts", columns=["episode_id"]), None) is not None:
                return run_id
        raise InputError(f"The store {self.path} has no episodes. Record some: obench record")
