"""Regenerating and compressing the screens of many episodes, here or on workers."""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.pool import Workers
from observerbench.replay.atari.screens import screens, split_inputs
from observerbench.replay.atari.seek import RecordedInputs, read_inputs
from observerbench.replay.gray import Picture

Encode = Callable[[Picture], bytes]

_STRETCH_STEPS = 512
_LEVEL = 3  # the last of zlib's fast levels


def encoded_screens(episodes: Iterable[EpisodeLog], kind: str, encode: Encode, workers: Workers) -> Iterator[bytes]:
    """Give each episode's T+1 screens, one episode after another. A worker gets its inputs, and needs no disk."""
    if workers.executor is None:
        for episode in episodes:
            yield from map(encode, screens(read_inputs(episode), kind))
        return
    stretches = (inputs for episode in episodes for inputs in split_inputs(episode, _STRETCH_STEPS))
    for stretch in workers.map(partial(_encode_stretch, kind, encode), stretches, ahead=2):
        yield from stretch


def deflated(picture: Picture) -> bytes:
    return zlib.compress(picture.data, _LEVEL)


def png(picture: Picture) -> bytes:
    """Written here so that a Parquet export needs no extra, and its bytes depend on no imaging library."""
    height, width = picture.shape[:2]
    rows = np.zeros((height, 1 + picture[0].size), np.uint8)  # each row begins with 0, for "not filtered"
    rows[:, 1:] = picture.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if picture.ndim == 3 else 0, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + deflated(rows), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def _encode_stretch(kind: str, encode: Encode, inputs: RecordedInputs) -> list[bytes]:
    return [encode(screen) for screen in screens(inputs, kind)]
