"""Whether a re-executed value is the one that Minari stored, perhaps as a JPEG."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from observerbench.datasets.minari.libraries import libraries

# JPEG libraries round differently. A small ball out of place changes a pixel's brightness by three times as much.
JPEG_TOLERANCE = 24


@dataclass(frozen=True, slots=True)
class Jpeg:
    data: bytes
    shape: tuple[int, ...]

    def open(self) -> Any:
        image = libraries().image.open(io.BytesIO(self.data), formats=["JPEG"])
        if (image.height, image.width) != self.shape[:2]:
            raise ValueError(f"a JPEG is {image.width}×{image.height}, and its space has the shape {self.shape}")
        return image


def decoded(value: Any) -> Any:
    """The value with arrays in place of its JPEGs."""
    if isinstance(value, dict):
        return {key: decoded(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(decoded, value))
    return np.array(value.open()) if isinstance(value, Jpeg) else value


def alike(stored: Any, replayed: Any) -> bool:
    """Exact in value, apart from JPEG's loss. Minari keeps no Python types, so those do not count."""
    if isinstance(stored, dict):
        same_keys = isinstance(replayed, dict) and stored.keys() == replayed.keys()
        return same_keys and all(alike(item, replayed[key]) for key, item in stored.items())
    if isinstance(stored, tuple):
        return len(stored) == len(replayed) and all(map(alike, stored, replayed))
    if isinstance(stored, Jpeg):
        return np.shape(replayed) == stored.shape and _compresses_to(stored, replayed)
    return np.array_equal(stored, replayed, equal_nan=np.asarray(stored).dtype.kind == "f")


def _compresses_to(stored: Jpeg, frame: Any) -> bool:
    """The frame is compressed as the stored one was, so that the tolerance need not cover the loss itself."""
    image, buffer = stored.open(), io.BytesIO()
    libraries().image.fromarray(frame).save(buffer, "JPEG", qtables=image.quantization)
    if buffer.getvalue() == stored.data:
        return True
    difference = _brightness(image) - _brightness(Jpeg(buffer.getvalue(), stored.shape).open())
    return bool(np.abs(difference).max() <= JPEG_TOLERANCE)


def _brightness(image: Any) -> Any:
    image.draft("L", None)  # the file's own channel, which no chroma sampling touches
    return np.asarray(image.convert("L"), np.int16)
