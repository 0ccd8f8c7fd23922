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

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Union[*JOURNAL_KINDS.values()]]).decode  # type: ignore[misc]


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
            raise InputError(
                f"Cannot store a step of {len(payload):,} bytes: the limit is {MAX_RECORD_BYTES:,} for one record."
            )
        record = frame(payload, self.records)
        self.intact = False
        try:
            if (written := os.write(self._lock.descriptor, record)) < len(record):
                disk.write_all(self._lock.descriptor, record[written:])
            self.records += 1
            self.size += len(record)
            if monotonic() >= self._sync_at:
                self._sync_at = monotonic() + SYNC_SECONDS
                os.fsync(self._lock.descriptor)
                os.stat(self.path)  # writing to a deleted file succeeds
        except OSError as error:
            raise disk.storage_error(error, "write", self.path) from error
        self.intact = True

    def close(self) -> None:
        self._lock.release()


class JournalReader:
    """Reads the intact part of a journal. A torn end is left out, and any other fault is damage."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.records = 0
        self.torn_bytes = 0
        self._file = file
        self._path = path

    def __iter__(self) -> Iterator[tuple[list[Event], int]]:
        """Each record's events, and its size."""
        for payload in self._payloads():
            try:
                if self.records == 0:
                    check_version(msgspec.msgpack.decode(payload, type=_Preamble).format, self._path)
                else:
                    yield _decode(payload), len(payload)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError) as error:
                _refuse_later_kinds(payload, self._path)
                raise self._damage(f"holds no valid events ({error})") from None
            self.records += 1

    def _payloads(self) -> Iterator[bytes]:
        size = self._file.seek(0, os.SEEK_END)
        end, offset, read = self._end_of_data(size), 0, self._file.read
        self._file.seek(0)
        while offset + _HEADER.size <= end:
            length, complement, checksum = _HEADER.unpack(read(_HEADER.size))
            if length ^ complement != _ONES:
                raise self._damage("has a bad length")
            if length > MAX_RECORD_BYTES:
                raise self._damage(f"claims {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}")
            if offset + _HEADER.size + length >= end:
                break
            payload = read(length)
            if read(1) != _END or xxh3_64_intdigest(payload, self.records) != checksum:
                raise self._damage("fails its checksum")
            offset += _HEADER.size + length + 1
            yield payload
        self.torn_bytes = size - offset

    def _end_of_data(self, size: int) -> int:
        """Where the zeros that a power cut can leave begin."""
        while size:
            start = self._file.seek(max(0, size - 65536))
            if data := self._file.read(size - start).rstrip(b"\0"):
                return start + len(data)
            size = start
        return 0

    def _damage(self, fault: str) -> DamagedError:
        return DamagedError(f"{self._path} is damaged: record {self.records} {fault}.")
