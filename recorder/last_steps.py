"""Keeping track of the agent's latest step in each game of a compact log, so that values can be logged for it later.

That step need not be the copy's last row. Wrappers take steps of their own after it, and may begin the next game.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec import Struct

from observerbench.recorder.runs.extras import extra_items
from observerbench.recorder.steps import EnvIndex, ExtraColumn
from observerbench.schemas.events.batches import COPY, Batch, EpisodeStarts
from observerbench.schemas.events.episodes import AtariStep, episode_id_of
from observerbench.schemas.events.notes import Extra


class GamePlace(Struct, frozen=True, gc=False):
    """A row's episode, by its number in the run, and its step in that."""

    episode: int
    step: int


class GameRows:
    """Counts the rows of each copy's current game."""

    def __init__(self) -> None:
        self._next: dict[int, GamePlace] = {}

    def add(self, begun: Iterable[Batch], index: EnvIndex, rows: Sequence[AtariStep]) -> dict[int, GamePlace]:
        """Count some rows, which follow the starts in `begun`. Return the places of the agent's own, by their copy."""
        for starts in begun:
            assert isinstance(starts, EpisodeStarts)
            copies, numbers = np.frombuffer(starts.copies, COPY), np.frombuffer(starts.episodes, "<i8")
            for copy, number in zip(copies.tolist(), numbers.tolist(), strict=True):
                self._next[copy] = GamePlace(number, 0)
        places = {}
        for copy, row in zip(index.tolist(), rows, strict=True):
            if (place := self._next.get(copy)) is not None:
                self._next[copy] = GamePlace(place.episode, place.step + 1)
                if row.by_agent is not False:
                    places[copy] = place
        return places


def placed_extras(run_id: str, places: Sequence[GamePlace | None], extras: Mapping[str, ExtraColumn]) -> list[Extra]:
    """Return the events of extras that have a row for each of these places. A copy that took no step has none."""
    return [
        Extra(episode_id_of(run_id, place.episode), place.step, name, *value)
        for name, column in extras.items()
        for place, value in zip(places, extra_items(column), strict=True)
        if place is not None and value is not None
    ]
