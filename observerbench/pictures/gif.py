"""A looping GIF, written as its frames come: Pillow's own writer would hold them all."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from observerbench.pictures.pillow import GifImagePlugin, Image
from observerbench.replay.simulators.base import Frame

# Delays are in hundredths of a second and browsers slow down any under 2, so 50 FPS is the most that a GIF can show.
# Leaving out some frames of a faster episode keeps its speed. For Atari that is one in six, which also keeps sprites
# that a game draws only on alternate frames.
_MOST_FPS = 50
_COLOURS = 255  # one more index is the transparent one


def write_gif(frames: Iterable[Frame], path: Path, fps: float) -> None:
    previous, shown, rate = None, 0, min(fps, _MOST_FPS)
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            if index * rate < shown * fps:  # the frame before is still being shown
                continue
            if previous is None:
                canvas = Image.new("P", (frame.shape[1], frame.shape[0]))
                file.writelines(GifImagePlugin.getheader(canvas, info={"loop": 0})[0])
            hundredths = 100 * (shown + 1) // rate - 100 * shown // rate
            file.writelines(_patch(frame, previous, 10 * int(hundredths)))
            previous, shown = frame, shown + 1
        file.write(b";")


def _patch(frame: Frame, previous: Frame | None, milliseconds: int) -> list[bytes]:
    """Encode the pixels that changed, with a palette of their own, on a transparent ground."""
    changed = np.ones(frame.shape[:2], bool) if previous is None else _differs(frame, previous)
    changed[0, 0] |= not changed.any()  # a frame needs a pixel
    rows, columns = np.flatnonzero(changed.any(axis=1)), np.flatnonzero(changed.any(axis=0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    colours = Image.fromarray(frame[box][changed[box]][np.newaxis]).quantize(_COLOURS)
    palette = colours.getpalette() or []
    clear = len(palette) // 3
    indices = np.full(changed[box].shape, clear, np.uint8)
    indices[changed[box]] = np.asarray(colours)[0]
    patch = Image.fromarray(indices)
    patch.putpalette([*palette, 0, 0, 0])
    corner = int(columns[0]), int(rows[0])
    return GifImagePlugin.getdata(
        patch, corner, duration=milliseconds, disposal=1, transparency=clear, include_color_table=True
    )


def _differs(frame: Frame, previous: Frame) -> np.ndarray:
    unequal = frame != previous
    return np.asarray(unequal[..., 0] | unequal[..., 1] | unequal[..., 2])  # any(axis=2) is ten times slower
