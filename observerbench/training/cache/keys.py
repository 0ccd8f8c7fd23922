"""The key of an episode: a hash of what it holds, which is the same in a copy of its store or in an archive."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_digest

from observerbench.recorder.runs.copies import attachment_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.simulators.console.simulator import StepRow
from observerbench.schemas.errors import StorageError
from observerbench.storage import private
from observerbench.storage.cache.folders import mark_used
from observerbench.storage.cache.records import read_record, write_record
from observerbench.storage.cache.tables import KEY, episode_key, keys_file
from observerbench.storage.log import Log

_OUTCOME = ("reward", "terminated", "truncated")
_VALUES = ("observation", "next_observation", "action")
_COLUMNS = {
    "atari_steps": (*_OUTCOME, *StepRow._fields, "ram", "ram_digest", "screen_digest"),
    "env_steps": (*_OUTCOME, "agent_reward", *_VALUES, *(f"encoded_{name}" for name in _VALUES)),
}


class _Known(msgspec.Struct):
    """The keys that were worked out for a run, while its files had the hash `files`."""

    files: bytes
    keys: dict[str, bytes]


def episode_keys(episodes: Sequence[EpisodeLog], cache: Path) -> NDArray[np.bytes_]:
    """Return their keys. The cache remembers those, so a run's steps are read again only if its files change."""
    keys, places = np.empty(len(episodes), KEY), defaultdict(list)
    for place, episode in enumerate(episodes):
        places[episode.log].append(place)
    for log, some in places.items():
        keys[some] = _keys_in(log, [episodes[place] for place in some], keys_file(cache, log.name))
    return keys


def _keys_in(log: Log, episodes: list[EpisodeLog], path: Path) -> list[bytes]:
    files = xxh3_128_digest("".join(file.entry.sha256 for file in log.files()).encode())
    if (known := read_record(path, _Known)) is None or known.files != files:
        known = _Known(files, {})
    keys, count = [], len(known.keys)
    for episode in episodes:
        keys.append(known.keys.get(episode.id) or episode_key(episode.id, _key(episode)))
        if episode.id not in known.keys and episode.end is not None and episode.end.steps == len(episode):
            known.keys[episode.id] = keys[-1]
    if len(known.keys) > count:
        with suppress(OSError, StorageError):  # a cache that we may only read still serves
            private.make_folder(path.parent)
            write_record(path, known)
    mark_used(path)
    return keys


def _key(episode: EpisodeLog) -> bytes:
    run, attached = episode.run, attachment_of(episode)
    described = run.environment if attached is None else attached.environment
    digest = xxh3_128(msgspec.msgpack.encode([episode.start, run.task, run.settings, described]))
    _add(digest, episode.steps(columns=_COLUMNS[episode.step_table]))
    _add(digest, episode.log.rows("extras", episode.id, range(len(episode))))
    return digest.digest()


def _add(digest: xxh3_128, pieces: Iterable[pa.Table]) -> None:
    """A row at a time and without its nulls, so that it does not matter how the files were cut."""
    for rows in pieces:
        for batch in rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)]).to_batches(
            64
        ):
            for row in batch.to_pylist():
                digest.update(msgspec.msgpack.encode([item for item in row.items() if item[1] is not None]))
