"""A store's folder: a log for each run, and one for the history of checks. An archive reads the same way."""

import os
import re
from pathlib import Path

from observerbench.recorder.log import disk
from observerbench.recorder.log.folder import LogFolder
from observerbench.recorder.log.manifest import MANIFEST
from observerbench.recorder.log.reader import ArchivedLog, FolderLog, Log
from observerbench.recorder.log.table_file import TableFile, sealed_files
from observerbench.recorder.log.zipped import unpacked
from observerbench.schemas.errors import DamagedError, InputError, StorageError, UnreadableError
from observerbench.schemas.events.runs import RunStarted

StorePath = str | os.PathLike[str]
RUN_ID = re.compile(r"[a-z][a-z0-9]{9}")


def store_path(path: StorePath | None) -> Path:
    """The given path, else `OBENCH_STORE`, else `data/store`."""
    return Path(path or os.environ.get("OBENCH_STORE") or "data/store").expanduser()


class LogStore:
    """`path` is as the user gave it, `location` is that made absolute, and `root` is where the files are."""

    def __init__(self, path: StorePath | None, *, create: bool = False) -> None:
        self.path = store_path(path)
        self.location = self.root = self.path.absolute()
        self.archive: list[TableFile] | None = None
        with disk.translated("open the store", self.path):
            if self.root.is_file():
                self.root = unpacked(self.root)
            if not (self.root / "runs").is_dir() and _is_archive(self.root):
                self.archive = sealed_files(self.root)
            if create:
                disk.make_folder(self._writable("runs"))
            elif self.archive is None:
                self._check_exists()

    def run_ids(self) -> list[str]:
        if self.archive is not None:
            return self._archived_runs()
        with disk.translated("read", self.path):
            names = os.listdir(self.root / "runs") if (self.root / "runs").is_dir() else []
        return sorted(name for name in names if RUN_ID.fullmatch(name))

    def run(self, run_id: str, *, parts: int | None = None) -> Log:
        if self.archive is not None:
            return ArchivedLog(run_id, self.archive)
        return FolderLog(self.root, LogFolder(self.root / "runs" / run_id), parts)

    def checks(self) -> Log:
        folder = self.root / "checks"
        return FolderLog(self.root, LogFolder(folder)) if folder.is_dir() else Log("checks", [])

    def run_folder(self, run_id: str) -> LogFolder:
        """For writing."""
        if not RUN_ID.fullmatch(run_id):
            raise DamagedError(f"{run_id!r} is not a run id.")
        return LogFolder(self._writable("runs") / run_id)

    def checks_folder(self) -> LogFolder:
        """For writing."""
        return LogFolder(self._writable("checks"))

    def runs_by_age(self) -> list[str]:
        """Oldest first."""
        return sorted(self.run_ids(), key=self._start_time)

    def latest_run(self) -> str:
        """The last run to start, among those that have episodes."""
        for run_id in reversed(self.runs_by_age()):
            if next(self.run(run_id).rows("episode_starts", columns=["episode_id"]), None) is not None:
                return run_id
        raise InputError(f"The store {self.path} has no episodes. Record some: obench record --task atari_pong")

    def _start_time(self, run_id: str) -> float:
        try:
            started = next(self.run(run_id, parts=1).events(RunStarted), None)
        except UnreadableError:  # a guess, so that an old damaged run does not block the newer ones
            folder = self.root / "runs" / run_id
            return min(path.stat().st_mtime for path in (folder, *folder.glob("*"))) if folder.is_dir() else 0
        return started.started_at.timestamp() if started else 0

    def _archived_runs(self) -> list[str]:
        pieces = Log("", self.archive or []).rows("run_starts", columns=["run_id"])
        return sorted({run_id for rows in pieces for run_id in rows["run_id"].to_pylist()})

    def _writable(self, name: str) -> Path:
        if self.archive is not None:
            raise StorageError(f"{self.path} is an archive, which is read-only. Import it: obench import")
        return self.root / name

    def _check_exists(self) -> None:
        if not self.root.is_dir():
            raise InputError(
                f"There is no store at {self.path}. Name another with --store, or record into it: "
                "obench record --task atari_pong"
            )
        names = {name for name in os.listdir(self.root) if not name.startswith(".")}
        if names and not names & {"runs", "checks"}:
            raise InputError(f"{self.path} is neither a store (it has no runs folder) nor an archive.")


def _is_archive(root: Path) -> bool:
    return (root / MANIFEST).exists() or any(root.glob("data/**/run_starts*.parquet"))
