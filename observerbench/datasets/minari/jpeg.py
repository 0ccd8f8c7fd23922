"""A picture that Minari stored as a JPEG, and whether it is of a given frame."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from observerbench.datasets.foreign.equality import Lossy
from observerbench.datasets.minari.libraries import libraries
from observerbench.recorder.spaces import Space

# JPEG libraries round differently. A small ball out of place changes a pixel's brightness by three times as much.
JPEG_TOLERANCE = 24


@dataclass(frozen=True, slots=True)
class Jpeg(Lossy):
    data: bytes
    shape: tuple[int, ...]

    def open(self) -> Any:
        image = libraries().image.open(io.BytesIO(self.data), formats=["JPEG"])
        if (image.height, image.width) != self.shape[:2]:
            raise ValueError(f"a JPEG is {image.width}×{image.height}, and its space has the shape {self.shape}")
        return image

    def pixels(self) -> Any:
        return np.array(self.open())

    def is_of(self, frame: Any) -> bool:
        """Return whether the frame gives this JPEG. It is compressed alike, so no tolerance need cover the loss."""
        if np.shape(frame) != self.shape or np.asarray(frame).dtype != np.uint8:
            return False
        image, buffer = self.open(), io.BytesIO()
        libraries().image.fromarray(frame).save(buffer, "JPEG", qtables=image.quantization)
        if buffer.getvalue() == self.data:
            return True
        difference = _brightness(image) - _brightness(Jpeg(buffer.getvalue(), self.shape).open())
        return bool(np.abs(difference).max() <= JPEG_TOLERANCE)


def _brightness(image: Any) -> Any:
    image.draft("L", None)  # the file's own channel, which no chroma sampling touches
    return np.asarray(image.convert("L"), np.int16)


def picture_or_value(value: Any, space: Space | None) -> Any:
    """Return a stored value as a `Jpeg` if it is one, and otherwise as it is.

    Datasets from before Minari's `jpeg_encoding` do not say which they hold, so the shape decides.
    """
    flat = isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == np.uint8)
    if flat and space is not None and libraries().storage.is_image_space(space):
        return Jpeg(bytes(value), space.shape or ())
    return value
