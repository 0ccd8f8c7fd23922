"""The key of an episode: a hash of what it holds, which is the same in a copy of its store or in an archive.

Each row is first made into bytes of a fixed width, on whole columns, and then each episode's rows are hashed at once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_digest

from observerbench.recorder.jobs.execution import Progress
from observerbench.replay.episodes import extras
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import Form
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.episodes.unwrapped import CALL_COLUMNS
from observerbench.replay.simulators.console.simulator import StepRow
from observerbench.schemas.errors import StorageError
from observerbench.schemas.trees import leaves
from observerbench.schemas.values import encode
from observerbench.storage import private
from observerbench.storage.cache.folders import mark_used
from observerbench.storage.cache.records import read_record, write_record
from observerbench.storage.cache.tables import KEY, keys_file, keys_of
from observerbench.storage.log import Log
from observerbench.storage.scan import ChosenEpisodes, Integers, rows_by_episode

Keys = NDArray[np.bytes_]

_OUTCOME = ("reward", "terminated", "truncated")
_TYPED_COLUMNS: dict[str, dict[str, Callable[[Chunk], Values]]] = {
    "env_steps": {
        "observation": attrgetter("observations"),
        "action": attrgetter("actions"),
        "next_observation": attrgetter("next_observations_or_zeros"),
    },
    "atari_steps": {},
}
_PLAIN_COLUMNS = {
    "atari_steps": (*_OUTCOME, *StepRow._fields, "ram", "ram_digest", "screen_digest", "tie"),
    "env_steps": (*_OUTCOME, "agent_reward"),
}
_UNWRAPPED_FIELDS = ("env_observation_digest", "env_calls")
_CHUNK_BYTES = 2 * 2**20
_HASH = np.dtype([("number", "<i8"), ("words", "<u8", (2,))])


class _StoredHashes(msgspec.Struct):
    """The hashes that were worked out for the ended episodes of a run, while its files had the hash `files`.

    `hashes` has an array of `_HASH` for each of their `steps`, their `extras` and their `unwrapped` view.
    """

    files: bytes
    hashes: dict[str, bytes]


def episode_keys(
    indexes: Sequence[EpisodeIndex], cache: Path, progress: Progress, *, of_env: bool = False, of_extras: bool = False
) -> Keys:
    """Return the keys of the episodes' transitions, or of their extras. With `of_env`, they cover both views.

    The cache remembers the hashes, so a run's rows are read again only if its files change.
    """
    of_log: defaultdict[Log, list[int]] = defaultdict(list)
    for number, index in enumerate(indexes):
        of_log[index.log].append(number)
    edges = np.cumsum([0, *map(len, indexes)])
    keys = np.empty(edges[-1], KEY)
    for log, numbers in of_log.items():
        of_run = _RunHashes(keys_file(cache, log.name), log)
        for number in numbers:
            words = of_run.hashes(indexes[number], "steps", progress)
            if of_env:
                words ^= of_run.hashes(indexes[number], "unwrapped", progress)
            if of_extras:  # which of an episode's extras are in its slots depends on its steps
                words ^= of_run.hashes(indexes[number], "extras", progress)
            keys[edges[number] : edges[number + 1]] = keys_of(indexes[number].run_id, indexes[number].numbers, words)
        of_run.save()
    return keys


class _RunHashes:
    """The hashes that the cache remembers of one run."""

    def __init__(self, path: Path, log: Log) -> None:
        self._path = path
        self._files = xxh3_128_digest("".join(file.entry.sha256 for file in log.files()).encode())
        known = read_record(path, _StoredHashes)
        self._stored = known.hashes if known is not None and known.files == self._files else {}
        self._added: defaultdict[str, list[bytes]] = defaultdict(list)

    def hashes(self, index: EpisodeIndex, what: str, progress: Progress) -> NDArray[np.uint64]:
        """Return each episode's hash of its `steps`, `extras` or `unwrapped` view, and work out any that is missing."""
        words, missing = np.empty((len(index), 2), np.uint64), np.ones(len(index), bool)
        if len(known := np.frombuffer(self._stored.get(what, b""), _HASH)):
            places = ChosenEpisodes(index.run_id, known["number"]).places_of(index.numbers)
            words, missing = known["words"][places], places < 0
        if missing.any():
            some = index if missing.all() else index.take(missing)
            new = np.empty(len(some), _HASH)
            new["number"] = some.numbers
            new["words"] = words[missing] = hash_steps(some, progress) if what == "steps" else _HASHES[what](some)
            self._added[what].append(new[some.complete].tobytes())
        return words

    def save(self) -> None:
        if any(any(added) for added in self._added.values()):
            hashes = self._stored | {
                what: b"".join([self._stored.get(what, b""), *new]) for what, new in self._added.items()
            }
            with suppress(OSError, StorageError):  # a cache that we may only read still serves
                private.make_folder(self._path.parent)
                write_record(self._path, _StoredHashes(self._files, hashes))
        mark_used(self._path)


def hash_steps(index: EpisodeIndex, progress: Progress) -> NDArray[np.uint64]:
    """Return a hash, in two words, of all that each episode's transitions depend on."""
    hashes = []
    for table, some in index.by_table():
        hasher = _Hasher(len(some))
        for chunk in read(some, (*_PLAIN_COLUMNS[table], *_TYPED_COLUMNS[table]), chunk_bytes=_CHUNK_BYTES):
            values = [values_of(chunk) for values_of in _TYPED_COLUMNS[table].values()]
            columns = [array for name in _PLAIN_COLUMNS[table] for array in _fixed_width(chunk.column(name))]
            columns += [array for one in values for array in _fixed_width_values(one)]
            hasher.add(chunk.places, columns)
            progress(len(chunk))
        hashes.append(hasher.finish())
    return np.concatenate(hashes) ^ _hash_settings(index) ^ _hash_agents(index)


def _hash_agents(index: EpisodeIndex) -> NDArray[np.uint64]:
    """Return a hash of each agent's outcomes, and of the infos that may hold its masks. Other episodes get zeros."""
    words = np.zeros((len(index), 2), np.uint64)
    for _, places in index.of_form(Form.MULTI_AGENT):
        hasher = _Hasher(len(places))
        for chunk in read(index.take(places), ["agents", "info"], chunk_bytes=_CHUNK_BYTES):
            outcomes = _hash_each(list(map(msgspec.msgpack.encode, chunk.column("agents").to_pylist())))
            hasher.add(chunk.places, [outcomes, *_fixed_width(chunk.column("info"))])
        words[places] = hasher.finish()
    return words


def _hash_settings(index: EpisodeIndex) -> NDArray[np.uint64]:
    """Return a hash of how each episode was made, and of a game's start, which its observations come from."""
    words, run = np.empty((len(index), 2), np.uint64), index[0].run
    for kind, places in index.kinds():
        made = msgspec.msgpack.encode([run.task, run.settings, kind.stored_description])
        words[places] = np.frombuffer(xxh3_128_digest(made), np.uint64)
    for place in np.flatnonzero(index.is_atari).tolist():
        words[place] ^= np.frombuffer(xxh3_128_digest(msgspec.msgpack.encode(index[place].start)), np.uint64)
    return words


def _hash_extras(index: EpisodeIndex) -> NDArray[np.uint64]:
    def hashed() -> NDArray[np.uint64]:
        hasher = _Hasher(len(index))
        for rows, places in rows_by_episode(index.log, "extras", index.chosen, ["step", *extras.COLUMNS]):
            hasher.add(places, [array for column in rows.columns for array in _fixed_width(column.combine_chunks())])
        return hasher.finish()

    return index.log.retrying(hashed)


def _hash_unwrapped(index: EpisodeIndex) -> NDArray[np.uint64]:
    """Return a hash of what the log has of the unwrapped environment beside the agent's view. A game has no more."""
    of_steps, of_starts = _Hasher(len(index)), _Hasher(len(index))
    places = np.flatnonzero(~index.is_atari)
    for chunk in read(index.take(places) if len(places) else [], CALL_COLUMNS, chunk_bytes=_CHUNK_BYTES):
        values = [values_of(chunk.unwrapped()) for values_of in _TYPED_COLUMNS["env_steps"].values()]
        columns = [array for name in _UNWRAPPED_FIELDS for array in _fixed_width(chunk.column(name))]
        of_steps.add(places[chunk.places], columns + [array for one in values for array in _fixed_width_values(one)])
    for rows, starts in index.scan("episode_starts", ["env"]):
        fields = (pc.struct_field(rows["env"], name).combine_chunks() for name in _UNWRAPPED_FIELDS)
        of_starts.add(starts, [array for field in fields for array in _fixed_width(field)])
    return of_steps.finish() ^ of_starts.finish()


_HASHES = {"extras": _hash_extras, "unwrapped": _hash_unwrapped}


class _Hasher:
    """Hashes the rows of episodes that come one after another, however they are cut into chunks."""

    def __init__(self, episodes: int) -> None:
        self._words = np.zeros((episodes, 2), np.uint64)
        self._open_place = -1
        self._open = xxh3_128()

    def add(self, places: Integers, columns: list[NDArray[Any]]) -> None:
        """Add rows, given as arrays of any type and shape with an item for each."""
        fields = [(f"f{number}", column.dtype, column.shape[1:]) for number, column in enumerate(columns)]
        rows = np.empty(len(places), fields)
        for (name, *_), column in zip(fields, columns, strict=True):
            rows[name] = column
        data = rows.view(np.uint8).data
        firsts = np.flatnonzero(np.diff(places, prepend=self._open_place))
        edges = (firsts * rows.itemsize).tolist()
        self._open.update(data[: edges[0]] if edges else data)
        if edges:
            self.finish()
            whole = b"".join(map(xxh3_128_digest, map(data.__getitem__, map(slice, edges, edges[1:]))))
            self._words[places[firsts[:-1]]] = np.frombuffer(whole, np.uint64).reshape(-1, 2)
            self._open_place, self._open = int(places[-1]), xxh3_128(data[edges[-1] :])

    def finish(self) -> NDArray[np.uint64]:
        if self._open_place >= 0:
            self._words[self._open_place] = np.frombuffer(self._open.digest(), np.uint64)
        return self._words


def _fixed_width(column: pa.Array) -> Iterator[NDArray[Any]]:
    """Yield arrays that stand for a column: which items are null, and the numbers or else a hash of each item."""
    yield column.is_null().to_numpy(zero_copy_only=False)
    if pa.types.is_primitive(column.type):
        yield column.fill_null(pa.scalar(0).cast(column.type)).to_numpy(zero_copy_only=False)
    elif column.null_count == len(column):
        yield np.zeros(len(column), np.uint64)
    elif pa.types.is_list(column.type):
        items = column.values.to_numpy(zero_copy_only=False)
        hashes = _hash_each([items[first:stop].data for first, stop in pairwise(column.offsets.to_pylist())])
        yield np.where(column.is_valid().to_numpy(zero_copy_only=False), hashes, np.uint64(0))
    else:
        distinct = column.cast(pa.binary()).dictionary_encode()
        hashes = np.append(_hash_each(distinct.dictionary.to_pylist()), np.uint64(0))
        yield hashes[distinct.indices.fill_null(-1).to_numpy()]


def _fixed_width_values(values: Values) -> Iterator[NDArray[Any]]:
    if values.layout is None:
        yield _hash_each([encode(value) for value in values.tolist()])
    else:
        yield np.broadcast_to(_hash_each([msgspec.json.encode(values.layout)]), len(values))
        yield from leaves(values.arrays)


def _hash_each(items: Sequence[Any]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxh3_64_intdigest, items), np.uint64, len(items))
