"""Transitions as arrays, which is the form in which every training read and export gets its steps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.stored import Values
from observerbench.storage.scan import Integers

NO_ROW = -1
"""Stands in `steps` for a step that wrappers took within a reset, where the log has no row for it."""


@dataclass(frozen=True, slots=True)
class Transitions:
    """Some steps of one run: a stretch of a long episode, or many short ones. Each array has an item for each.

    A *part* is an episode or, where that holds several, one of the agent's own episodes in a game, or what the
    unwrapped environment played from one reset to the next. `parts` number those within their episode. `ages` count
    the earlier steps of each one's part, and `is_last` marks the steps that end theirs.

    `steps` are the rows of the log. For `env`, a row may hold several steps, of which `opens_row` marks the first, and
    `numbers` count them through their episode as `env_at` does. For any other kind the two are the same.

    `frames` has each observation once. A step was chosen on the one at `before`, and led to the one just after that.
    The ends of `agent` are those that the agent got, so a part that was cut short has neither.
    """

    episodes: EpisodeIndex
    places: Integers
    parts: Integers
    steps: Integers
    numbers: Integers
    opens_row: NDArray[np.bool_]
    ages: Integers
    is_last: NDArray[np.bool_]
    frames: Values
    before: Integers
    actions: Values
    rewards: NDArray[np.float64]
    terminations: NDArray[np.bool_]
    truncations: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.steps)

    def take(self, rows: NDArray[Any] | slice) -> "Transitions":
        """Return some of the steps. They keep all of the frames."""
        return Transitions(
            episodes=self.episodes,
            places=self.places[rows],
            parts=self.parts[rows],
            steps=self.steps[rows],
            numbers=self.numbers[rows],
            opens_row=self.opens_row[rows],
            ages=self.ages[rows],
            is_last=self.is_last[rows],
            frames=self.frames,
            before=self.before[rows],
            actions=self.actions.take(rows),
            rewards=self.rewards[rows],
            terminations=self.terminations[rows],
            truncations=self.truncations[rows],
        )

    def only(self, kept: NDArray[np.bool_]) -> "Transitions":
        """Return the steps that are `kept`, with just their frames. The step before a gap must end its part."""
        own = self.take(kept)
        before = np.arange(len(own))
        before[1:] += (own.is_last[:-1] | (own.places[1:] != own.places[:-1])).cumsum()
        positions = np.empty(before[-1] + 2, np.int64)
        positions[before], positions[before + 1] = own.before, own.before + 1
        return replace(own, frames=self.frames.take(positions), before=before)

    def closed(self) -> "Transitions":
        """Return the transitions with the last step of each part marked as truncated, unless it terminated."""
        return replace(self, truncations=self.truncations | (self.is_last & ~self.terminations))

    def by_part(self) -> Iterator["Transitions"]:
        """Yield the steps of each part in turn, with just its frames."""
        edges = [0, *(np.flatnonzero(self.is_last[:-1]) + 1).tolist(), len(self)]
        for first, stop in pairwise(edges):
            own = self.take(slice(first, stop))
            frames = self.frames.take(slice(own.before[0], own.before[-1] + 2))
            yield replace(own, frames=frames, before=own.before - own.before[0])


def opening_steps(steps: Integers) -> NDArray[np.bool_]:
    """Return which of one episode's steps are the first in their rows."""
    opens: NDArray[np.bool_] = np.diff(steps, prepend=NO_ROW) != 0
    return opens
