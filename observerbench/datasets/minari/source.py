"""A local Minari dataset, read as data: nothing that it names is imported."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import pyarrow as pa
from msgspec import Meta, Struct

from observerbench.config.text import read_text
from observerbench.datasets.minari.files import ArrowEpisode, Hdf5Episode
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.location import METADATA
from observerbench.recorder.wrapper.spaces import Spaces
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import DamagedError, ObenchError
from observerbench.schemas.format import MIB

MAX_METADATA_BYTES = 64 * MIB
MAX_EPISODE_STEPS = 10**8
# They change no observation, reward or end.
_BYSTANDERS = {"HumanRendering", "RecordEpisodes", "RecordEpisodeStatistics", "RecordVideo", "RenderCollection"}


class Metadata(Struct, frozen=True):
    total_episodes: Annotated[int, Meta(ge=0)]
    data_format: Literal["hdf5", "arrow", "parquet"] = "hdf5"
    dataset_id: str | None = None
    algorithm_name: str | None = None
    minari_version: str | None = None
    jpeg_encoding: bool = True
    env_spec: str | None = None
    observation_space: str | None = None
    action_space: str | None = None


class _Wrapper(Struct):
    name: str
    entry_point: str
    kwargs: dict[str, Any] | None = None


class _Spec(Struct):
    id: str
    entry_point: str | None = None
    kwargs: dict[str, Any] = {}
    max_episode_steps: int | None = None
    additional_wrappers: list[_Wrapper] = []


class Step(NamedTuple):
    """An action, and what followed it."""

    action: Any
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Any
    last: bool


@dataclass(frozen=True, slots=True)
class SourceEpisode:
    number: int
    stored: Hdf5Episode | ArrowEpisode
    spaces: Spaces

    @property
    def seed(self) -> int | None:
        seed = self.stored.seed
        return int(seed) if seed is not None and 0 <= int(seed) < 2**64 else None

    def steps(self) -> Iterator[Step]:
        """The first stands for the reset, and has only an observation and an info."""
        values, total = self.stored.values, self.stored.steps
        if not 0 <= total <= MAX_EPISODE_STEPS:
            raise ValueError(f"episode {self.number} has {total:,} steps, and the limit is {MAX_EPISODE_STEPS:,}")
        observations = values("observations", self.spaces.observation)
        infos: Iterator[Any] = chain(values("infos", None), repeat({}))
        (first,) = islice(observations, 1)
        yield Step(None, first, 0.0, False, False, next(infos), total == 0)
        actions = values("actions", self.spaces.action)
        rest = (values(name, None) for name in ("rewards", "terminations", "truncations"))
        for done, row in enumerate(zip_longest(actions, observations, *rest), 1):
            if any(value is None for value in row):
                raise ValueError(f"episode {self.number} has columns of unequal lengths")
            action, observation, reward, terminated, truncated = row
            ends = bool(terminated), bool(truncated)
            yield Step(action, observation, float(reward), *ends, next(infos), done == total)


@contextmanager
def reading(data: Path) -> Iterator[None]:
    """Minari has no checksums, so a bad file shows as whatever its readers happen to raise."""
    try:
        yield
    except ObenchError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, pa.ArrowException) as error:
        raise DamagedError(f"The Minari dataset at {data} cannot be read: {error}. Nothing was imported.") from None


def read_metadata(data: Path) -> Metadata:
    return msgspec.convert(json.loads(read_text(data / METADATA, MAX_METADATA_BYTES)), Metadata)


def declared_spaces(metadata: Metadata) -> Spaces | None:
    if metadata.observation_space is None or metadata.action_space is None:
        return None
    return Spaces(
        *map(libraries().serialization.deserialize_space, (metadata.observation_space, metadata.action_space))
    )


def declared_environment(metadata: Metadata) -> Environment:
    """Its spaces are left for the caller to fill in."""
    if metadata.env_spec is None:
        return Environment(metadata.dataset_id or "minari", {}, {}, obstacle="its Minari dataset has no env_spec")
    spec = msgspec.convert(json.loads(metadata.env_spec), _Spec)
    wrappers = [(one.entry_point, one.kwargs or {}) for one in spec.additional_wrappers if one.name not in _BYSTANDERS]
    return Environment(spec.id, {}, {}, spec.entry_point, spec.kwargs, spec.max_episode_steps, wrappers)


def source_episodes(data: Path, metadata: Metadata, spaces: Spaces) -> Iterator[SourceEpisode]:
    numbers = range(metadata.total_episodes)
    if metadata.data_format != "hdf5":
        yield from (SourceEpisode(i, ArrowEpisode(data, i, metadata.data_format), spaces) for i in numbers)
        return
    with libraries().h5py.File(data / "main_data.hdf5", "r") as file:
        yield from (SourceEpisode(i, Hdf5Episode(file, i), spaces) for i in numbers)


def content_hash(data: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(data.rglob("*")):
        if path.suffix in (".json", ".hdf5", ".arrow", ".parquet") and path.is_file() and path.name[0] != ".":
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
