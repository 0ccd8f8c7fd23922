"""The objects that extractors found."""

from observerbench.schemas.events.base import Event
from observerbench.schemas.types import Int32


class ObjectsFound(Event, frozen=True, tag="found_objects"):
    """All that one extractor found before one step, which may be nothing.

    `boxes` has each object's x, y, width and height in turn. `velocities` has its vx and vy, and is null unless the
    actor was shown these objects.
    """

    episode_id: str
    step: int
    extractor: str
    objects: tuple[str, ...]
    boxes: tuple[Int32, ...]
    velocities: list[float | None] | None = None
