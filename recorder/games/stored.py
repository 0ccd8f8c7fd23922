"""The boxes that extractors added to an episode's log."""

from collections.abc import Iterator

from observerbench.recorder.games.extractor import FoundObject
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.objects import ObjectsFound


def found_by(episode: EpisodeLog, extractor: str) -> Iterator[list[FoundObject]]:
    """Yield each step's boxes as `extractor` logged them. A step that lacks them is damage."""
    events = (found for found in episode.log.events(ObjectsFound, episode.id) if found.extractor == extractor)
    for step in range(len(episode)):
        if (found := next(events, None)) is None or found.step != step:
            raise episode.damage(f"the objects of {extractor} at step {step} are missing")
        yield boxes_of(episode, found)


def boxes_of(episode: EpisodeLog, found: ObjectsFound) -> list[FoundObject]:
    if len(found.boxes) != 4 * len(found.objects):
        raise episode.damage(f"the objects and boxes of {found.extractor} at step {found.step} differ in number")
    return list(zip(found.objects, *(found.boxes[part::4] for part in range(4)), strict=True))
