"""Pong's profile: its boxes from RAM or from pixels, the observations made of them, and the rule that tracks the ball.

The RAM addresses derive from OCAtari (MIT licence, © 2023 Quentin Delfosse and others). See NOTICE.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

import numpy as np

from observerbench.recorder.games.extractor import ConsoleFrame, FoundObject
from observerbench.recorder.games.profile import TrackedProfile, point_events
from observerbench.schemas.atari import Setup
from observerbench.schemas.observation import (
    ABSENT,
    ACTIONS,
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


PackedBoxes = tuple[bytes, bytes, bytes]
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


def boxes_in_ram(ram: bytes) -> PackedBoxes:
    ball = BOX.pack(ram[49] - 49, ram[54] - 14, 2, 4) if ram[54] and ram[49] > 49 else ABSENT
    return _PLAYER_BOXES[ram[51]], _OPPONENT_BOXES[ram[50]], ball


def boxes_on_screen(screen: bytes) -> PackedBoxes:
    """Return the tight box of each object's colour in the playing field of a palette screen."""
    return _tight_box(screen, _PLAYER), _tight_box(screen, _OPPONENT), _tight_box(screen, _BALL)


def ram_boxes(ram: bytes) -> Boxes:
    return unpack_boxes(b"".join(boxes_in_ram(ram)))


def player_centre(ram: bytes) -> float:
    """Return the centre of the whole paddle. A wall clips its box, and so moves the box's own centre."""
    return ram[51] - 13 + 15 / 2


def _tight_box(screen: bytes, colour: int) -> bytes:
    # Byte searches find the rows in a microsecond, where comparing the whole array takes hundreds.
    first = screen.find(colour, _TOP * _WIDTH, _BOTTOM * _WIDTH)
    if first < 0:
        return ABSENT
    top = first // _WIDTH
    height = screen.rfind(colour, first, _BOTTOM * _WIDTH) // _WIDTH - top + 1
    rows = screen[top * _WIDTH : (top + height) * _WIDTH]
    left, right = first % _WIDTH, rows.rfind(colour, 0, _WIDTH)
    if rows != rows[:_WIDTH] * height:
        for row in {rows[at : at + _WIDTH] for at in range(_WIDTH, len(rows), _WIDTH)}:
            if colour in row:
                left, right = min(left, row.find(colour)), max(right, row.rfind(colour))
    return BOX.pack(left, top, right - left + 1, height)


class PongObjects:
    """Extracts the boxes from RAM, for a recording that lacks them."""

    name = EXTRACTOR_VERSION

    def extract(self, frame: ConsoleFrame) -> list[FoundObject]:
        boxes = ram_boxes(frame.ram.astype(np.uint8).tobytes())
        return [(name, *box) for (name, _), box in zip(OBJECTS, boxes, strict=True) if box]


def _first_observation(setup: Setup, boxes: PackedBoxes) -> ObjectObservation:
    ages = _ages(boxes, (None, None, None), 0)
    return ObjectObservation(setup.objects or "ram", setup.hold, setup.sticky, None, (0,), b"".join(boxes), ages, ())


def _next_observation(
    last: ObjectObservation, boxes: PackedBoxes, action: int, frames: int, events: tuple[str, ...]
) -> ObjectObservation:
    """Return what the policy sees `frames` raw frames after `last`, having requested `action`."""
    earlier = last.history[_KEPT]
    if events:  # the next ball is another ball
        earlier = b"".join(earlier[at : at + 2 * BOX.size] + ABSENT for at in range(0, len(earlier), ENTRY.size))
    offsets, history = _offsets(last.offsets, frames), b"".join((earlier, *boxes))
    ages = _ages(boxes, last.ages, frames) if ABSENT in boxes else (0, 0, 0)
    return ObjectObservation(last.source, last.hold, last.sticky, action, offsets, history, ages, events)


@lru_cache(maxsize=256)
def _offsets(last: tuple[int, ...], frames: int) -> tuple[int, ...]:
    return (*[offset - frames for offset in last[1 - HISTORY :]], 0)


def _ages(boxes: PackedBoxes, last: Ages, frames: int) -> Ages:
    """Return the raw frames since each object was last seen, or None for one that never was."""

    def age(box: bytes, before: int | None) -> int | None:
        if box != ABSENT:
            return 0
        return None if before is None else before + frames

    return age(boxes[0], last[0]), age(boxes[1], last[1]), age(boxes[2], last[2])


RULE_ID = "track-ball-center-v1"
"""The name of the rule that the policy `track` follows, and that continues every branch."""
DEADBAND = 2.0
NOOP, UP, DOWN = 0, 2, 3


def centre(box: Sequence[int]) -> float:
    return box[1] + box[3] / 2


def move_for(distance: float, deadband: float) -> int:
    """Return the action that moves the paddle `distance` pixels down, or NOOP within the deadband."""
    if distance < -deadband:
        return UP
    return DOWN if distance > deadband else NOOP


def tracking_action(player: Sequence[int] | None, ball: Sequence[int] | None, deadband: float = DEADBAND) -> int:
    """Return the action that brings the paddle's centre level with the ball's."""
    if player is None or ball is None:
        return NOOP
    return move_for(centre(ball) - centre(player), deadband)


class Pong(TrackedProfile):
    game = "pong"
    task = "atari_pong"
    noop_max = 30
    default_policy = "track"
    extractor = PongObjects()
    action_effects: ClassVar = dict(ACTIONS)
    colours: ClassVar = {"player": "#7df9ff", "opponent": "#ffb3f0", "ball": "#ffe94d"}
    restores_exactly = True

    def first_observation(self, setup: Setup, ram: bytes, screen: bytes) -> ObjectObservation:
        return _first_observation(setup, boxes_on_screen(screen) if setup.objects == "vision" else boxes_in_ram(ram))

    def next_observation(
        self, last: ObjectObservation, action: int, rewards: list[int], ram: bytes, screen: memoryview
    ) -> ObjectObservation:
        boxes = boxes_on_screen(screen.tobytes()) if last.source == "vision" else boxes_in_ram(ram)
        return _next_observation(last, boxes, action, len(rewards), point_events(rewards) if any(rewards) else ())

    def continuation(self, observation: ObjectObservation) -> int:
        player, _, ball = observation.boxes
        return tracking_action(player, ball)
