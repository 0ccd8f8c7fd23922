"""`atari-object-observation-v1`: an immutable record, and the dictionary that the actor gets."""

from functools import lru_cache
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
"""The boxes of the player, the opponent and the ball."""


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
        """Check an observation that was read from a file."""
        if len(self.history) != ENTRY.size * len(self.offsets):
            raise ValueError("the history and its offsets differ in length")

    @property
    def boxes(self) -> Boxes:
        """The boxes at the current decision."""
        return unpack_boxes(self.history[-ENTRY.size :])

    def to_dict(self) -> dict[str, Any]:
        """Return a new dictionary that shares nothing mutable with any other."""
        offsets = self.offsets
        frames = -offsets[-2] if len(offsets) > 1 else 0
        parts = _usual_parts(self.source, self.hold, self.sticky, self.last_action, frames, self.ages)
        whole, coordinates, control, player, opponent, ball, *candidates = map(dict.copy, parts)
        history = []
        before = now = _NO_BOXES
        for offset, (a, b, c, d, e, f, g, h, i, j, k, m) in zip(offsets, ENTRY.iter_unpack(self.history)):  # noqa: B905
            before = now
            now = {
                "player": [a, b, c, d] if c >= 0 else None,
                "opponent": [e, f, g, h] if g >= 0 else None,
                "ball": [i, j, k, m] if k >= 0 else None,
            }
            history.append({"offset_raw_frames": offset, "boxes": now})
        whole["objects"] = objects = [player, opponent, ball]
        for item, box, old in zip(objects, now.values(), before.values()):  # noqa: B905
            item["bbox"] = box and box.copy()
            if box and old and frames:
                item["velocity"] = [(box[0] - old[0]) / frames, (box[1] - old[1]) / frames]
            else:
                item.update(present=box is not None, velocity_valid=False, sample_interval_raw_frames=None)
        whole["coordinates"], whole["control"], whole["history"] = coordinates, control, history
        whole["events_observed"], whole["candidate_actions"] = [*self.events], candidates
        return whole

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


_NO_BOXES: dict[str, list[int] | None] = {name: None for name, _ in OBJECTS}


@lru_cache(maxsize=512, typed=True)
def _usual_parts(
    source: str, hold: int, sticky: float, last_action: int | None, frames: int, ages: Ages
) -> list[dict[str, Any]]:
    """Return the dictionary's flat parts, with every object in motion. Copying is cheaper than building."""
    whole = {
        "schema_version": SCHEMA_VERSION,
        "extractor_version": EXTRACTOR_VERSION,
        "game": GAME,
        "observation_source": source,
    } | dict.fromkeys(("coordinates", "control", "objects", "history", "events_observed", "candidate_actions"))
    control = {
        "requested_hold_frames": hold,
        "sticky_action_probability": sticky,
        "last_requested_action_id": last_action,
        "last_executed_action_id": None,
    }
    objects = [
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
    candidates = [
        {"id": index, "ale_meaning": meaning, "effect": effect, "hold_raw_frames": hold}
        for index, (meaning, effect) in enumerate(ACTIONS)
    ]
    return [whole, COORDINATES, control, *objects, *candidates]
