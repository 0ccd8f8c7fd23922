"""Reaching the single environments that a vector is made of, whether they are in this process or in workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import gymnasium

from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.vector_api import CopiesAdapter, VectorAdapter
from observerbench.recorder.adapters.workers import MakeWatch, Watch, run_in_workers, start_relay, stop_relay

T = TypeVar("T")


class Copies(ABC):
    """The copies of one vector environment. What is sent to them must be fit to pickle."""

    @abstractmethod
    def run(self, task: Callable[[gymnasium.Env[Any, Any]], T]) -> Sequence[T]:
        """Return what the task makes of each copy."""

    @abstractmethod
    def watch(self, make_watch: MakeWatch) -> None:
        """Send each copy's resets and steps through a watch of its own."""

    @abstractmethod
    def take(self) -> list[list[Any]]:
        """Return the reports of each copy's watch since the last call."""

    @abstractmethod
    def release(self) -> None:
        """Leave the copies as they were found."""


def copies_of(adapter: VectorAdapter) -> Copies | None:
    """Reach a vector's copies, if it has any. Do so before anything else listens to it."""
    if adapter.copies is not None:
        return _LocalCopies(adapter.copies)
    return _RemoteCopies(adapter) if isinstance(adapter, CopiesAdapter) and adapter.has_copies else None


class _LocalCopies(Copies):
    def __init__(self, envs: list[gymnasium.Env[Any, Any]]) -> None:
        self._envs = envs
        self._watches: list[Watch] = []
        self._unhook: list[Callable[[], None]] = []

    def run(self, task: Callable[[gymnasium.Env[Any, Any]], T]) -> Sequence[T]:
        return list(map(task, self._envs))

    def watch(self, make_watch: MakeWatch) -> None:
        for env in self._envs:
            self._watches.append(watch := make_watch(env))
            self._unhook += [watch.unhook, hook(env, reset=watch.reset, step=watch.step)]

    def take(self) -> list[list[Any]]:
        return [watch.take() for watch in self._watches]

    def release(self) -> None:
        while self._unhook:
            self._unhook.pop()()


class _RemoteCopies(Copies):
    """A run may end while its workers are busy or dying. So they are told only before their next call, if one comes."""

    def __init__(self, adapter: CopiesAdapter) -> None:
        if (earlier := _listening.get(id(adapter.base))) is not None:
            earlier._stop()
        _listening[id(adapter.base)] = self
        self._adapter = adapter
        self._reports: list[list[Any]] = [[] for _ in range(adapter.size)]
        self._is_watching = self._is_released = False
        self._unhook = adapter.intercept_reports(self._before_call, self._received)

    def run(self, task: Callable[[gymnasium.Env[Any, Any]], T]) -> Sequence[T]:
        return run_in_workers(self._adapter.call, task)

    def watch(self, make_watch: MakeWatch) -> None:
        self._is_watching = True
        self.run(partial(start_relay, make_watch))

    def take(self) -> list[list[Any]]:
        reports, self._reports = self._reports, [[] for _ in self._reports]
        return reports

    def release(self) -> None:
        self._is_released = True
        if not self._is_watching:
            self._stop()

    def _received(self, copy: int, reports: list[Any]) -> None:
        self._reports[copy] += reports

    def _before_call(self) -> None:
        if self._is_released:
            self._stop()

    def _stop(self) -> None:
        if self._is_watching:
            self._is_watching = False
            self.run(stop_relay)
        self._unhook()


_listening: WeakValueDictionary[int, _RemoteCopies] = WeakValueDictionary()
"""What takes the reports out of each base environment's infos, by the id of that."""
