"""Listing, reading and writing the objects under a URL. This is the one place that talks to fsspec."""

import os
import re
import string
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from time import sleep
from typing import Any, TypeVar
from urllib.parse import quote

from xxhash import xxh3_128_hexdigest

from observerbench.schemas.errors import InputError, ObenchError, needs_extra, warn
from observerbench.storage import disk
from observerbench.storage.remote.failures import credentials_advice, explain, is_absent, requested_wait
from observerbench.storage.urls import Url

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 8
_ATTEMPTS = 6
_FIRST_WAIT_SECONDS = 0.25
_ANNOUNCED_WAIT_SECONDS = 10
_LONGEST_WAIT_SECONDS = 300
_ACCESS_TIMES = ("atime", "time", "last_accessed_on")


@dataclass(frozen=True, slots=True)
class Listed:
    """An object's size, and a stamp that changes whenever it is written."""

    size: int
    stamp: str


class TooLargeError(ObenchError):
    """An object is over the limit that was given for it."""


class _AbsentError(Exception):
    """The object that a request named is not there."""


class Bucket:
    """The objects under a URL, by their keys relative to it. Each process that uses it makes its own connection."""

    def __init__(self, url: Url) -> None:
        if url.is_s3 and (url.user or url.query):
            raise InputError(
                f"The URL {url} came with credentials or options, which S3 does not take. {credentials_advice(url)}"
            )
        if url.is_s3 and re.match(r"/|[^/]+//", url.place):  # s3fs writes there, and lists elsewhere
            raise InputError(f"{url} has a slash too many beside its bucket. The form is s3://BUCKET/PREFIX.")
        if not url.place:
            raise InputError(f"{url} names no place. Give a bucket and a prefix, as in s3://lab/store.")
        self.url = url
        self._connections: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Bucket, (self.url,)

    def objects(self, folder: str = "") -> dict[str, Listed]:
        """List everything under `folder`, by keys relative to it. If it is itself an object, that has the key ""."""

        def list_objects(files: Any, path: str) -> dict[str, Listed]:
            files.invalidate_cache()
            is_object_store = files.async_impl or self.url.scheme == "hf"
            found = _find(files, path) if is_object_store else dict(_walk(files, path))
            return {
                name[len(path) + 1 :]: _listed(details)
                for name, details in found.items()
                if (name + "/").startswith(path + "/") and not name.endswith("/")  # some tools mark folders so
            }

        return self._request("list", folder, list_objects)

    def fetch(self, key: str, target: Path, limit: int) -> bool:
        """Download an object of at most `limit` bytes, replacing `target` whole. Return False if there is none."""
        with suppress(_AbsentError), disk.replacing(target) as temporary:

            def download(files: Any, path: str) -> None:
                files.get_file(path, os.fspath(temporary), callback=_size_guard(self.url / key, limit))
                if not temporary.is_file():  # fsspec copies a folder as a folder
                    temporary.rmdir()
                    raise _AbsentError

            self._request("read", key, download, may_be_absent=True)
            return True
        return False

    def upload(self, key: str, source: Path) -> None:
        """Write a file to an object, which appears whole or not at all."""

        def put(files: Any, path: str) -> None:
            if self.url.scheme == "file":
                with disk.replacing(Path(path)) as temporary:
                    files.put_file(os.fspath(source), os.fspath(temporary))
                    disk.sync(temporary)
            else:
                files.put_file(os.fspath(source), path)

        self._write(key, put)

    def create(self, key: str, data: bytes) -> bool:
        """Write an object whole, unless there is one. Return whether it was written."""

        def put_if_absent(files: Any, path: str) -> bool:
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

        return self._write(key, put_if_absent)

    def delete(self, key: str) -> None:
        """Delete an object, if it is there."""
        with suppress(_AbsentError):
            self._request("delete", key, lambda files, path: files.rm_file(path), may_be_absent=True)

    def modified(self, key: str) -> datetime:
        """Return when an object was last written."""
        moment: datetime = self._request("read", key, lambda files, path: files.modified(path))
        return moment

    def _write(self, key: str, operation: Callable[[Any, str], R]) -> R:
        """Make a request that writes an object, after making its folder where the file system has folders."""

        def write(files: Any, path: str) -> R:
            if not files.async_impl:  # object stores have no folders, and s3fs would make a missing bucket
                files.makedirs(path.rpartition("/")[0], exist_ok=True)
            return operation(files, path)

        return self._request("write", key, write)

    def _request(self, action: str, key: str, operation: Callable[[Any, str], R], *, may_be_absent: bool = False) -> R:
        """Call `operation(file_system, path)`, try again while the service is busy, and translate any other error."""
        url, attempt = self.url / key, 0
        while True:
            attempt += 1
            try:
                files, root = self._connection()
                return operation(files, url.whole if url.is_http else f"{root}/{key}".removesuffix("/"))
            except (ObenchError, _AbsentError):
                raise
            except Exception as error:
                if may_be_absent and is_absent(error):
                    raise _AbsentError from None
                wait = requested_wait(error)
                if wait is None or wait > _LONGEST_WAIT_SECONDS or attempt == _ATTEMPTS:
                    raise explain(error, action, url) from None  # the original's text may have the whole URL
            if wait >= _ANNOUNCED_WAIT_SECONDS:
                warn(f"{self.url} is busy, and asks for a wait of {wait:.0f} seconds. Waiting.")
            sleep(max(wait, _FIRST_WAIT_SECONDS * 2 ** (attempt - 1)))

    def _connection(self) -> tuple[Any, str]:
        """Return this process's file system and the URL's path in it. A connection does not survive a fork."""
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = _connect(self.url)
        return self._connections[os.getpid()]


def concurrently(job: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Run `job` on several items at once, and return the results in order. After an error, no further job begins."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "obench-remote") as pool:
        return list(pool.map(job, items))


def _connect(url: Url) -> tuple[Any, str]:
    options: dict[str, Any] = {}
    with needs_extra("s3", "A URL"):
        import fsspec

        if url.is_http:
            options = _http_options(url)
        elif url.is_s3:
            import s3fs  # noqa: F401
    try:
        fsspec.get_filesystem_class(url.scheme)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {url}: {error}.") from None
    files, root = fsspec.url_to_fs(url.whole, skip_instance_cache=True, **options)
    return files, root.rstrip("/")


def _http_options(url: Url) -> dict[str, Any]:
    """Return the options of fsspec's HTTP file system, with which a signed link is sent as it was signed."""
    from aiohttp import ClientRequest, ClientTimeout

    class VerbatimRequest(ClientRequest):
        """Escapes only what no request line can hold: spaces, control characters and all that is not ASCII."""

        def __init__(self, method: str, url: Any, **options: Any) -> None:
            escaped = quote(str(url), safe=string.punctuation, errors="surrogateescape")
            super().__init__(method, type(url)(escaped, encoded=True), **options)

    client = {
        "timeout": ClientTimeout(sock_connect=30, sock_read=60),  # by default, a whole download has five minutes
        "trust_env": True,  # for proxies and ~/.netrc
        "requote_redirect_url": False,  # requoting turns %27 into an apostrophe, which breaks a signature
        "request_class": VerbatimRequest,
    }
    return {"client_kwargs": client, "encoded": "%" in url.whole}


def _find(files: Any, path: str) -> dict[str, dict[str, Any]]:
    """Return the details of each object under `path`, by one recursive listing."""
    found = files.find(path, detail=True)
    if isinstance(found, list):  # adlfs gives only the name if the path is itself an object
        return {name: files.info(name) for name in found}
    return dict(found)


def _walk(files: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each file under `path` with its details. fsspec's own walk would pass over a folder that it cannot read."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for details in files.ls(path, detail=True):
            if details["type"] == "directory":
                yield from _walk(files, details["name"])
            else:
                yield details["name"], details


def _listed(details: dict[str, Any]) -> Listed:
    steady = sorted((name, str(value)) for name, value in details.items() if name not in _ACCESS_TIMES)
    return Listed(details["size"], xxh3_128_hexdigest(ascii(steady).encode()))


def _size_guard(url: Url, limit: int) -> Any:
    """Return an fsspec callback that stops a download once it is known to be over `limit` bytes."""
    from fsspec.callbacks import Callback

    def check(size: int | None, value: int) -> None:
        if value and max(size or 0, value) > limit:  # before the first byte, the size may be an error page's
            raise TooLargeError(f"{url} is over the limit of {limit:,} bytes.")

    return Callback(hooks={"limit": check})
