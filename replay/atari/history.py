"""The history that a policy is given when its episode resumes."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, overload

import numpy as np

from observerbench.recorder.policy import Decision
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import atari_start
from observerbench.replay.episodes.extras import stored_extras
from observerbench.schemas.events.notes import Extra

Past = tuple[Any, Decision]


class StoredHistory(Sequence[Past]):
    """Each recorded step's observation and decision, read from the log as they are asked for.

    `observations` gives them from the first step on, where they are not the console's own.
    """

    def __init__(self, episode: EpisodeLog, observations: Callable[[], Iterator[Any]] | None = None) -> None:
        self._episode = episode
        self._observations = observations

    def __len__(self) -> int:
        return len(self._episode)

    def __iter__(self) -> Iterator[Past]:
        return self._between(0, len(self))

    @overload
    def __getitem__(self, index: int) -> Past: ...
    @overload
    def __getitem__(self, index: slice) -> list[Past]: ...
    def __getitem__(self, index: int | slice) -> Past | list[Past]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            span = range(min(chosen), max(chosen) + 1) if chosen else range(0)
            return list(self._between(span.start, span.stop))[:: chosen.step]
        (found,) = self._between(chosen, chosen + 1)
        return found

    def _between(self, start: int, stop: int) -> Iterator[Past]:
        seen = islice(self._observations(), start, stop) if self._observations else self._own(start, stop)
        actions, holds = (self._episode.column(name, start, stop) for name in ("requested_action", "hold_frames"))
        for step, (observation, action, hold) in enumerate(zip(seen, actions, holds, strict=True), start):
            yield observation, Decision(action, hold, extras=self._extras.get(step))

    def _own(self, start: int, stop: int) -> Iterator[Any]:
        first = atari_start(self._episode)
        if first.setup.objects is not None:
            return self._episode.column("observation", start, stop)
        rams = chain([first.ram] if start == 0 else [], self._episode.column("ram", max(0, start - 1), stop))
        return (np.frombuffer(bytearray(ram), np.uint8) for ram in islice(rams, stop - start))

    @cached_property
    def _extras(self) -> dict[int, dict[str, Any]]:
        episode, columns = self._episode, stored_extras(self._episode)
        by_step: dict[int, dict[str, Any]] = {}
        for extra in episode.log.events(Extra, episode.id, range(len(episode))):
            by_step.setdefault(extra.step, {})[extra.name] = columns[extra.name][extra.step]
        return by_step
