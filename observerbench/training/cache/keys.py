"""The key of an episode: a hash of what it holds, which is the same in a copy of its store or in an archive."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_digest, xxh3_128_hexdigest

from observerbench.recorder.runs.copies import attachment_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.agent.screen import AgentRow
from observerbench.schemas.errors import StorageError
from observerbench.storage.log import Log
from observerbench.training.cache.records import read_record, write_record

KEY = np.dtype("S16")

_OUTCOME = ("reward", "terminated", "truncated")
_VALUES = ("observation", "next_observation", "action")
_COLUMNS = {
    "atari_steps": (*_OUTCOME, *AgentRow._fields, "ram", "ram_digest", "screen_digest"),
    "env_steps": (*_OUTCOME, "agent_reward", *_VALUES, *(f"encoded_{name}" for name in _VALUES)),
}


class _Known(msgspec.Struct):
    """The keys that were worked out for a run, while its files had the hash `files`."""

    files: bytes
    keys: dict[str, bytes]


def episode_keys(episodes: Sequence[EpisodeLog], folder: Path) -> NDArray[np.bytes_]:
    """They are remembered in `folder`, so the steps of a run are read again only if its files have changed."""
    keys, places = np.empty(len(episodes), KEY), defaultdict(list)
    for place, episode in enumerate(episodes):
        places[episode.log].append(place)
    for log, some in places.items():
        keys[some] = _keys_in(log, [episodes[place] for place in some], folder / xxh3_128_hexdigest(log.name.encode()))
    return keys


def _keys_in(log: Log, episodes: list[EpisodeLog], path: Path) -> list[bytes]:
    files = xxh3_128_digest("".join(file.entry.sha256 for file in log.files()).encode())
    if (known := read_record(path, _Known)) is None or known.files != files:
        known = _Known(files, {})
    keys, count = [], len(known.keys)
    for episode in episodes:
        keys.append(known.keys.get(episode.id) or _key(episode))
        if episode.id not in known.keys and episode.end is not None and episode.end.steps == len(episode):
            known.keys[episode.id] = keys[-1]
    if len(known.keys) > count:
        with suppress(StorageError):  # a cache that we may only read still serves
            write_record(path, known)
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
