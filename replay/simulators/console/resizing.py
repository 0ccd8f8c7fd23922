"""OpenCV's resizing by area, done again only for the bands of a screen that have changed."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.schemas.errors import CannotVerifyError

Image = NDArray[Any]

# From 210 rows to 84, each two come from just five, with the same weights in every band.
_BAND, _SHRUNK_BAND = 5, 2


@cache
def opencv() -> Any:
    try:
        import cv2
    except ImportError:
        raise CannotVerifyError(
            "The agent's frames were made with OpenCV. Install it: pip install opencv-python-headless"
        ) from None
    return cv2


class Resizer:
    """Resizes the screens of one game. Resizing each whole cost a fifth of the time that it took to emulate."""

    def __init__(self, width: int, height: int) -> None:
        self._width, self._height = width, height
        self._last: tuple[Image, Image] | None = None

    def __call__(self, image: Image) -> Image:
        height, width, *channels = image.shape
        if height * _SHRUNK_BAND != self._height * _BAND or width < self._width or width * image.itemsize % 8:
            return self._resized(image, self._height).reshape(self._height, self._width, *channels)
        bands = np.frombuffer(image.tobytes(), np.uint64).reshape(height // _BAND, -1)
        if self._last is None:
            shrunk = self._resized(image, self._height).reshape(len(bands), -1)
        else:
            changed, shrunk = (bands != self._last[0]).any(1).nonzero()[0], self._last[1].copy()
            if count := len(changed):
                rows = bands.take(changed, 0).view(image.dtype).reshape(-1, width, *channels)
                shrunk[changed] = self._resized(rows, count * _SHRUNK_BAND).reshape(count, -1)
        self._last = bands, shrunk
        return shrunk.reshape(self._height, self._width, *channels)

    def _resized(self, image: Image, height: int) -> Image:
        resized: Image = opencv().resize(image, (self._width, height), interpolation=opencv().INTER_AREA)
        return resized
