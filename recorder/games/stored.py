"""The boxes that an episode's log holds, whoever found them."""

from collections.abc import Iterator
from typing import NamedTuple

from observerbench.recorder.games.extractor import Found
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.objects import ObjectsFound


class StoredObject(NamedTuple):
    step: int
    extractor: str
    object: str
    x: int
    y: int
    width: int
    height: int


def stored_objects(episode: EpisodeLog, steps: range) -> list[StoredObject]:
    """The objects present before each of these steps, by step: those the actor saw, then those extractors added."""
    steps = range(steps.start, min(steps.stop, len(episode)))
    return sorted([*_observed(episode, steps), *_extracted(episode, steps)], key=lambda found: found.step)


def _observed(episode: EpisodeLog, steps: range) -> Iterator[StoredObject]:
    if episode.atari is not None and episode.atari.setup.objects is not None:
        for step, seen in enumerate(episode.column("observation", steps.start, steps.stop), steps.start):
            present = (item for item in seen["objects"] if item["present"])
            yield from (StoredObject(step, seen["extractor_version"], item["id"], *item["bbox"]) for item in present)


def _extracted(episode: EpisodeLog, steps: range) -> Iterator[StoredObject]:
    for found in episode.log.events(ObjectsFound, episode.id, steps):
        yield from (StoredObject(found.step, found.extractor, *box) for box in boxes_of(episode, found))


def found_by(episode: EpisodeLog, extractor: str) -> Iterator[list[Found]]:
    """Each step's boxes, from an extractor that has seen them all."""
    events = (found for found in episode.log.events(ObjectsFound, episode.id) if found.extractor == extractor)
    for step in range(len(episode)):
        if (found := next(events, None)) is None or found.step != step:
            raise episode.damage(f"the objects of {extractor} at step {step} are missing")
        yield boxes_of(episode, found)


def boxes_of(episode: EpisodeLog, found: ObjectsFound) -> list[Found]:
    if len(found.boxes) != 4 * len(found.objects):
        raise episode.damage(f"the objects and boxes of {found.extractor} at step {found.step} differ in number")
    return list(zip(found.objects, *(found.boxes[part::4] for part in range(4)), strict=True))
