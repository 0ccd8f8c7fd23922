"""`atari-object-observation-v1`: an immutable record, and the dictionary that the actor gets."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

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


class ObjectObservation(Struct, frozen=True, array_like=True, gc=False):
    """All that varies in the dictionary, which is also the tracker's whole state.

    `offsets` and `history` run oldest first and end with the current decision.
    """

    source: Literal["ram", "vision"]
    hold: int
    sticky: float
    last_action: int | None
    offsets: Annotated[tuple[int, ...], Meta(min_length=1, max_length=HISTORY)]
    history: Annotated[tuple[Boxes, ...], Meta(min_length=1, max_length=HISTORY)]
    ages: tuple[int | None, int | None, int | None]
    events: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """A new dictionary that shares nothing mutable with any other."""
        hold = self.hold
        return {
            "schema_version": SCHEMA_VERSION,
            "extractor_version": EXTRACTOR_VERSION,
            "game": GAME,
            "observation_source": self.source,
            "coordinates": COORDINATES.copy(),
            "control": {
                "requested_hold_frames": hold,
                "sticky_action_probability": self.sticky,
                "last_requested_action_id": self.last_action,
                "last_executed_action_id": None,
            },
            "objects": self._objects(),
            "history": [
                {
                    "offset_raw_frames": offset,
                    "boxes": {
                        "player": player and [*player],
                        "opponent": opponent and [*opponent],
                        "ball": ball and [*ball],
                    },
                }
                for offset, (player, opponent, ball) in zip(self.offsets, self.history, strict=True)
            ],
            "events_observed": [*self.events],
            "candidate_actions": [
                {"id": index, "ale_meaning": meaning, "effect": effect, "hold_raw_frames": hold}
                for index, (meaning, effect) in enumerate(ACTIONS)
            ],
        }

    def _objects(self) -> list[dict[str, Any]]:
        history = self.history
        before, frames = (history[-2], -self.offsets[-2]) if len(history) > 1 else ((None, None, None), 0)
        objects = []
        for (name, kind), box, old, age in zip(OBJECTS, history[-1], before, self.ages, strict=True):
            velocity = box and old and [(box[0] - old[0]) / frames, (box[1] - old[1]) / frames]
            objects.append(
                {
                    "id": name,
                    "kind": kind,
                    "present": box is not None,
                    "bbox": box and [*box],
                    "velocity": velocity,
                    "velocity_valid": velocity is not None,
                    "sample_interval_raw_frames": velocity and frames,
                    "age_since_last_seen_raw_frames": age,
                }
            )
        return objects

    @classmethod
    def from_dict(cls, found: dict[str, Any]) -> "ObjectObservation":
        def boxes(entry: dict[str, Any]) -> Boxes:
            player, opponent, ball = (entry[name] and tuple(entry[name]) for name, _ in OBJECTS)
            return player, opponent, ball

        player, opponent, ball = (item["age_since_last_seen_raw_frames"] for item in found["objects"])
        return cls(
            source=found["observation_source"],
            hold=found["control"]["requested_hold_frames"],
            sticky=found["control"]["sticky_action_probability"],
            last_action=found["control"]["last_requested_action_id"],
            offsets=tuple(entry["offset_raw_frames"] for entry in found["history"]),
            history=tuple(boxes(entry["boxes"]) for entry in found["history"]),
            ages=(player, opponent, ball),
            events=tuple(found["events_observed"]),
        )
