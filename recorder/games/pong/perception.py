"""Pong perception: boxes from RAM or from pixels, and the tracker that turns them into observations.

The RAM addresses derive from OCAtari (MIT licence, © 2023 Quentin Delfosse and others). See NOTICE.
"""

from functools import lru_cache

import numpy as np

from observerbench.recorder.games.extractor import Found, Frame
from observerbench.schemas.atari import Setup
from observerbench.schemas.observation import (
    ABSENT,
    BOX,
    ENTRY,
    EXTRACTOR_VERSION,
    HISTORY,
    OBJECTS,
    Ages,
    Box,
    Boxes,
    ObjectObservation,
    pack_box,
    unpack_boxes,
)

_WIDTH = 160
_TOP, _BOTTOM = 34, 194
_PLAYER, _OPPONENT, _BALL = 200, 56, 14  # palette indices
_KEPT = slice((1 - HISTORY) * ENTRY.size, None)


Seen = tuple[bytes, bytes, bytes]
"""The player's, the opponent's and the ball's box, each packed."""


def _player_box(byte: int) -> Box | None:
    y = max(_TOP, byte - 13)
    height = byte - 33 if byte < 47 else min(15, _BOTTOM - y)
    return (140, y, 4, height) if height > 0 else None


def _opponent_box(byte: int) -> Box | None:
    y = max(_TOP, byte - 15)
    height = min(15, byte - 33, _BOTTOM - y)
    return (16, y, 4, height) if height > 0 else None


_PLAYER_BOXES = [pack_box(_player_box(byte)) for byte in range(256)]
_OPPONENT_BOXES = [pack_box(_opponent_box(byte)) for byte in range(256)]


def see_ram(ram: bytes) -> Seen:
    ball = BOX.pack(ram[49] - 49, ram[54] - 14, 2, 4) if ram[54] and ram[49] > 49 else ABSENT
    return _PLAYER_BOXES[ram[51]], _OPPONENT_BOXES[ram[50]], ball


def see_screen(screen: bytes) -> Seen:
    """The tight box of each object's colour in the playing field of a palette screen."""
    return _tight_box(screen, _PLAYER), _tight_box(screen, _OPPONENT), _tight_box(screen, _BALL)


def ram_boxes(ram: bytes) -> Boxes:
    return unpack_boxes(b"".join(see_ram(ram)))


def player_centre(ram: bytes) -> float:
    """Of the whole paddle. A wall clips its box, and so moves the box's centre."""
    return ram[51] - 13 + 15 / 2


def _tight_box(screen: bytes, colour: int) -> bytes:
    # Byte searches find the rows in a microsecond, where comparing the whole array takes hundreds.
    first = screen.find(colour, _TOP * _WIDTH, _BOTTOM * _WIDTH)
    if first < 0:
        return ABSENT
    top = first // _WIDTH
    height = screen.rfind(colour, first, _BOTTOM * _WIDTH) // _WIDTH - top + 1
    rows = screen[top * _WIDTH : (top + height) * _WIDTH]
    columns = rows[:_WIDTH]
    if rows != columns * height:
        columns = (np.frombuffer(rows, np.uint8).reshape(height, _WIDTH) == colour).any(axis=0).tobytes()
        colour = 1
    left = columns.find(colour)
    return BOX.pack(left, top, columns.rfind(colour) - left + 1, height)


class PongObjects:
    """The boxes from RAM, for a recording that lacks them."""

    name = EXTRACTOR_VERSION

    def extract(self, frame: Frame) -> list[Found]:
        boxes = ram_boxes(frame.ram.astype(np.uint8).tobytes())
        return [(name, *box) for (name, _), box in zip(OBJECTS, boxes, strict=True) if box]


def first_sight(setup: Setup, seen: Seen) -> ObjectObservation:
    ages = _ages(seen, (None, None, None), 0)
    return ObjectObservation(setup.objects or "ram", setup.hold, setup.sticky, None, (0,), b"".join(seen), ages, ())


def next_sight(
    last: ObjectObservation, seen: Seen, action: int, frames: int, events: tuple[str, ...]
) -> ObjectObservation:
    """What the actor sees `frames` raw frames after `last`, having requested `action`."""
    earlier = last.history[_KEPT]
    if events:  # the next ball is another ball
        earlier = b"".join(earlier[at : at + 2 * BOX.size] + ABSENT for at in range(0, len(earlier), ENTRY.size))
    offsets, history = _offsets(last.offsets, frames), b"".join((earlier, *seen))
    ages = _ages(seen, last.ages, frames) if ABSENT in seen else (0, 0, 0)
    return ObjectObservation(last.source, last.hold, last.sticky, action, offsets, history, ages, events)


@lru_cache(maxsize=256)
def _offsets(last: tuple[int, ...], frames: int) -> tuple[int, ...]:
    return (*[offset - frames for offset in last[1 - HISTORY :]], 0)


def _ages(seen: Seen, last: Ages, frames: int) -> Ages:
    player, opponent, ball = last
    return (
        0 if seen[0] != ABSENT else None if player is None else player + frames,
        0 if seen[1] != ABSENT else None if opponent is None else opponent + frames,
        0 if seen[2] != ABSENT else None if ball is None else ball + frames,
    )
