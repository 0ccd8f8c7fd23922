"""`atari-object-observation-v1`: an immutable record, and the dictionary that the actor gets."""

from functools import cache, lru_cache
from struct import Struct
from typing import Annotated, Any, Literal

import msgspec

OBJECTS = (("player", "paddle"), ("opponent", "paddle"), ("ball", "ball"))
ACTIONS = (
    ("NOOP", "hold"),
    ("FIRE", "hold"),
    ("RIGHT", "up"),
    ("LEFT", "down"),
    ("RIGHTFIRE", "up"),
    ("LEFTFIRE", "down"),
)
HISTORY = 4
SCHEMA_VERSION = "atari-object-observation-v1"
EXTRACTOR_VERSION = "pong-ocatari-derived-v1"
GAME = "ALE/Pong-v5"
COORDINATES = {
    "width_px": 160,
    "height_px": 210,
    "origin": "top_left",
    "x_positive": "right",
    "y_positive": "down",
    "bbox_format": "x_y_width_height",
    "velocity_unit": "pixels_per_raw_frame",
}

Box = tuple[int, int, int, int]
Ages = tuple[int | None, int | None, int | None]
Boxes = tuple[Box | None, Box | None, Box | None]
"""The player's, the opponent's and the ball's."""


# A history entry is its three boxes as 16-bit integers. Kept packed, a step's observation costs
# a third as much to journal and seal as it does in nested tuples.
ENTRY = Struct("<12h")
BOX = Struct("<4h")
ABSENT = BOX.pack(0, 0, -1, -1)


def pack_box(box: Box | None) -> bytes:
    return BOX.pack(*box) if box else ABSENT


def unpack_boxes(entry: bytes) -> Boxes:
    now: Any = ENTRY.unpack(entry)
    return now[0:4] if now[2] >= 0 else None, now[4:8] if now[6] >= 0 else None, now[8:] if now[10] >= 0 else None


class ObjectObservation(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """All that varies in the dictionary, which is also the tracker's whole state.

    `offsets` and the packed entries of `history` run oldest first and end with the current decision.
    """

    source: Literal["ram", "vision"]
    hold: int
    sticky: float
    last_action: int | None
    offsets: Annotated[tuple[int, ...], msgspec.Meta(min_length=1, max_length=HISTORY)]
    history: bytes
    ages: Ages
    events: tuple[str, ...]

    def check(self) -> None:
        """For one that was read from a file."""
        if len(self.history) != ENTRY.size * len(self.offsets):
            raise ValueError("the history and its offsets differ in length")

    @property
    def boxes(self) -> Boxes:
        """The current ones."""
        return unpack_boxes(self.history[-ENTRY.size :])

    def to_dict(self) -> dict[str, Any]:
        """A new dictionary that shares nothing mutable with any other."""
        offsets = self.offsets
        entries: Any = memoryview(self.history).cast("h", (len(offsets), 3, 4)).tolist()
        history = []
        for offset, (player, opponent, ball) in zip(offsets, entries):  # noqa: B905
            boxes = {
                "player": player if player[2] >= 0 else None,
                "opponent": opponent if opponent[2] >= 0 else None,
                "ball": ball if ball[2] >= 0 else None,
            }
            history.append({"offset_raw_frames": offset, "boxes": boxes})
        return {
            "schema_version": SCHEMA_VERSION,
            "extractor_version": EXTRACTOR_VERSION,
            "game": GAME,
            "observation_source": self.source,
            "coordinates": COORDINATES.copy(),
            "control": {
                "requested_hold_frames": self.hold,
                "sticky_action_probability": self.sticky,
                "last_requested_action_id": self.last_action,
                "last_executed_action_id": None,
            },
            "objects": self._objects(entries),
            "history": history,
            "events_observed": [*self.events],
            "candidate_actions": [*map(dict.copy, _candidates(self.hold))],
        }

    def _objects(self, entries: list[list[list[int]]]) -> list[dict[str, Any]]:
        before, frames = (entries[-2], -self.offsets[-2]) if len(entries) > 1 else (entries[0], 0)
        objects = [*map(dict.copy, _moving(frames, self.ages))]
        for item, (x, y, width, height), (old_x, old_y, old_width, _) in zip(objects, entries[-1], before):  # noqa: B905
            if width >= 0:
                item["bbox"] = [x, y, width, height]
                if frames and old_width >= 0:
                    item["velocity"] = [(x - old_x) / frames, (y - old_y) / frames]
                    continue
            item.update(present=width >= 0, velocity_valid=False, sample_interval_raw_frames=None)
        return objects

    @classmethod
    def from_dict(cls, found: dict[str, Any]) -> "ObjectObservation":
        player, opponent, ball = (item["age_since_last_seen_raw_frames"] for item in found["objects"])
        entries = (entry["boxes"] for entry in found["history"])
        return cls(
            source=found["observation_source"],
            hold=found["control"]["requested_hold_frames"],
            sticky=found["control"]["sticky_action_probability"],
            last_action=found["control"]["last_requested_action_id"],
            offsets=tuple(entry["offset_raw_frames"] for entry in found["history"]),
            history=b"".join(pack_box(boxes[name]) for boxes in entries for name, _ in OBJECTS),
            ages=(player, opponent, ball),
            events=tuple(found["events_observed"]),
        )


@lru_cache(maxsize=256)
def _moving(frames: int, ages: Ages) -> list[dict[str, Any]]:
    """The objects as they nearly always are, short of a box and a velocity. Copying is cheaper than building."""
    return [
        {
            "id": name,
            "kind": kind,
            "present": True,
            "bbox": None,
            "velocity": None,
            "velocity_valid": True,
            "sample_interval_raw_frames": frames,
            "age_since_last_seen_raw_frames": age,
        }
        for (name, kind), age in zip(OBJECTS, ages, strict=True)
    ]


@cache
def _candidates(hold: int) -> list[dict[str, Any]]:
    return [
        {"id": index, "ale_meaning": meaning, "effect": effect, "hold_raw_frames": hold}
        for index, (meaning, effect) in enumerate(ACTIONS)
    ]
