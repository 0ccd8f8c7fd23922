"""Pictures packed for the page, exactly and in runs that unpack alone. `assets/data.js` is the reader.

Screens are made of few distinct lines, so a block keeps each once, and a picture is a list of them.
That follows vertical scrolling too, and in six Atari games deflated 1.3 to 6 times smaller than XOR deltas.
"""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from observerbench.replay.simulators.base import Frame

_MOST_PICTURES = 256
_MOST_BYTES = 2 * 2**20


class FrameBlock:
    """Consecutive pictures of one size, from the one before step `first`."""

    def __init__(self, first: int, shape: tuple[int, ...]) -> None:
        self.first = first
        self.count = 0
        self._shape = shape
        self._lines: dict[bytes, int] = {}
        self._codes = array("I")

    def has_room_for(self, picture: Frame) -> bool:
        full = self.count == _MOST_PICTURES or len(self._lines) * self._shape[1] * 3 >= _MOST_BYTES
        return picture.shape == self._shape and not full

    def add(self, picture: Frame) -> None:
        pixels, length, lines = picture.tobytes(), self._shape[1] * 3, self._lines
        for start in range(0, len(pixels), length):
            line = pixels[start : start + length]
            self._codes.append(code := lines.get(line, 0))
            if not code:
                lines[line] = len(lines) + 1
        self.count += 1

    def pack(self) -> bytes:
        """Return the block's bytes, as `assets/data.js` reads them.

        They begin with little-endian 32-bit words: height, width, the number of colours, the palette, and a code for
        each line of each picture (0 for the next new line, else its number from 1). The lines follow, with a byte for
        each pixel. With more than 256 colours the number is 0, and the lines are RGB.
        """
        lines = b"".join(self._lines)
        red, green, blue = np.frombuffer(lines, np.uint8).reshape(-1, 3).T.astype(np.uint32)
        colours = red | green << 8 | blue << 16
        palette = np.unique(colours)
        if len(palette) <= 256:
            lines = np.searchsorted(palette, colours).astype(np.uint8).tobytes()
        else:
            palette = palette[:0]
        words = np.concatenate([[*self._shape[:2], len(palette)], palette, self._codes])
        return words.astype("<u4").tobytes() + lines


def frame_blocks_of(pictures: Iterable[Frame]) -> Iterator[FrameBlock]:
    block = None
    for step, picture in enumerate(pictures):
        if block is None or not block.has_room_for(picture):
            if block is not None:
                yield block
            block = FrameBlock(step, picture.shape)
        block.add(picture)
    if block is not None:
        yield block
