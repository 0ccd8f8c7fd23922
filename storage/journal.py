"""The journal: an append-only file of checksummed msgpack records.

A record is its length, that length's complement, an XXH3 of the payload seeded with the record's
index, the payload, and a newline. The first holds the format version, and each other one a list of
events, which so arrive together or not at all. The complement tells a flipped length from a torn
end, and the newline tells a record's own zeros from a zero-filled tail.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Annotated, BinaryIO, Union

import msgspec
from xxhash import xxh3_64_intdigest

from observerbench.schemas.errors import DamagedError, InputError, NewerFormatError
from observerbench.schemas.events import JOURNAL_KINDS
from observerbench.schemas.events.base import Event
from observerbench.schemas.format import FORMAT_VERSION, MAX_RECORD_BYTES, check_version
from observerbench.storage import disk
from observerbench.storage.locks import HeldLock

SYNC_SECONDS = 1.0
_HEADER = struct.Struct("<IIQ")
_ONES = 2**32 - 1
_END = b"\n"
_CHUNK_BYTES = 2**18

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Union[*JOURNAL_KINDS.values()]]).decode  # type: ignore[misc]


class RecordTooLargeError(InputError):
    """Some events are over the limit of one record. Nothing was written."""


class _Preamble(msgspec.Struct):
    format: int


class _Tagged(msgspec.Struct, array_like=True):
    tag: Annotated[str, msgspec.Meta(pattern=r"^[a-z_]{3,40}$")]


def _refuse_later_kinds(payload: bytes, path: Path) -> None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        for event in msgspec.msgpack.decode(payload, type=list[_Tagged]):
            if event.tag not in JOURNAL_KINDS:
                raise NewerFormatError(
                    f"{path} holds {event.tag} events, from a later release. Upgrade observerbench, "
                    "or seal the journal with that release: obench compact"
                )


def frame(payload: bytes, index: int) -> bytes:
    length = len(payload)
    return _HEADER.pack(length, length ^ _ONES, xxh3_64_intdigest(payload, index)) + payload + _END


class JournalWriter:
    """Creates a journal and locks it, so that others can see that its writer lives: exclusively, if `recording`."""

    def __init__(self, path: Path, *, recording: bool = False) -> None:
        self.path = path
        self.size = 0
        self.records = 0
        self.intact = True  # after a failed write, one more record would turn a torn end into damage
        self._sync_at = monotonic() + SYNC_SECONDS
        self._lock = HeldLock(disk.create(path), exclusive=recording)
        try:
            self.append(_Preamble(FORMAT_VERSION))
        except BaseException:
            self.close()
            raise

    def append(self, events: Sequence[Event] | _Preamble) -> None:
        payload = _encode(events)
        if len(payload) > MAX_RECORD_BYTES:
            raise RecordTooLargeError(
                f"Cannot store a step of {len(payload):,} bytes: the limit is {MAX_RECORD_BYTES:,} for one record."
            )
        record = frame(payload, self.records)
        self.intact = False
        self.size += len(record)
        try:
            if (written := os.write(self._lock.descriptor, record)) < len(record):
                disk.write_all(self._lock.descriptor, record[written:])
            self.records += 1
            if monotonic() >= self._sync_at:
                self._sync_at = monotonic() + SYNC_SECONDS
                os.fsync(self._lock.descriptor)
                os.stat(self.path)  # writing to a deleted file succeeds
        except OSError as error:
            raise disk.storage_error(error, "write", self.path) from error
        self.intact = True

    def has_record_after(self, size: int) -> bool:
        """Return whether an `append` that began at this size wrote all of its record, wherever it was broken off."""
        return size < self.size == os.fstat(self._lock.descriptor).st_size

    def close(self) -> None:
        self._lock.release()


class JournalReader:
    """Reads the intact part of a journal. A torn end is left out, and any other fault is damage."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.records = 0
        self.torn_bytes = 0
        self._file = file
        self._path = path

    def __iter__(self) -> Iterator[tuple[list[list[Event]], int]]:
        """Yield the events of some records at a time, with their size. Damage is raised after the records before it."""
        for payloads in self._payloads():
            records: list[list[Event]] = []
            try:
                if self.records == 0 and payloads:
                    check_version(msgspec.msgpack.decode(payloads[0], type=_Preamble).format, self._path)
                    self.records, payloads = 1, payloads[1:]
                records.extend(map(_decode, payloads))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError) as error:
                _refuse_later_kinds(payloads[len(records)], self._path)
                raise self._damage(f"holds no valid events ({error})", len(records)) from None
            self.records += len(records)
            yield records, sum(map(len, payloads))

    def _payloads(self) -> Iterator[list[bytes]]:
        size = self._file.seek(0, os.SEEK_END)
        end, offset, wanted = self._end_of_data(size), 0, _CHUNK_BYTES
        while True:
            self._file.seek(offset)
            data = self._file.read(min(wanted, end - offset))
            payloads, taken, length, fault = _unframe(data, self.records)
            yield payloads
            offset += taken
            if fault:
                raise self._damage(fault)
            if len(data) < wanted:
                break
            wanted = max(_CHUNK_BYTES, _HEADER.size + length + len(_END))
        self.torn_bytes = size - offset

    def _end_of_data(self, size: int) -> int:
        """Return the offset of the trailing zeros that a power cut can leave, or the size if there are none."""
        while size:
            start = self._file.seek(max(0, size - 65536))
            if data := self._file.read(size - start).rstrip(b"\0"):
                return start + len(data)
            size = start
        return 0

    def _damage(self, fault: str, ahead: int = 0) -> DamagedError:
        return DamagedError(f"{self._path} is damaged: record {self.records + ahead} {fault}.")


def _unframe(data: bytes, index: int) -> tuple[list[bytes], int, int, str | None]:
    """Return the whole records' payloads, the bytes that they take, the last length seen, and any fault after them.

    The loop is flat because `ls` runs it for every step in every open journal.
    """
    payloads: list[bytes] = []
    at, length, size, header, unpack = 0, 0, len(data), _HEADER.size, _HEADER.unpack_from
    while (first := at + header) <= size:
        length, complement, checksum = unpack(data, at)
        if length ^ complement != _ONES:
            return payloads, at, length, "has a bad length"
        if (stop := first + length) >= size:
            break
        payload = data[first:stop]
        if xxh3_64_intdigest(payload, index) != checksum or data[stop] != _END[0]:
            return payloads, at, length, "fails its checksum"
        payloads.append(payload)
        at, index = stop + 1, index + 1
    excess = length > MAX_RECORD_BYTES
    return payloads, at, length, f"claims {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}" if excess else None
