"""What the processes of one run share while it is recorded: counters, labels, and extras for copies in workers.

It is a small file in the run's folder, so that nothing but the store's own disk can fail a run. It is deleted when the
run ends, and no reader needs it, as each fact in it reaches a journal too.
"""

import fcntl
import mmap
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from observerbench.recorder.runs.attempts import AttemptStart
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.batches import ExtraValue
from observerbench.storage import disk
from observerbench.storage.folder import SHARED_STATE

MAX_LABELS_BYTES = 2**16

# The cells at the start of the file, which every process maps.
EPISODES, COPIES, OWNER_STEPS, WORKER_STEPS, CLOSED, JOINED, OWNER_COUNTING = range(7)
LABELS_SERIAL, WORKERS_SERIAL, EXTRAS_SERIAL = 7, 8, 9  # each counts the changes to its document
ATTEMPT, ENV_GROUPS = 10, 11
_CELLS_BYTES = 4096
_LENGTH_BYTES = 8
_DOCUMENT_AT = {LABELS_SERIAL: _CELLS_BYTES, WORKERS_SERIAL: 2**17, EXTRAS_SERIAL: 2**23}


class CopyPlace(NamedTuple):
    """A copy's number in its run, with the first number and the size of the vector that it is in, and its group."""

    env_index: int
    first: int
    size: int
    env_group: int


class _WrappedInWorkers(msgspec.Struct):
    """The open environments that were wrapped in workers, by keys that begin with their process's id and a dash.

    Those `waiting` have only an order.
    """

    waiting: dict[str, tuple[int, int]] = {}
    placed: dict[str, CopyPlace] = {}


ItemsByName = dict[str, list[ExtraValue | None]]


class CopyExtras(msgspec.Struct):
    """The values for the next step of a worker's copy, and for the one that it took last."""

    next: ItemsByName = {}
    last: ItemsByName = {}


class _WorkerExtras(msgspec.Struct):
    """Values for the next step of a vector of `size` copies. `taker` is the first number of the one that took them.

    `addressed` has those of calls that named their vector, by the id of each worker's process.
    """

    size: int = 0
    taker: int | None = None
    values: ItemsByName = {}
    addressed: dict[int, CopyExtras] = {}


class SharedRunState:
    """The state of a run that other processes may join. Without a `path` it is this process's alone."""

    def __init__(self, path: Path | None = None) -> None:
        self._file = None if path is None else path.open("r+b", buffering=0)
        if self._file is not None:
            weakref.finalize(self, self._file.close).atexit = False
        memory = bytearray(_CELLS_BYTES) if self._file is None else mmap.mmap(self._file.fileno(), _CELLS_BYTES)
        self.cells = memoryview(memory).cast("q")
        self._documents: dict[int, bytes] = {}
        self.threads = threading.RLock()  # a signal's handler may come in while it is held
        self._depth = 0
        self._workers_read: tuple[int, Counter[int], set[int]] = 0, Counter(), set()

    @classmethod
    def create(cls, folder: Path, start: AttemptStart) -> Self:
        """Make the state of an attempt that begins now."""
        cells = memoryview(bytearray(_CELLS_BYTES)).cast("q")
        cells[ATTEMPT], cells[OWNER_STEPS] = start.attempt, start.global_step
        cells[EPISODES], cells[COPIES] = start.episodes, start.copies
        with disk.translated("write to", folder):
            # Real blocks, so that a full disk shows here and not as a signal.
            disk.write_new(folder / SHARED_STATE, cells.tobytes())
            return cls(folder / SHARED_STATE)

    @classmethod
    def join(cls, folder: Path, attempt: int) -> Self | None:
        """Open the state of an attempt that another process began. Return None if that has ended."""
        try:
            state = cls(folder / SHARED_STATE)
        except (FileNotFoundError, ValueError):  # the file is empty while a later attempt makes it
            return None
        if state.cells[ATTEMPT] != attempt:
            return None
        # Until now the owner has counted episodes without the lock, so a count that is under way must finish.
        state.cells[JOINED] = 1
        deadline = time.monotonic() + 1
        with state.locked():
            while state.cells[OWNER_COUNTING] and time.monotonic() < deadline:
                time.sleep(0.001)
        return state

    def close(self) -> None:
        """End the run for every process."""
        self.cells[CLOSED] = 1
        if self._file is not None:
            with suppress(OSError):  # a file that stays must not keep the run's episodes from ending
                os.unlink(self._file.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self.threads:
            self._depth += 1
            try:
                if self._file is not None:
                    fcntl.flock(self._file, fcntl.LOCK_EX)
                yield
            finally:
                self._depth -= 1
                if self._file is not None and not self._depth:
                    fcntl.flock(self._file, fcntl.LOCK_UN)

    def add(self, cell: int, count: int) -> int:
        """Add to a counter, and return what it was."""
        with self.locked():
            before = self.cells[cell]
            self.cells[cell] = before + count
        return before

    def labels(self) -> str | None:
        """Return the current labels as JSON."""
        return self._read(LABELS_SERIAL).decode() or None

    def set_labels(self, text: str) -> None:
        if len(data := text.encode()) > MAX_LABELS_BYTES:
            raise InputError(f"The labels are over the limit of {MAX_LABELS_BYTES:,} bytes.")
        self._write(LABELS_SERIAL, data)

    def add_worker_copy(self, key: str, order: tuple[int, int]) -> None:
        """Note an environment that was wrapped in a worker, and that waits for its place."""
        with self._worker_copies() as copies:
            copies.waiting[key] = order

    def place_worker_copy(self, key: str) -> CopyPlace:
        """Return its place. All that wait are numbered together, as by its first step a vector has reset every copy."""
        with self._worker_copies() as copies:
            if key in copies.waiting:
                waiting, copies.waiting = sorted(copies.waiting, key=copies.waiting.__getitem__), {}
                first, first_group = self.add(COPIES, len(waiting)), self.add(ENV_GROUPS, len(waiting))
                for row, other in enumerate(waiting):
                    copies.placed[other] = CopyPlace(first + row, first, len(waiting), first_group + row)
            return copies.placed[key]

    def remove_worker_copy(self, key: str) -> None:
        with self._worker_copies() as copies:
            copies.waiting.pop(key, None)
            copies.placed.pop(key, None)

    def worker_sizes(self) -> Counter[int]:
        """Return how many vectors of each size have copies that record in workers."""
        return self._workers()[0]

    def worker_processes(self) -> set[int]:
        """Return the ids of the processes in which such copies record."""
        return self._workers()[1]

    def untaken_extras(self, size: int) -> ItemsByName:
        """Return the values that wait for a vector of this size."""
        extras = self._extras()
        return extras.values if extras.size == size and extras.taker is None else {}

    def post_extras(self, size: int, values: ItemsByName) -> None:
        """Leave values for the next such vector to step. They join any that none has taken yet."""
        with self.locked():
            earlier = self._extras()
            if earlier.size == size and earlier.taker is None:
                values = earlier.values | values
            self._write(EXTRAS_SERIAL, msgspec.msgpack.encode(_WorkerExtras(size, None, values, earlier.addressed)))

    def address_extras(self, processes: Sequence[int], values: ItemsByName, *, is_last: bool) -> None:
        """Leave each of these workers its item of the values, for its next step or for its last."""
        with self.locked():
            extras = self._extras()
            if extras.taker is not None:  # or this news would have their vector take them again
                extras.values = {}
            for row, process in enumerate(processes):
                own = extras.addressed.setdefault(process, CopyExtras())
                (own.last if is_last else own.next).update({name: [items[row]] for name, items in values.items()})
            self._write(EXTRAS_SERIAL, msgspec.msgpack.encode(extras))

    def take_extras(self, place: CopyPlace) -> CopyExtras:
        """Return what is addressed to this process, with its part of the latest extras unless those are another's."""
        with self.locked():
            extras = self._extras()
            addressed = extras.addressed.pop(os.getpid(), None)
            are_ours = extras.size == place.size and extras.taker in (None, place.first)
            if addressed is not None or (are_ours and extras.taker is None):
                extras.taker = place.first if are_ours else extras.taker
                self._write(EXTRAS_SERIAL, msgspec.msgpack.encode(extras), is_news=False)
        taken = addressed or CopyExtras()
        if are_ours:
            row = place.env_index - place.first
            taken.next = {name: [items[row]] for name, items in extras.values.items()} | taken.next
        return taken

    def _workers(self) -> tuple[Counter[int], set[int]]:
        if (serial := self.cells[WORKERS_SERIAL]) != self._workers_read[0]:
            copies = msgspec.msgpack.decode(self._read(WORKERS_SERIAL), type=_WrappedInWorkers)
            sizes = Counter({place.first: place.size for place in copies.placed.values()}.values())
            if copies.waiting:
                sizes[len(copies.waiting)] += 1
            processes = {int(key.partition("-")[0]) for key in (*copies.waiting, *copies.placed)}
            self._workers_read = serial, sizes, processes
        return self._workers_read[1:]

    def _extras(self) -> _WorkerExtras:
        data = self._read(EXTRAS_SERIAL)
        return msgspec.msgpack.decode(data, type=_WorkerExtras) if data else _WorkerExtras()

    @contextmanager
    def _worker_copies(self) -> Iterator[_WrappedInWorkers]:
        with self.locked():
            data = self._read(WORKERS_SERIAL)
            yield (copies := msgspec.msgpack.decode(data, type=_WrappedInWorkers) if data else _WrappedInWorkers())
            self._write(WORKERS_SERIAL, msgspec.msgpack.encode(copies))

    def _read(self, document: int) -> bytes:
        if self._file is None:
            return self._documents.get(document, b"")
        with self.locked():
            while True:  # a signal's handler may write between the two reads
                head = os.pread(self._file.fileno(), _LENGTH_BYTES, _DOCUMENT_AT[document])
                size = _LENGTH_BYTES + int.from_bytes(head, "little")
                if (data := os.pread(self._file.fileno(), size, _DOCUMENT_AT[document])).startswith(head):
                    return data[_LENGTH_BYTES:size]

    def _write(self, document: int, data: bytes, *, is_news: bool = True) -> None:
        """Replace a document. Its length is in the same write, so that no interrupt leaves the two at odds."""
        with self.locked():
            if self._file is None:
                self._documents[document] = data
            else:
                with disk.translated("write", Path(self._file.name)):
                    data, done = len(data).to_bytes(_LENGTH_BYTES, "little") + data, 0
                    while done < len(data):
                        done += os.pwrite(self._file.fileno(), data[done:], _DOCUMENT_AT[document] + done)
            if is_news:
                self.cells[document] += 1


def end_left_state(folder: Path) -> dict[int, int]:
    """End and delete the state that a killed attempt left, if there is one. Return its global step, by its attempt."""
    try:
        state = SharedRunState(folder / SHARED_STATE)
    except FileNotFoundError:
        return {}
    except ValueError:  # it was killed while it made the file
        (folder / SHARED_STATE).unlink()
        return {}
    state.close()
    return {state.cells[ATTEMPT]: state.cells[OWNER_STEPS] + state.cells[WORKER_STEPS]}
