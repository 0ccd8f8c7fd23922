"""Pong perception: boxes from RAM or from pixels, and the tracker that turns them into observations.

The RAM addresses derive from OCAtari (MIT licence, © 2023 Quentin Delfosse and others). See NOTICE.
"""

import numpy as np

from observerbench.schemas.atari import Setup
from observerbench.schemas.observation import ABSENT, ENTRY, HISTORY, Box, Boxes, ObjectObservation, pack_boxes

_WIDTH = 160
_TOP, _BOTTOM = 34, 194
_PLAYER, _OPPONENT, _BALL = 200, 56, 14  # palette indices


def ram_boxes(ram: bytes) -> Boxes:
    player = opponent = ball = None
    if (byte := ram[51]) >= _TOP:
        y = byte - 13 if byte >= 47 else _TOP
        height = min(15, _BOTTOM - y) if byte >= 47 else byte - 33
        player = (140, y, 4, height) if height > 0 else None
    if (byte := ram[50]) >= _TOP:
        y = byte - 15 if byte >= 49 else _TOP
        height = min(15, byte - 33, _BOTTOM - y)
        opponent = (16, y, 4, height) if height > 0 else None
    if ram[54] and ram[49] > 49:
        ball = (ram[49] - 49, ram[54] - 14, 2, 4)
    return player, opponent, ball


def vision_boxes(screen: bytes | bytearray) -> Boxes:
    """The tight box of each object's colour in the playing field of a palette screen."""
    return _tight_box(screen, _PLAYER), _tight_box(screen, _OPPONENT), _tight_box(screen, _BALL)


def _tight_box(screen: bytes | bytearray, colour: int) -> Box | None:
    # Byte searches find the rows in a microsecond, where comparing the whole array takes hundreds.
    first = screen.find(colour, _TOP * _WIDTH, _BOTTOM * _WIDTH)
    if first < 0:
        return None
    top = first // _WIDTH
    height = screen.rfind(colour, first, _BOTTOM * _WIDTH) // _WIDTH - top + 1
    rows = screen[top * _WIDTH : (top + height) * _WIDTH]
    columns = rows[:_WIDTH]
    if rows != columns * height:
        columns = (np.frombuffer(rows, np.uint8).reshape(height, _WIDTH) == colour).any(axis=0).tobytes()
        colour = 1
    left = columns.find(colour)
    return left, top, columns.rfind(colour) - left + 1, height


def point_events(rewards: list[int]) -> tuple[str, ...]:
    return tuple("point_scored" if reward > 0 else "point_lost" for reward in rewards if reward)


def first_observation(setup: Setup, boxes: Boxes) -> ObjectObservation:
    ages = (boxes[0] and 0, boxes[1] and 0, boxes[2] and 0)
    return ObjectObservation(setup.objects or "ram", setup.hold, setup.sticky, None, (0,), pack_boxes(boxes), ages, ())


def next_observation(
    last: ObjectObservation, boxes: Boxes, action: int, frames: int, events: tuple[str, ...]
) -> ObjectObservation:
    """What the actor sees `frames` raw frames after `last`, having requested `action`."""
    earlier = last.history[(1 - HISTORY) * ENTRY.size :]
    if events:  # the next ball is another ball
        earlier = b"".join(ENTRY.pack(*entry[:8], *ABSENT) for entry in ENTRY.iter_unpack(earlier))
    offsets = (*[offset - frames for offset in last.offsets[1 - HISTORY :]], 0)
    player, opponent, ball = last.ages
    ages = (
        0 if boxes[0] else None if player is None else player + frames,
        0 if boxes[1] else None if opponent is None else opponent + frames,
        0 if boxes[2] else None if ball is None else ball + frames,
    )
    return ObjectObservation(
        last.source, last.hold, last.sticky, action, offsets, earlier + pack_boxes(boxes), ages, events
    )
