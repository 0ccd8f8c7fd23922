"""Small files that appear whole, and that count as absent unless their checksum holds."""

from pathlib import Path
from typing import TypeVar

import msgspec
from xxhash import xxh3_128_digest

from observerbench.storage import disk, private

T = TypeVar("T", bound=msgspec.Struct)


def write_record(path: Path, record: msgspec.Struct) -> None:
    data = bytearray(16)
    msgspec.msgpack.Encoder().encode_into(record, data, 16)
    data[:16] = xxh3_128_digest(memoryview(data)[16:])
    private.write_whole(path, data)


def read_record(path: Path, kind: type[T]) -> T | None:
    with disk.translated("read", path):
        try:
            data = memoryview(path.read_bytes())
        except FileNotFoundError:
            return None
    return msgspec.msgpack.decode(data[16:], type=kind) if xxh3_128_digest(data[16:]) == data[:16] else None
