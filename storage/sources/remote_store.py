"""A store in a bucket, as `obench sync` fills it."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial

from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.storage.cache.eviction import reading_downloads
from observerbench.storage.log import JoinedLog, Log
from observerbench.storage.remote.bucket import Bucket, concurrently
from observerbench.storage.remote.files import prefetch
from observerbench.storage.remote.log import RemoteFolder, RemoteLog, RemoteSegment, list_folders
from observerbench.storage.sources.source import RUN_ID, Source
from observerbench.storage.table_file import TableFile


class RemoteStore(Source):
    """A read-only store at a URL. Each call of `run_ids` lists the bucket, and runs are read as in that listing."""

    def __init__(self, bucket: Bucket) -> None:
        super().__init__(bucket.url)
        self._bucket = bucket
        self._runs: dict[str, RemoteFolder] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteStore, (self._bucket,)

    def run_ids(self) -> list[str]:
        self._runs = {
            name: folder
            for name, folder in list_folders(self._bucket, "runs").items()
            if RUN_ID.fullmatch(name) and (folder.segments or folder.damage())  # or its first upload is not over
        }
        return list(self._runs)

    def run(self, run_id: str) -> Log:
        return RemoteLog(run_id, self._folder(run_id))

    def logs(self, run_ids: Sequence[str], tables: Container[str]) -> Iterator[Callable[[], Log]]:
        _prefetch(map(self._folder, run_ids), tables)
        return (partial(self.run, run_id) for run_id in run_ids)

    def checks(self) -> Log:
        folders = list_folders(self._bucket, "checks").values()
        _prefetch(folders, ["verifications"])
        return JoinedLog("checks", [RemoteLog("checks", folder) for folder in folders])

    def pinned(self) -> AbstractContextManager[None]:
        return reading_downloads()

    def start_time(self, run_id: str) -> float:
        with suppress(UnreadableError):  # a damaged run must not block the others
            return super().start_time(run_id)
        return 0

    def runs_by_age(self) -> list[str]:
        run_ids = self.run_ids()
        _prefetch(self._runs.values(), ["run_starts", "episode_starts"])
        return sorted(run_ids, key=self.start_time)

    def _ids_with_starts_at_hand(self) -> list[str]:
        run_ids = self.run_ids()
        _prefetch(self._runs.values(), ["run_starts"])
        return run_ids

    def check_exists(self) -> None:
        if not (self.run_ids() or self._bucket.objects("runs") or self._bucket.objects("checks")):
            raise InputError(f"There is no store or archive at {self.path}. Copy runs there with: obench sync URL")

    def _folder(self, run_id: str) -> RemoteFolder:
        return self._runs.get(run_id) or RemoteFolder(self._bucket, f"runs/{run_id}", {}).relisted()


def _prefetch(folders: Iterable[RemoteFolder], tables: Container[str]) -> None:
    """Fetch these logs' manifests, and then their files of `tables`, several at once."""

    def wanted(segment: RemoteSegment) -> list[TableFile]:
        with suppress(UnreadableError):  # whoever reads the log is told
            return [file for file in segment.files if file.entry.table in tables]
        return []

    found = concurrently(wanted, [segment for folder in folders for segment in folder.segments])
    prefetch(file for files in found for file in files)
