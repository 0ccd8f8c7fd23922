"""The boxes that an episode's log holds, whoever found them."""

from collections.abc import Iterator
from typing import NamedTuple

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
        if len(found.boxes) != 4 * len(found.objects):
            raise episode.damage(f"the objects and boxes of {found.extractor} at step {found.step} differ in number")
        for index, name in enumerate(found.objects):
            yield StoredObject(found.step, found.extractor, name, *found.boxes[4 * index : 4 * index + 4])
