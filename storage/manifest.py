"""A manifest: the list of a sealed folder's files, with a hash of each and of itself."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.format import FORMAT_VERSION, MAX_MANIFEST_BYTES, check_version
from observerbench.storage import disk

MANIFEST = "manifest.json"
SPANS_KEY = b"observerbench.spans"
"""The key in a Parquet footer of each row group's first and last episode, as in `Entry.span`."""


class Entry(Struct, frozen=True, omit_defaults=True):
    """One file. `table` is set if it holds events, and `episodes` is the lowest and highest id in it, as text.

    `span` is the same in the order of the episodes' numbers. Files with equal `columns` have one schema. A step file's
    `tallies` are those of the episodes that do not end for good in its segment.
    """

    path: Annotated[str, Meta(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*\Z")]
    size: int
    sha256: str
    table: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*\Z")] | None = None
    rows: int = 0
    episodes: tuple[str, str] | None = None
    span: tuple[str, str] | None = None
    columns: str | None = None
    tallies: str | None = None  # as JSON text, which has a NaN


class Manifest(Struct, frozen=True, omit_defaults=True):
    """A merged segment has `origins`: a digest of each part that went into it, by the part's number."""

    files: list[Entry]
    origins: dict[str, str] = {}

    def parts(self, number: int) -> dict[str, str]:
        """Return the origins of a segment that begins at this number. One that was never merged is its own."""
        hashes = "".join(sorted(entry.sha256 for entry in self.files))
        return self.origins or {str(number): hashlib.sha256(hashes.encode()).hexdigest()[:16]}


@lru_cache(maxsize=1024)  # an episode is looked for in several files, and among the bounds of their row groups
def episode_order(episode_id: str) -> tuple[str, int, str]:
    """Return a key that sorts episode ids by run and then by number."""
    return episode_id.partition("-")[0], len(episode_id), episode_id


def write_manifest(folder: Path, entries: Sequence[Entry], origins: Mapping[str, str] | None = None) -> None:
    disk.write_new(folder / MANIFEST, manifest_bytes(Manifest(list(entries), dict(origins or {}))))


def manifest_bytes(manifest: Manifest) -> bytes:
    files = sorted(manifest.files, key=lambda entry: (entry.table or entry.path, len(entry.path), entry.path))
    body = {"format": FORMAT_VERSION, **msgspec.to_builtins(Manifest(files, manifest.origins))}
    return json.dumps({**body, "checksum": _checksum(body)}, indent=1).encode()


def read_manifest(folder: Path) -> list[Entry]:
    return load_manifest(folder / MANIFEST).files


def load_manifest(path: Path, source: object = None) -> Manifest:
    """Read and check a manifest. `source` names it in messages, if `path` is only a copy."""
    name = source or path
    try:
        with path.open("rb") as file:
            size = file.seek(0, 2)
            if size > MAX_MANIFEST_BYTES:
                raise ValueError(f"it is over the limit of {MAX_MANIFEST_BYTES:,} bytes")
            file.seek(0)
            body = msgspec.json.decode(file.read(size), type=dict[str, Any])
        check_version(body.get("format"), name)
        if body.pop("checksum", None) != _checksum(body):
            raise ValueError("its checksum does not match")
        return msgspec.convert(body, Manifest)
    except OSError as error:
        raise DamagedError(f"{name} is missing or unreadable: {error.strerror}.") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise DamagedError(f"{name} is damaged: {error}.") from None


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
