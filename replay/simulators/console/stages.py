"""The stages between a screen and an observation, each done as the wrapper that it stands for does it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.adapters.atari_wrappers import Stage
from observerbench.replay.episodes.stacks import FrameStack, RecentFrames
from observerbench.replay.simulators.console.resizing import Resizer, opencv
from observerbench.schemas.errors import CannotVerifyError

Image = NDArray[Any]
_GYMNASIUM_GRAY = np.array([0.2125, 0.7154, 0.0721])


class Stages:
    """Applies some stages in turn. Those that stack keep their frames until the next `first` observation."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        if unknown := [name for name, _ in stages if name not in (*_PLAIN, *_STACKING, "resize")]:
            raise CannotVerifyError(f"The agent's observation has a stage, {unknown[0]!r}, that needs a later release.")
        self._stages = [
            (name, settings, Resizer(**settings) if name == "resize" else _PLAIN.get(name)) for name, settings in stages
        ]
        self._recent = {
            place: RecentFrames(FrameStack(settings["size"], zeros=settings.get("padding") != "reset"))
            for place, (name, settings) in enumerate(stages)
            if name in _STACKING
        }

    def __call__(self, image: Image, *, first: bool) -> Image:
        for place, (name, settings, change) in enumerate(self._stages):
            if change is not None:
                image = change(image)
                continue
            frames = self._recent[place].push(image, first=first)
            image = np.array(frames) if name == "stack" else np.concatenate(frames, settings["axis"])
        return image


_STACKING = ("stack", "concatenate")
_PLAIN: dict[str, Callable[[Image], Image]] = {
    "opencv_gray": lambda image: opencv().cvtColor(image, opencv().COLOR_RGB2GRAY),
    "gray": lambda image: np.sum(image * _GYMNASIUM_GRAY, axis=-1).astype(np.uint8),
    "scale": lambda image: np.asarray(image, np.float32) / 255.0,
    "new_axis": lambda image: image[..., None],
    "transpose": lambda image: image.transpose(2, 0, 1),
}
