"""A store's folder, which any number of processes read and write."""

import os
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from observerbench.schemas.errors import InputError, UnreadableError, warn
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage import disk
from observerbench.storage.folder import LogFolder
from observerbench.storage.folder_log import FolderLog, pinned
from observerbench.storage.log import JoinedLog, Log
from observerbench.storage.sources.source import RUN_ID, Source


class FolderStore(Source):
    path: Path
    writable = True
    _strays: frozenset[str] = frozenset()

    def run_ids(self) -> list[str]:
        with disk.translated("read", self.path):
            names = os.listdir(self.location / "runs") if (self.location / "runs").is_dir() else []
        run_ids = sorted(filter(RUN_ID.fullmatch, names))
        strays = frozenset(name for name in set(names).difference(run_ids) if not name.startswith("."))
        for name in sorted(strays - self._strays):
            self._name_stray(name)
        self._strays = strays
        return run_ids

    def _name_stray(self, name: str) -> None:
        folder = self.folder("runs", name)
        if any(folder.path.glob("0*")):
            warn(
                f"{folder.path} is left out, as a run's folder must have the run's id as its name. "
                "To call a run something else, label it: obench label RUN name=VALUE"
            )

    def run(self, run_id: str) -> Log:
        return FolderLog(self.run_folder(run_id))

    def logs(self, run_ids: Sequence[str], tables: Container[str]) -> Iterator[Callable[[], Log]]:
        return (partial(FolderLog, self.run_folder(run_id), only=tables) for run_id in run_ids)

    def checks(self) -> Log:
        return JoinedLog("checks", [FolderLog(folder) for folder in self.check_folders()])

    def pinned(self) -> AbstractContextManager[None]:
        return pinned(self.location)

    def folder(self, *names: str) -> LogFolder:
        return LogFolder(self.location.joinpath(*names), self.location)

    def run_started(self, run_id: str) -> RunStarted | None:
        return next(FolderLog(self.run_folder(run_id), parts=1, only=["run_starts"]).events(RunStarted), None)

    def start_time(self, run_id: str) -> float:
        folder = self.run_folder(run_id)
        try:
            started = self.run_started(run_id)
        except UnreadableError:  # a guess, so that an old damaged run does not block the newer ones
            paths = (folder.path, *folder.path.glob("*"))
            return min(path.stat().st_mtime for path in paths) if folder.path.is_dir() else 0
        return started.started_at.timestamp() if started else 0

    def check_exists(self) -> None:
        if not self.location.is_dir():
            raise InputError(
                f"There is no store at {self.path}. Name another with --store, or record into it: obench record"
            )
        names = {name for name in os.listdir(self.location) if not name.startswith(".")}
        if names and not names & {"runs", "checks"}:
            raise InputError(f"{self.path} is neither a store (it has no runs folder) nor an archive.")
