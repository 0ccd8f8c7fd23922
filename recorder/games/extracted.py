"""Turning any extractor's objects into the dictionary that a policy is shown, `atari-extracted-objects-v1`."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from observerbench.recorder.games.extractor import ConsoleFrame, Extractor, find_objects, reset_extractor
from observerbench.recorder.games.profile import ObjectRules
from observerbench.schemas.atari import Setup
from observerbench.schemas.events.episodes import AtariStep
from observerbench.schemas.events.objects import ObjectsFound
from observerbench.schemas.observation import COORDINATES, HISTORY

SCHEMA_VERSION = "atari-extracted-objects-v1"


class LastStep(NamedTuple):
    """What a policy may know of the previous step: its action, a reward for each raw frame, and its events."""

    action: int
    rewards: list[int]
    events: Sequence[str]

    @classmethod
    def of(cls, step: AtariStep) -> "LastStep":
        return cls(step.requested_action, step.rewards or [], step.events)


class _HistoryEntry(NamedTuple):
    """The boxes of one earlier observation, by object id.

    An object's id is its name, with a number if another object has that name too.
    """

    raw_frame: int
    boxes: dict[str, list[int] | None]


class ObjectTracker:
    """Follows the objects of one episode from its first decision, to give them velocities and a history.

    After each call of `observe`, `found` is the event that logs that observation.
    """

    def __init__(
        self, extractor: Extractor, rules: ObjectRules, setup: Setup, meanings: Sequence[str], episode_id: str
    ) -> None:
        self.found: ObjectsFound
        self._extractor, self._rules, self._setup, self._meanings = extractor, rules, setup, meanings
        self._episode_id = episode_id
        self._history: deque[_HistoryEntry] = deque(maxlen=HISTORY)
        reset_extractor(extractor, episode_id)

    def observe(self, frame: ConsoleFrame, step: int, last: LastStep | None) -> dict[str, Any]:
        """Run the extractor on `frame`, and return the policy's observation before `step`."""
        names, numbers = find_objects(self._extractor, frame, self._episode_id, step)
        ids, frames = _ids(names), len(last.rewards) if last else 0
        boxes = [list(numbers[at : at + 4]) for at in range(0, len(numbers), 4)]
        self._end_tracks(last.events if last else ())
        before = self._history[-1] if self._history else _HistoryEntry(0, {})
        self._history.append(_HistoryEntry(before.raw_frame + frames, dict(zip(ids, boxes, strict=True))))
        objects = [
            self._object(own_id, name, box, before.boxes.get(name) if own_id == name else None, frames)
            for own_id, name, box in zip(ids, names, boxes, strict=True)
        ]
        velocities = [part for item in objects for part in item["velocity"] or (None, None)]
        self.found = ObjectsFound(self._episode_id, step, self._extractor.name, names, numbers, velocities)
        return self._dictionary(objects, last)

    def _end_tracks(self, events: Sequence[str]) -> None:
        """Forget the earlier boxes of the objects that start afresh after `events`."""
        ended = self._rules.tracks_ended_by(events)
        if not ended:
            return
        for entry in self._history:
            entry.boxes.update({name: None for name in entry.boxes if name in ended})

    def _object(self, own_id: str, name: str, box: list[int], old: list[int] | None, frames: int) -> dict[str, Any]:
        moved = self._rules.displacement(old, box) if old and frames else None
        return {
            "id": own_id,
            "kind": self._rules.kind_of(name),
            "present": True,
            "bbox": box.copy(),
            "velocity": [pixels / frames for pixels in moved] if moved else None,
            "velocity_valid": moved is not None,
            "sample_interval_raw_frames": frames if moved else None,
            "age_since_last_seen_raw_frames": 0,
        }

    def _dictionary(self, objects: list[dict[str, Any]], last: LastStep | None) -> dict[str, Any]:
        setup, now, effects = self._setup, self._history[-1].raw_frame, self._rules.action_effects
        return {
            "schema_version": SCHEMA_VERSION,
            "extractor_version": self._extractor.name,
            "game": f"ALE/{setup.cartridge.game.title().replace('_', '')}-v5",
            "observation_source": self._rules.source,
            "coordinates": COORDINATES.copy(),
            "control": {
                "requested_hold_frames": setup.hold,
                "sticky_action_probability": setup.sticky,
                "last_requested_action_id": last.action if last else None,
                "last_executed_action_id": None,
            },
            "objects": objects,
            "history": [
                {"offset_raw_frames": at - now, "boxes": {name: box and box.copy() for name, box in boxes.items()}}
                for at, boxes in self._history
            ],
            "events_observed": list(last.events) if last else [],
            "candidate_actions": [
                {"id": index, "ale_meaning": meaning, "effect": effects.get(meaning), "hold_raw_frames": setup.hold}
                for index, meaning in enumerate(self._meanings)
            ],
        }


def _ids(names: Sequence[str]) -> list[str]:
    """Return an id for each object: its name, with a number if several objects share the name.

    Nothing says which of those objects is which, so the numbers hold for one decision only.
    """
    counts, given = Counter(names), Counter[str]()
    ids = []
    for name in names:
        given[name] += 1
        ids.append(name if counts[name] == 1 else f"{name}#{given[name]}")
    return ids
