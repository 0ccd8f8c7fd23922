"""Finding the picture in an observation."""

import numpy as np

from observerbench.replay.episodes.kind import Kind
from observerbench.replay.simulators.base import Frame

_SMALLEST_IMAGE = 16  # smaller grids of bytes are boards and codes


def image_in(value: object) -> Frame | None:
    """Return the first image in an observation, as RGB. In a stack of frames that is the newest."""
    if isinstance(value, dict | tuple | list):
        images = map(image_in, value.values() if isinstance(value, dict) else value)
        return next((image for image in images if image is not None), None)
    if not isinstance(value, np.ndarray) or value.dtype != np.uint8 or not 2 <= value.ndim <= 4 or not value.size:
        return None
    image = value[-1] if value.ndim == 4 else value
    if image.ndim == 3 and image.shape[0] < _SMALLEST_IMAGE:
        image = np.moveaxis(image, 0, -1)
    image = np.atleast_3d(image)
    if min(image.shape[:2]) < _SMALLEST_IMAGE or image.shape[2] >= _SMALLEST_IMAGE:
        return None
    return np.ascontiguousarray(image) if image.shape[2] == 3 else np.repeat(image[..., -1:], 3, axis=2)


def unstacked(observation: object, kind: Kind) -> object:
    """Return the newest frame if a known wrapper stacked it. By shape alone, three grey frames pass for one in RGB."""
    if not isinstance(observation, np.ndarray) or observation.ndim != 3:
        return observation
    if "VecFrameStack" in kind.vector_wrappers:
        frame_shape = np.shape((kind.copy_space or {}).get("low", ()))
        if len(frame_shape) == 3:
            channels_last = np.moveaxis(observation, 0, -1) if len(observation) < _SMALLEST_IMAGE else observation
            return channels_last[..., -min(frame_shape) :]
    for entry_point, arguments in kind.environment.wrappers:
        if entry_point.endswith(":FrameStackObservation") and arguments.get("stack_size") == len(observation):
            return observation[-1]
    return observation
