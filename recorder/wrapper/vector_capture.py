"""What records a vector environment, whatever it keeps of each step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from observerbench.recorder.runs.extras import ExtraValue
from observerbench.recorder.wrapper.atari_watch import AgentWatch, WatchedStep
from observerbench.recorder.wrapper.batches import BatchStep
from observerbench.recorder.wrapper.games import GameWriter
from observerbench.recorder.wrapper.intercept import intercept
from observerbench.recorder.wrapper.seat import Seat
from observerbench.recorder.wrapper.vector_api import BatchReset, VectorApi
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import Environment
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import EndReason


class VectorCapture(ABC):
    """`seen` is what the agent got, and `own` what the vector environment gave under any wrappers."""

    needs_own = True
    """Whether `own` must be listened for."""

    def __init__(self, api: VectorApi, seat: Seat) -> None:
        self._api, self._seat = api, seat
        self._events: list[Event] = []

    @property
    def is_described(self) -> bool:
        """Whether the log says by now how the copies are recorded."""
        return self._seat.is_described

    def before_reset(self, request: BatchReset) -> None:  # noqa: B027
        pass

    @abstractmethod
    def after_reset(self, seen: Any, own: Any, infos: Sequence[dict[Any, Any]]) -> None: ...

    def before_step(self, seen: Any) -> None:  # noqa: B027
        """With the actions, which an environment may change in place."""

    @abstractmethod
    def after_step(self, seen: BatchStep, own: BatchStep, own_actions: Any) -> None:
        """Writes the step of every copy as one record. `own_actions` is None without wrappers."""

    @abstractmethod
    def end(self, reason: EndReason, error: str | None = None) -> None:
        """End every open episode."""

    def release(self) -> None:  # noqa: B027
        """Leave the environment as it was found."""

    def _gather(self, *events: Event) -> None:
        self._events += events

    def _write(self) -> None:
        events, self._events = self._events, []
        if events:
            self._seat.run.writer.append(*events)


class GamesCapture(VectorCapture):
    """Of Atari copies, each with a compact log of whole games."""

    def __init__(self, api: VectorApi, seat: Seat) -> None:
        super().__init__(api, seat)
        self._games = [GameWriter(seat, copy, self._gather) for copy in range(api.size)]

    def end(self, reason: EndReason, error: str | None = None) -> None:
        for games in self._games:
            games.end(reason, error)
        self._write()

    def _write(self) -> None:
        try:
            super()._write()
        except BaseException:
            for games in self._games:  # their counters are ahead of the journal
                games.episode = None
            raise


class CopiesCapture(GamesCapture):
    """The copies are in this process, where their emulators can be watched."""

    needs_own = False

    def __init__(self, api: VectorApi, seat: Seat, descriptions: Sequence[Environment]) -> None:
        super().__init__(api, seat)
        pairs = zip(api.copies or (), descriptions, strict=True)
        self._watches = [AgentWatch(env, cast(Setup, described.atari)) for env, described in pairs]
        self._undo = [
            intercept(env, reset=watch.reset, step=watch.step)
            for env, watch in zip(api.copies or (), self._watches, strict=True)
        ]

    def after_reset(self, seen: Any, own: Any, infos: Sequence[dict[Any, Any]]) -> None:
        self._drain([None] * self._api.size, {})

    def after_step(self, seen: BatchStep, own: BatchStep, own_actions: Any) -> None:
        queued = (item for watch in self._watches for item in watch.queue)
        self._seat.count(sum(isinstance(item, WatchedStep) and item.seen is not None for item in queued))
        self._drain(np.asarray(seen.rewards, np.float64).tolist(), self._seat.extras())

    def end(self, reason: EndReason, error: str | None = None) -> None:
        self._drain([None] * self._api.size, {})  # the copies before one that failed have finished their step
        super().end(reason, error)

    def release(self) -> None:
        for undo, watch in zip(self._undo, self._watches, strict=True):
            undo()
            watch.undo()

    def _drain(self, rewards: Sequence[float | None], extras: Mapping[str, list[ExtraValue]]) -> None:
        for copy, (watch, games) in enumerate(zip(self._watches, self._games, strict=True)):
            items, watch.queue = watch.queue, []
            for item in items:
                games.add(item, rewards[copy], {name: values[copy] for name, values in extras.items()})
        self._write()


class RemoteCapture(VectorCapture):
    """The copies are wrapped inside their own processes, and write their games themselves."""

    needs_own = False

    def after_reset(self, seen: Any, own: Any, infos: Sequence[dict[Any, Any]]) -> None:
        pass

    def after_step(self, seen: BatchStep, own: BatchStep, own_actions: Any) -> None:
        pass

    def end(self, reason: EndReason, error: str | None = None) -> None:
        pass
