"""What the processes of one run share while it is recorded: its counters, its labels and the extras for the next step.

It is a scratch file, mapped by each of them. Nothing in it outlasts the run, as each fact is in a journal too.
"""

import fcntl
import mmap
import os
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from observerbench.recorder.runs.extras import ExtraValue
from observerbench.schemas.errors import InputError
from observerbench.storage import disk

MAX_COPIES = 4096
"""Wrapped environments open at once. A whole vector environment is one."""
MAX_LABELS_BYTES = 2**16

_EPISODES, _COPIES, _SLOTS, _RETIRED_STEPS, _CLOSED, _LABELS_SERIAL, _LABELS_BYTES = range(7)
_EXTRAS_SERIAL, _EXTRAS_BYTES, _EXTRAS_SIZE, _EXTRAS_TAKER = range(7, 11)
_HEAD = 16
_SLOT = np.dtype([(name, "<i8") for name in ("state", "order", "env_index", "first", "size", "steps")])
_FREE, _WAITING, _PLACED = range(3)
_LABELS_AT = 8 * _HEAD + MAX_COPIES * _SLOT.itemsize
_EXTRAS_AT = _LABELS_AT + MAX_LABELS_BYTES
_NOBODY = -1
LONE = 0
"""The size of an environment that is no part of a vector."""


class Place(NamedTuple):
    """Of a wrapped environment: its first copy's number, and the first number and the size of its vector."""

    env_index: int
    first: int
    size: int


class Board:
    """Without a `path` it is this process's alone, and has one slot."""

    def __init__(self, path: Path | None) -> None:
        self._file = None if path is None else path.open("r+b", buffering=0)
        memory = (
            bytearray(8 * _HEAD + _SLOT.itemsize) if self._file is None else mmap.mmap(self._file.fileno(), _LABELS_AT)
        )
        if self._file is not None:
            weakref.finalize(self, self._file.close).atexit = False
        self._head = memoryview(memory)[: 8 * _HEAD].cast("q")
        self._slots = np.frombuffer(memory, _SLOT, offset=8 * _HEAD)
        self._steps = self._slots["steps"]
        self._notes: dict[int, bytes] = {}
        self._threads = threading.Lock()
        self._labels: tuple[int, str | None] = 0, None

    def __enter__(self) -> None:
        self._threads.acquire()
        if self._file is not None:
            fcntl.flock(self._file, fcntl.LOCK_EX)

    def __exit__(self, *details: object) -> None:
        if self._file is not None:
            fcntl.flock(self._file, fcntl.LOCK_UN)
        self._threads.release()

    @staticmethod
    def create() -> Path:
        with disk.translated("write to", Path(tempfile.gettempdir())):
            descriptor, name = tempfile.mkstemp(prefix="obench-", suffix=".board")
            with open(descriptor, "wb") as file:
                file.write(bytes(_LABELS_AT))  # real blocks, so that a full disk shows here and not as a signal
        return Path(name)

    @property
    def closed(self) -> bool:
        return bool(self._head[_CLOSED])

    def close(self) -> None:
        """For every process."""
        self._head[_CLOSED] = 1
        if self._file is not None:
            with suppress(OSError):  # a scratch file that stays must not keep the run's episodes from ending
                os.unlink(self._file.name)

    def new_episodes(self, count: int) -> int:
        """The first of so many numbers."""
        with self:
            first = self._head[_EPISODES]
            self._head[_EPISODES] = first + count
        return first

    def add(self, size: int, *, copies: int = 1, order: int | None = None) -> int:
        """A slot for a vector that steps `size` of its `copies` at a time, or for a `LONE` environment.

        A copy inside a vector has an `order` instead, and waits for its number.
        """
        with self:
            if not len(free := np.flatnonzero(self._slots["state"] == _FREE)):
                raise InputError(f"A run can have {MAX_COPIES:,} wrapped environments open at once. Close some.")
            slot, first = int(free[0]), self._head[_COPIES]
            self._head[_SLOTS] = max(self._head[_SLOTS], slot + 1)
            self._slots[slot] = (_PLACED, 0, first, first, size, 0) if order is None else (_WAITING, order, 0, 0, 0, 0)
            self._head[_COPIES] += copies * (order is None)
        return slot

    def add_at(self, place: Place) -> int:
        """A slot for a copy of a vector that has been added."""
        slot = self.add(LONE, order=0)
        self._slots[slot] = (_PLACED, 0, *place, 0)
        return slot

    def place(self, slot: int) -> Place:
        """The copies that wait are numbered together, in their order: by its first step a vector has reset them all."""
        with self:
            if self._slots["state"][slot] == _WAITING:
                waiting, first = np.flatnonzero(self._slots["state"] == _WAITING), self._head[_COPIES]
                for index, other in enumerate(waiting[np.argsort(self._slots["order"][waiting], kind="stable")]):
                    self._slots[other] = (_PLACED, 0, first + index, first, len(waiting), 0)
                self._head[_COPIES] += len(waiting)
            return Place(*self._slots[slot].tolist()[2:5])

    def remove(self, slot: int) -> None:
        with self:
            self._head[_RETIRED_STEPS] += int(self._steps[slot])
            self._slots[slot] = 0

    def sizes(self) -> set[int]:
        """Of the environments that are open."""
        slots = self._slots[: self._head[_SLOTS]]
        waiting = int(np.count_nonzero(slots["state"] == _WAITING))
        return {*slots["size"][slots["state"] == _PLACED].tolist(), *([waiting] if waiting else [])}

    def set_steps(self, slot: int, steps: int) -> None:
        self._steps[slot] = steps

    def global_step(self) -> int:
        return self._head[_RETIRED_STEPS] + sum(self._steps[: self._head[_SLOTS]].tolist())

    def labels(self) -> str | None:
        """As JSON."""
        if self._labels[0] != self._head[_LABELS_SERIAL]:
            with self:
                self._labels = self._head[_LABELS_SERIAL], self._read(_LABELS_AT, self._head[_LABELS_BYTES]).decode()
        return self._labels[1]

    def set_labels(self, text: str) -> None:
        if len(data := text.encode()) > MAX_LABELS_BYTES:
            raise InputError(f"The labels are over the limit of {MAX_LABELS_BYTES:,} bytes.")
        with self:
            self._write(_LABELS_AT, data)
            self._head[_LABELS_BYTES] = len(data)
            self._head[_LABELS_SERIAL] += 1

    def post_extras(self, size: int, extras: dict[str, list[ExtraValue]]) -> None:
        """For the next environment of that size to step. They join any that none has taken yet."""
        with self:
            head = self._head
            untaken = head[_EXTRAS_SERIAL] and head[_EXTRAS_TAKER] == _NOBODY and head[_EXTRAS_SIZE] == size
            self._write(_EXTRAS_AT, data := _encode_extras(self._extras() | extras if untaken else extras))
            head[_EXTRAS_BYTES], head[_EXTRAS_SIZE], head[_EXTRAS_TAKER] = len(data), size, _NOBODY
            head[_EXTRAS_SERIAL] += 1

    def take_extras(self, place: Place, seen: int) -> tuple[int, dict[str, list[ExtraValue]]]:
        """The extras for this environment that came after the serial number `seen`, and the number now."""
        head = self._head
        if head[_EXTRAS_SERIAL] == seen:
            return seen, {}
        with self:
            if head[_EXTRAS_SIZE] != place.size or head[_EXTRAS_TAKER] not in (_NOBODY, place.first):
                return head[_EXTRAS_SERIAL], {}
            head[_EXTRAS_TAKER] = place.first
            return head[_EXTRAS_SERIAL], self._extras()

    def _extras(self) -> dict[str, list[ExtraValue]]:
        return _decode_extras(self._read(_EXTRAS_AT, self._head[_EXTRAS_BYTES]))

    def _read(self, at: int, length: int) -> bytes:
        return self._notes[at] if self._file is None else os.pread(self._file.fileno(), length, at)

    def _write(self, at: int, data: bytes) -> None:
        if self._file is None:
            self._notes[at] = data
            return
        with disk.translated("write", Path(self._file.name)):
            self._file.seek(at)
            disk.write_all(self._file.fileno(), data)


_encode_extras = msgspec.msgpack.Encoder().encode
_decode_extras = msgspec.msgpack.Decoder(dict[str, list[ExtraValue]]).decode
