"""Placing an episode's infos and extras on the observations of its parts, as Minari has an info for each of those."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np

from observerbench.datasets.foreign.episode import leaves, place_of
from observerbench.datasets.minari.infos import Row
from observerbench.datasets.minari.names import EXTRAS, PRESENT, escaped
from observerbench.datasets.minari.stock import step_holds
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.one_agent import OneAgent, agent_part_infos
from observerbench.replay.arrays.transitions import NO_ROW, opening_steps
from observerbench.replay.episodes.extras import extras_by_step
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.values import stored_infos
from observerbench.storage.scan import Integers


class InfoRows:
    """The infos and extras of an episode whose `parts` of one `kind` have these steps.

    Where a row of the log holds several steps, its extras go with the first, for which they were logged. Its info
    goes with the last, whose observation came with that, unless a reset between them leaves it unknown.
    """

    def __init__(self, episode: EpisodeLog, kind: str, parts: list[Integers], note: Callable[[str], None]) -> None:
        self._episode, self._note = episode, note
        self._steps, self._edges = np.concatenate(parts), np.cumsum([0, *map(len, parts)]).tolist()
        self._opens = opening_steps(self._steps)
        self._divided = [after[0] for before, after in pairwise(parts) if before[-1] == after[0] != NO_ROW]
        self._extras = {escaped(name): values for name, values in extras_by_step(episode).items()}
        self._infos = {"env_steps": self._stored, "atari_steps": self._holds}[kind_of(episode).step_table]
        if isinstance(kind, OneAgent):
            self._infos = partial(self._of_one_agent, agent_part_infos(episode, kind.agent))

    def rows(self, part: int) -> Iterator[Row]:
        """Yield a row for each observation of a part."""
        own = slice(*self._edges[part : part + 2])
        logged_for = np.where(self._opens[own], self._steps[own], NO_ROW).tolist()
        for step, info in zip([NO_ROW, *logged_for], self._infos(own), strict=True):
            extras = {name: values[step] for name, values in self._extras.items() if step in values}
            yield dict(chain(leaves(info), leaves(extras, (EXTRAS,))))

    def note_shifts(self) -> None:
        """Say so if the steps are not the log's rows, one for one."""
        if not self._opens.all():
            self._note(
                "wrappers took or repeated steps. An info is with the last of the steps that were taken for one of the "
                "agent's, and an extra with the first"
            )
        if self._divided:
            self._note("the environment was reset amid some of the agent's steps, whose infos are left out")
        if self._opens.sum() < len(self._episode):
            self._note("the environment took no step for some of the agent's, whose infos and extras are left out")

    def _stored(self, own: slice) -> Iterator[dict[Any, Any]]:
        """Yield each info with the observation that the agent got it with, and an empty one with any other."""
        steps = self._steps
        # For each observation, the position of its info among the reset's and the rows', or -1.
        closes = np.append(steps[1:] != steps[:-1], True) & ~np.isin(steps, [NO_ROW, *self._divided])
        wanted = np.append(-1, np.where(closes[own], steps[own] + 1, -1))
        within_reset = int((steps == NO_ROW).sum())
        if own.start <= min(within_reset, len(steps) - 1) < own.stop:
            wanted[within_reset - own.start] = 0
        infos, reached = stored_infos(self._episode), 0
        for position in wanted.tolist():
            if position < 0:
                yield {}
            else:
                yield self._checked(next(islice(infos, position - reached, None)))
                reached = position + 1

    def _of_one_agent(self, parts: list[list[Any]], own: slice) -> Iterator[dict[Any, Any]]:
        return map(self._checked, parts[self._edges.index(own.start)])

    def _holds(self, own: slice) -> Iterator[dict[Any, Any]]:
        """Yield the one info that a game's log has: for how many frames each action was held."""
        return ({"hold_frames": hold} for hold in (0, *self._hold_frames[own].tolist()))

    @cached_property
    def _hold_frames(self) -> Integers:
        return step_holds(self._episode, self._steps)

    def _checked(self, info: Any) -> dict[Any, Any]:
        if not isinstance(info, Mapping):
            self._note("an info is left out, as it is not a dictionary")
            return {}
        for key in info.keys() & {EXTRAS, PRESENT}:
            self._note(f"{place_of('info', (key,))} is left out, as an export has its own use for that key")
        return {key: value for key, value in info.items() if key not in (EXTRAS, PRESENT)}
