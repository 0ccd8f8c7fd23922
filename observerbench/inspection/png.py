"""Compressing pictures. It needs no extra, and the bytes of an export depend on no imaging library."""

import struct
import zlib

import numpy as np

from observerbench.replay.gray import Picture

_LEVEL = 3  # the last of zlib's fast levels


def deflated(picture: Picture) -> bytes:
    return zlib.compress(picture.data, _LEVEL)


def png(picture: Picture) -> bytes:
    """Return a gray or RGB picture as a PNG file."""
    height, width = picture.shape[:2]
    rows = np.zeros((height, 1 + picture[0].size), np.uint8)  # each row begins with 0, for "not filtered"
    rows[:, 1:] = picture.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if picture.ndim == 3 else 0, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + deflated(rows), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
