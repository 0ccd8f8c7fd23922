"""A local Minari dataset as a whole: its metadata, its spaces and its episodes' files."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import pyarrow as pa
from msgspec import Meta, Struct, field

from observerbench.config.text import read_text
from observerbench.datasets.minari.arrow import ArrowEpisode
from observerbench.datasets.minari.hdf5 import Hdf5Episode
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.location import MAIN_FILE, MAX_METADATA_BYTES, METADATA
from observerbench.datasets.minari.names import ENV_SPEC
from observerbench.recorder.spaces import Spaces
from observerbench.schemas.errors import DamagedError, ObenchError

StoredEpisode = Hdf5Episode | ArrowEpisode

_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, OverflowError)


class Metadata(Struct, frozen=True):
    total_episodes: Annotated[int, Meta(ge=0)]
    data_format: Literal["hdf5", "arrow", "parquet"] = "hdf5"
    dataset_id: str | None = None
    algorithm_name: str | None = None
    minari_version: str | None = None
    jpeg_encoding: Any = True
    env_spec: str | None = None
    tuple_spec: str | None = field(default=None, name=ENV_SPEC)
    observation_space: str | None = None
    action_space: str | None = None


@contextmanager
def reading(data: Path) -> Iterator[None]:
    """Turn what Minari's readers raise into a `DamagedError`. It has no checksums, so damage can raise anything."""
    try:
        yield
    except ObenchError:
        raise
    except (*_READ_ERRORS, AssertionError, pa.ArrowException) as error:
        raise DamagedError(f"The Minari dataset at {data} cannot be read: {error}. Nothing was imported.") from None


def read_metadata(data: Path) -> tuple[Metadata, dict[str, Any]]:
    """Return the metadata that decides how a dataset is read, and the rest, such as its author."""
    found = json.loads(read_text(data / METADATA, MAX_METADATA_BYTES))
    metadata = msgspec.convert(found, Metadata)
    known = {*Metadata.__struct_encode_fields__, "total_steps", "dataset_size"}
    return metadata, {key: value for key, value in found.items() if key not in known}


def declared_spaces(metadata: Metadata) -> Spaces | None:
    if metadata.observation_space is None or metadata.action_space is None:
        return None
    return Spaces(
        *map(libraries().serialization.deserialize_space, (metadata.observation_space, metadata.action_space))
    )


def stored_episodes(data: Path, metadata: Metadata) -> Iterator[StoredEpisode]:
    numbers = range(metadata.total_episodes)
    if metadata.data_format != "hdf5":
        yield from (ArrowEpisode(data, number, metadata.data_format) for number in numbers)
        return
    with libraries().h5py.File(data / MAIN_FILE, "r") as file:
        yield from (Hdf5Episode(file, number) for number in numbers)


def content_hash(data: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(data.rglob("*")):
        if path.suffix in (".json", ".hdf5", ".arrow", ".parquet") and path.is_file() and path.name[0] != ".":
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
