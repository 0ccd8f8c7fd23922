"""`atari-object-observation-v1`: an immutable record, and the dictionary that the actor gets."""

from functools import cache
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
Boxes = tuple[Box | None, Box | None, Box | None]
"""The player's, the opponent's and the ball's."""


# A history entry is its three boxes as 16-bit integers. Kept packed, a step's observation costs
# a third as much to journal and seal as it does in nested tuples.
ENTRY = Struct("<12h")
ABSENT = (0, 0, -1, -1)
_UNPACK = [Struct(f"<{12 * entries}h").unpack for entries in range(HISTORY + 1)]


def pack_boxes(boxes: Boxes) -> bytes:
    player, opponent, ball = boxes
    return ENTRY.pack(*(player or ABSENT), *(opponent or ABSENT), *(ball or ABSENT))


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
    ages: tuple[int | None, int | None, int | None]
    events: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(self.history) != ENTRY.size * len(self.offsets):
            raise ValueError("the history and its offsets differ in length")

    @property
    def boxes(self) -> Boxes:
        """The current ones."""
        now: Any = ENTRY.unpack(self.history[-ENTRY.size :])
        return now[0:4] if now[2] >= 0 else None, now[4:8] if now[6] >= 0 else None, now[8:] if now[10] >= 0 else None

    def to_dict(self) -> dict[str, Any]:
        """A new dictionary that shares nothing mutable with any other."""
        flat = [*_UNPACK[len(self.offsets)](self.history)]
        history, at = [], 0
        for offset in self.offsets:
            boxes = {
                "player": flat[at : at + 4] if flat[at + 2] >= 0 else None,
                "opponent": flat[at + 4 : at + 8] if flat[at + 6] >= 0 else None,
                "ball": flat[at + 8 : at + 12] if flat[at + 10] >= 0 else None,
            }
            history.append({"offset_raw_frames": offset, "boxes": boxes})
            at += 12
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
            "objects": self._objects(flat),
            "history": history,
            "events_observed": [*self.events],
            "candidate_actions": [*map(dict.copy, _candidates(self.hold))],
        }

    def _objects(self, flat: list[int]) -> list[dict[str, Any]]:
        objects, at = [], len(flat) - 12
        frames = -self.offsets[-2] if at else 0
        for index, template in enumerate(_UNSEEN):
            item = template.copy()
            item["age_since_last_seen_raw_frames"] = self.ages[index]
            if flat[at + 2] >= 0:
                item["present"], item["bbox"] = True, flat[at : at + 4]
                if frames and flat[at - 10] >= 0:
                    item["velocity"] = [(flat[at] - flat[at - 12]) / frames, (flat[at + 1] - flat[at - 11]) / frames]
                    item["velocity_valid"], item["sample_interval_raw_frames"] = True, frames
            objects.append(item)
            at += 4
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
            history=b"".join(pack_boxes((boxes["player"], boxes["opponent"], boxes["ball"])) for boxes in entries),
            ages=(player, opponent, ball),
            events=tuple(found["events_observed"]),
        )


_UNSEEN: list[dict[str, Any]] = [
    {
        "id": name,
        "kind": kind,
        "present": False,
        "bbox": None,
        "velocity": None,
        "velocity_valid": False,
        "sample_interval_raw_frames": None,
        "age_since_last_seen_raw_frames": None,
    }
    for name, kind in OBJECTS
]


@cache
def _candidates(hold: int) -> list[dict[str, Any]]:
    return [
        {"id": index, "ale_meaning": meaning, "effect": effect, "hold_raw_frames": hold}
        for index, (meaning, effect) in enumerate(ACTIONS)
    ]
