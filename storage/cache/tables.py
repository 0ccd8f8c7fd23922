"""The files of a cached table of transitions: which bytes belong to which episode, and how to take some out.

    steps-HASH.lock               held by whoever changes the table
    steps-HASH/index              its commits, and the generation of files that holds them
    steps-HASH/GENERATION.N       the data, which only grows. An open dataset has a shared lock on number 0
    steps-HASH/COMMIT.used        empty, and stamped whenever a dataset uses that commit
    steps-HASH/TOKEN.opening      the keys that a dataset wants, locked while it is being made
    steps-HASH/TOKEN.open         the same, from then on

Bytes that an index names never change. To drop commits, the others are copied to a new generation, and the old one
is deleted once no dataset has it open.
"""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_digest, xxh3_128_hexdigest

from observerbench.schemas.errors import StorageError
from observerbench.storage import locks, private
from observerbench.storage.cache.folders import TRANSITIONS, mark_used
from observerbench.storage.cache.records import read_record, write_record

KEY = np.dtype("S32")
"""Eight bytes that tell an episode's run, eight that tell the episode, and sixteen that tell its content."""

SPAN = np.dtype([("key", KEY), ("begin", "<i8"), ("steps", "<i8")])
"""Where a part of an episode lies. It has one slot more than its steps, or none if it has no steps."""

INDEX = "index"
OPENING, OPEN = ".opening", ".open"

_COPY_BYTES = 2**20
_KEYS_AT_ONCE = 2**14


class Commit(msgspec.Struct, frozen=True):
    """One addition: the bytes that it took in each file, their checksums, its spans, and the runs that they are of.

    It keeps its `name` when it is copied, and its `runs` when its spans are disowned.
    """

    name: str
    begins: tuple[int, ...]
    ends: tuple[int, ...]
    checksums: tuple[int, ...]
    spans: bytes
    runs: frozenset[int]

    @property
    def size(self) -> int:
        return sum(self.ends) - sum(self.begins) + len(self.spans)

    def episode_keys(self) -> NDArray[np.bytes_]:
        return np.frombuffer(self.spans, SPAN)["key"]


class Index(msgspec.Struct):
    """A table's commits, and the sizes of the files that hold them.

    The files are named after `generation`, so one that was deleted is never mistaken for its successor.
    The first file has an item for each slot. `widths` are the bytes of an item in each. Those that are `pointers` hold
    64-bit places of items in the file after them.
    """

    generation: str
    widths: tuple[int, ...]
    pointers: tuple[bool, ...]
    sizes: tuple[int, ...]
    commits: list[Commit]

    def spans(self) -> NDArray[Any]:
        return np.frombuffer(b"".join(commit.spans for commit in self.commits), SPAN)

    def files(self, folder: Path) -> dict[Path, int]:
        """Return each data file with the size that counts."""
        return {folder / f"{self.generation}.{number}": size for number, size in enumerate(self.sizes)}

    def holding(self, keys: NDArray[np.bytes_]) -> list[Commit]:
        """Return the commits that hold any of these episodes."""
        return self.commits_of(places_among(self.spans()["key"], keys) >= 0)

    def commits_of(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> list[Commit]:
        """Return the commits that own the `chosen` ones among `spans()`."""
        counts = [len(commit.spans) // SPAN.itemsize for commit in self.commits]
        return [self.commits[place] for place in np.unique(np.repeat(np.arange(len(counts)), counts)[chosen])]


def new_index(widths: tuple[int, ...], pointers: tuple[bool, ...]) -> Index:
    return Index(secrets.token_hex(8), widths, pointers, (0,) * len(widths), [])


def read_index(folder: Path) -> Index | None:
    return read_record(folder / INDEX, Index)


def keys_of(run_id: str, numbers: NDArray[np.int64], contents: NDArray[np.uint64]) -> NDArray[np.bytes_]:
    """Return the keys of a run's episodes, given for each a hash of what it holds, in two words."""
    words = np.empty((len(numbers), 4), ">u8")
    words[:, 0], words[:, 1], words[:, 2:] = run_number(run_id), numbers, contents
    return words.view(KEY).ravel()


def places_among(keys: NDArray[np.bytes_], others: NDArray[np.bytes_]) -> NDArray[np.int32]:
    """Return the first place of each key in `others`, or -1. NumPy would sort them, which takes ten times as long.

    They are matched in shares, by their last byte, as a hash table takes several times the memory of its keys.
    """

    def column(some: NDArray[np.bytes_]) -> pa.Array:
        return pa.Array.from_buffers(pa.binary(KEY.itemsize), len(some), [None, pa.py_buffer(some)])

    places = np.full(len(keys), -1, np.int32)
    shares = min(255, max(len(keys), len(others)) // _KEYS_AT_ONCE + 1)
    ours, theirs = (some[:, None].view(np.uint8)[:, -1] % shares for some in (keys, others))
    for share in range(shares):
        asked, among = np.flatnonzero(ours == share), np.flatnonzero(theirs == share)
        found = pc.index_in(column(keys[asked]), column(others[among])).fill_null(-1).to_numpy()
        places[asked] = np.append(among, -1)[found]
    return places


def runs_of(keys: NDArray[np.bytes_]) -> frozenset[int]:
    """Return the numbers by which commits name the runs of these episodes."""
    return frozenset(np.unique(np.frombuffer(keys.tobytes(), ">u8")[::4]).tolist())


def run_number(run_id: str) -> int:
    return int.from_bytes(xxh3_64_digest(run_id.encode()))


def episodes_of(keys: NDArray[np.bytes_]) -> NDArray[np.bytes_]:
    """Return the part of each key that stays the same while its episode grows."""
    return keys.astype("S16")


def table_folders(cache: Path, kinds: Sequence[str] = ("steps", "extras")) -> list[Path]:
    return [folder for kind in kinds for folder in (cache / TRANSITIONS).glob(f"{kind}-{'[0-9a-f]' * 32}/")]


def keys_folder(cache: Path) -> Path:
    return cache / TRANSITIONS / "keys"


def keys_file(cache: Path, run_id: str) -> Path:
    """Return the file that remembers the keys of a run's episodes."""
    return keys_folder(cache) / xxh3_128_hexdigest(run_id.encode())


def lock_of(folder: Path) -> Path:
    return folder.with_suffix(".lock")


def stamp_of(folder: Path, commit: Commit) -> Path:
    return folder / f"{commit.name}.used"


def stamp(folder: Path, commit: Commit) -> None:
    """Note that a commit is being used now."""
    path = stamp_of(folder, commit)
    with suppress(OSError):  # a cache that we may only read still serves
        path.touch(private.FILE_MODE)
    mark_used(path)


def leased_keys(folder: Path, *states: str) -> NDArray[np.bytes_]:
    """Return the keys that live datasets in these states want."""
    pieces = []
    for state in states:
        for path in folder.glob(f"*{state}"):
            with suppress(FileNotFoundError):
                data = path.read_bytes() if locks.is_held(path) else b""
                pieces.append(data[: len(data) - len(data) % KEY.itemsize])  # it may be half written
    return np.frombuffer(b"".join(pieces), KEY)


def keep_only(folder: Path, index: Index, commits: Sequence[Commit]) -> None:
    """Drop all other commits. The caller holds the table's lock.

    If these cannot be copied, as on a full disk, they are dropped too.
    """
    try:
        if commits:
            write_record(folder / INDEX, _copied(folder, index, commits))
        else:
            (folder / INDEX).unlink(missing_ok=True)
    except (OSError, EOFError, StorageError):
        (folder / INDEX).unlink(missing_ok=True)
    sweep(folder)


def sweep(folder: Path) -> None:
    """Delete whatever neither the index nor a live dataset needs. The caller holds the table's lock."""
    index = read_index(folder)
    files = {} if index is None else index.files(folder)
    needed = set() if index is None else {folder / INDEX, *(stamp_of(folder, commit) for commit in index.commits)}
    for path in sorted(set(folder.iterdir()) - needed - set(files)):
        if path.suffix in (".0", OPENING, OPEN):
            with locks.exclusive(path, patience=0) as free:
                if free:
                    path.unlink(missing_ok=True)
        elif not path.with_suffix(".0").exists():  # a generation's first file sorts first, and decides for the rest
            path.unlink(missing_ok=True)
    for path, size in files.items():
        with suppress(FileNotFoundError):
            if path.stat().st_size > size:  # left by a builder that was killed
                os.truncate(path, size)


def sweep_unless_busy(folder: Path) -> None:
    with locks.exclusive(lock_of(folder), patience=0) as free:
        if free:
            sweep(folder)


def empty(folder: Path) -> None:
    """Delete all of a table. Whoever has its files mapped reads on."""
    with locks.exclusive(lock_of(folder)):
        for path in folder.iterdir():
            path.unlink(missing_ok=True)


def _copied(folder: Path, old: Index, commits: Sequence[Commit]) -> Index:
    """Write a new generation with just these commits, and return its index."""
    new = new_index(old.widths, old.pointers)
    files = list(zip(old.files(folder), new.files(folder), strict=True))
    for commit in commits:
        shifts = [(now - then) // width for now, then, width in zip(new.sizes, commit.begins, old.widths, strict=True)]
        checksums = []
        for number, (source, target) in enumerate(files):
            shift = shifts[number + 1] if old.pointers[number] else 0
            read, written = _append(_pieces(source, commit.begins[number], commit.ends[number]), target, shift)
            # Damaged bytes keep the checksum that they fail.
            checksums.append(written if read == commit.checksums[number] else commit.checksums[number])
        spans = np.frombuffer(commit.spans, SPAN).copy()
        spans["begin"] += shifts[0]
        ends = tuple(size + end - begin for size, begin, end in zip(new.sizes, commit.begins, commit.ends, strict=True))
        new.commits.append(Commit(commit.name, new.sizes, ends, tuple(checksums), spans.tobytes(), commit.runs))
        new.sizes = ends
    return new


def _pieces(path: Path, begin: int, end: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(begin)
        for at in range(begin, end, _COPY_BYTES):
            size = min(_COPY_BYTES, end - at)
            if len(data := file.read(size)) < size:
                raise EOFError
            yield data


def _append(pieces: Iterator[bytes], target: Path, shift: int) -> tuple[int, int]:
    """Append bytes, with `shift` added to each 64-bit number. Return the checksums of what was read and written."""
    read, written = xxh3_64(), xxh3_64()
    with open(target, "ab", opener=private.opener) as file:
        for data in pieces:
            read.update(data)
            moved = (np.frombuffer(data, np.int64) + shift).tobytes() if shift else data
            written.update(moved)
            file.write(moved)
    return read.intdigest(), written.intdigest()
