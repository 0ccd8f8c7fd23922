"""The stages between a screen and an observation, each done as the wrapper that it stands for does it."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.atari.preprocessing import Stage
from observerbench.schemas.errors import CannotVerifyError

Image = NDArray[Any]
_GYMNASIUM_GRAY = np.array([0.2125, 0.7154, 0.0721])


class Stages:
    """Applies some stages in turn. Those that stack keep their frames until the next `first` observation."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        if unknown := [name for name, _ in stages if name not in _PLAIN and name not in _STACKING]:
            raise CannotVerifyError(f"The agent's observation has a stage, {unknown[0]!r}, that needs a later release.")
        self._stages = stages
        self._frames: dict[int, deque[Image]] = {}

    def __call__(self, image: Image, *, first: bool) -> Image:
        for place, (name, settings) in enumerate(self._stages):
            if name in _PLAIN:
                image = _PLAIN[name](image, **settings)
                continue
            if first or place not in self._frames:
                padding = image if settings.get("padding") == "reset" else np.zeros_like(image)
                self._frames[place] = deque([padding] * settings["size"], settings["size"])
            self._frames[place].append(image)
            image = (
                np.stack(self._frames[place])
                if name == "stack"
                else np.concatenate(self._frames[place], settings["axis"])
            )
        return image


@cache
def _opencv() -> Any:
    try:
        import cv2
    except ImportError:
        raise CannotVerifyError(
            "The agent's frames were made with OpenCV. Install it: pip install opencv-python-headless"
        ) from None
    return cv2


def _resize(image: Image, width: int, height: int) -> Image:
    resized: Image = _opencv().resize(image, (width, height), interpolation=_opencv().INTER_AREA)
    return resized.reshape(height, width, *image.shape[2:])


_STACKING = ("stack", "concatenate")
_PLAIN: dict[str, Callable[..., Image]] = {
    "resize": _resize,
    "opencv_gray": lambda image: _opencv().cvtColor(image, _opencv().COLOR_RGB2GRAY),
    "gray": lambda image: np.sum(image * _GYMNASIUM_GRAY, axis=-1).astype(np.uint8),
    "scale": lambda image: np.asarray(image, np.float32) / 255.0,
    "new_axis": lambda image: image[..., None],
    "transpose": lambda image: image.transpose(2, 0, 1),
}
