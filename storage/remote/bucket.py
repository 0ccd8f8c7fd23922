"""The one place that talks to fsspec."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from xxhash import xxh3_128_hexdigest

from observerbench.schemas.errors import InputError, ObenchError, StorageError, needs_extra
from observerbench.storage import disk
from observerbench.storage.urls import Url

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 8
_CREDENTIALS = "Give valid ones where its own tools look, such as AWS_ACCESS_KEY_ID or ~/.aws/credentials for S3."


@dataclass(frozen=True, slots=True)
class Listed:
    """An object's size, and a stamp that changes whenever it is written."""

    size: int
    stamp: str


class RefusedError(StorageError):
    """The credentials do not allow it."""


class TooLargeError(ObenchError):
    """An object is over the limit that was given for it."""


class Bucket:
    """The objects under a URL, by their keys from there. Each process that uses it connects by itself."""

    def __init__(self, url: Url) -> None:
        if url.scheme in ("s3", "s3a") and (url.user or url.query):
            raise InputError(f"The URL {url} came with credentials or options, which S3 does not take. {_CREDENTIALS}")
        if url.scheme in ("s3", "s3a") and re.match(r"/|[^/]+//", url.place):  # s3fs writes there, and lists elsewhere
            raise InputError(f"{url} has a slash too many beside its bucket. The form is s3://BUCKET/PREFIX.")
        if not url.place:
            raise InputError(f"{url} names no place. Give a bucket and a prefix, as in s3://lab/store.")
        self.url = url
        self._connections: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Bucket, (self.url,)

    def objects(self, folder: str = "") -> dict[str, Listed]:
        """Everything under a folder, by its key from there. A folder that is itself an object has the key ""."""
        with self._calling("list", folder) as (files, path):
            files.invalidate_cache()
            found = files.find(path, detail=True) if files.async_impl else dict(_walk(files, path))
        return {
            name[len(path) + 1 :]: _listed(facts)
            for name, facts in found.items()
            if (name + "/").startswith(path + "/") and not name.endswith("/")  # some tools mark folders so
        }

    def fetch(self, key: str, target: Path, limit: int) -> bool:
        """Whether there is such an object. If so, it has taken the place of `target` whole."""
        with (
            suppress(_AbsentError),
            disk.replacing(target) as temporary,
            self._calling("read", key, absent=_AbsentError) as (files, path),
        ):
            files.get_file(path, os.fspath(temporary), callback=_limited(self.url / key, limit))
            if not temporary.is_file():  # fsspec copies a folder as a folder
                temporary.rmdir()
                raise _AbsentError
            return True
        return False

    def upload(self, key: str, source: Path) -> None:
        with self._writing(key) as (files, path):
            if self.url.scheme == "file":
                with disk.replacing(Path(path)) as temporary:
                    files.put_file(os.fspath(source), os.fspath(temporary))
                    disk.sync_folder(temporary)  # which syncs a file just as well
            else:
                files.put_file(os.fspath(source), path)

    def create(self, key: str, data: bytes) -> bool:
        """Write an object whole, unless there is one. Returns whether it was written."""
        with self._writing(key) as (files, path):
            try:
                if self.url.scheme == "file":
                    disk.link_new(Path(path), data)
                else:
                    files.pipe_file(path, data, mode="create")
            except OSError:  # services differ in how they say that it exists
                files.invalidate_cache()
                if files.isfile(path):
                    return False
                raise
        return True

    def delete(self, key: str) -> None:
        with suppress(_AbsentError), self._calling("delete", key, absent=_AbsentError) as (files, path):
            files.rm_file(path)

    def modified(self, key: str) -> datetime:
        with self._calling("read", key) as (files, path):
            moment: datetime = files.modified(path)
            return moment

    @contextmanager
    def _writing(self, key: str) -> Iterator[tuple[Any, str]]:
        with self._calling("write", key) as (files, path):
            if not files.async_impl:  # object stores have no folders, and s3fs would make a missing bucket
                files.makedirs(path.rpartition("/")[0], exist_ok=True)
            yield files, path

    @contextmanager
    def _calling(self, doing: str, key: str, absent: type[Exception] | None = None) -> Iterator[tuple[Any, str]]:
        url = self.url / key
        try:
            if os.getpid() not in self._connections:
                self._connections[os.getpid()] = _connect(self.url)
            files, root = self._connections[os.getpid()]
            yield files, url.whole if url.is_http else f"{root}/{key}".removesuffix("/")
        except (ObenchError, _AbsentError):
            raise
        except Exception as error:  # each file system has errors of its own, and their text may have the whole URL
            if absent and isinstance(error, FileNotFoundError | NotADirectoryError) and not _no_bucket(error):
                raise absent from None
            raise _failure(error, f"Cannot {doing} {url}", url) from None


def concurrently(job: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in order. After an error, no further job begins."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "obench-remote") as pool:
        return list(pool.map(job, items))


class _AbsentError(Exception):
    pass


def _connect(url: Url) -> tuple[Any, str]:
    options: dict[str, Any] = {}
    with needs_extra("s3", "A URL"):
        import fsspec

        if url.is_http:
            from aiohttp import ClientTimeout

            # aiohttp would give a whole download five minutes, and ignore proxies and ~/.netrc.
            client = {"timeout": ClientTimeout(sock_connect=30, sock_read=60), "trust_env": True}
            options = {"client_kwargs": client, "encoded": "%" in url.whole}
        elif url.scheme in ("s3", "s3a"):
            import s3fs  # noqa: F401
    try:
        fsspec.get_filesystem_class(url.scheme)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {url}: {error}.") from None
    files, root = fsspec.url_to_fs(url.whole, skip_instance_cache=True, **options)
    return files, root.rstrip("/")


def _walk(files: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """fsspec's own walk would pass over a folder that it cannot read."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for facts in files.ls(path, detail=True):
            if facts["type"] == "directory":
                yield from _walk(files, facts["name"])
            else:
                yield facts["name"], facts


def _listed(facts: dict[str, Any]) -> Listed:
    steady = sorted((name, str(value)) for name, value in facts.items() if name not in ("atime", "time"))
    return Listed(facts["size"], xxh3_128_hexdigest(ascii(steady).encode()))


def _limited(url: Url, limit: int) -> Any:
    from fsspec.callbacks import Callback

    def check(size: int | None, value: int) -> None:
        if value and max(size or 0, value) > limit:  # before the first byte, the size may be an error page's
            raise TooLargeError(f"{url} is over the limit of {limit:,} bytes.")

    return Callback(hooks={"limit": check})


def _no_bucket(error: Exception) -> bool:
    return "NoSuchBucket" in f"{error.__cause__!r} {error}"


def _failure(error: Exception, what: str, url: Url) -> ObenchError:
    kinds = " ".join(kind.__name__ for cause in (error, error.__cause__) for kind in type(cause).__mro__)
    detail = url.without_secrets(str(error) or type(error).__name__).rstrip(".")
    if _no_bucket(error):
        return InputError(f"{what}: there is no such bucket. Check its name and the endpoint, or create it first.")
    if isinstance(error, PermissionError) and url.scheme == "file":
        return RefusedError(f"{what}: it is closed to this user. Check its permissions.")
    if isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403):
        return RefusedError(f"{what}: the credentials were refused ({detail}). {_CREDENTIALS}")
    if "Credential" in kinds:
        return RefusedError(f"{what}: no credentials were found. {_CREDENTIALS}")
    if any(word in kinds for word in ("Connection", "Timeout", "Payload", "IncompleteRead", "HTTPClientError")):
        return StorageError(f"{what}: the connection failed or was dropped ({detail}). It is safe to try again.")
    return StorageError(f"{what}: {detail}.")
