"""What this process caches from one seek in an episode for the next, such as pictures and live simulators.

All of it is bounded, and losing it costs only time. It is keyed by the hashes of the files that it came from, so it
serves any log that has those, and no log that has others.
"""

import atexit
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from observerbench.replay.options import MakeEnv
from observerbench.storage.log import Log
from observerbench.storage.manifest import episode_order

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_REPLAYED_TABLES = (
    *("run_starts", "environments", "environment_resets", "vector_states"),
    *("episode_starts", "env_steps", "episode_ends"),
)


class SeekKey(NamedTuple):
    """An episode, the hashes of the `files` that have it and those before it, and what makes its environment."""

    episode_id: str
    files: tuple[str, ...]
    maker: Hashable


def seek_key(log: Log, episode_id: str, make_env: MakeEnv | None) -> SeekKey:
    entries, order = [file.entry for table in _REPLAYED_TABLES for file in log.files(table)], episode_order(episode_id)
    files = tuple(entry.sha256 for entry in entries if entry.span is None or episode_order(entry.span[0]) <= order)
    return SeekKey(episode_id, files, maker_key(make_env))


def maker_key(make_env: MakeEnv | None) -> Hashable:
    """Return what tells the user's function from any other. One that cannot be hashed is never known again."""
    try:
        hash(make_env)
    except TypeError:
        return object()
    return make_env


class SeekCache(Generic[K, V]):
    """An LRU cache with a total weight of at most `most`. Any value that it drops is given to `discard`."""

    def __init__(
        self, most: int, weigh: Callable[[V], int] = lambda value: 1, discard: Callable[[V], None] = lambda value: None
    ) -> None:
        self._most, self._weigh, self._discard = most, weigh, discard
        self._begin()
        _ALL.append(self)
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def get(self, key: K) -> V | None:
        with self._lock:
            if key in self._held:
                self._held[key] = self._held.pop(key)
            return self._held.get(key)

    def put(self, key: K, value: V) -> None:
        with self._lock:
            dropped = [self._pop(key)] if key in self._held else []
            self._held[key] = value
            self._weight += self._weigh(value)
            while self._weight > self._most:
                dropped.append(self._pop(next(iter(self._held))))
        for one in dropped:
            self._discard(one)

    def take(self, key: K) -> V | None:
        """Remove a value and return it, for the caller's use alone."""
        with self._lock:
            return self._pop(key) if key in self._held else None

    def listed(self) -> list[K]:
        with self._lock:
            return list(self._held)

    def clear(self) -> None:
        for key in self.listed():
            if (value := self.take(key)) is not None:
                self._discard(value)

    def _leave_to_parent(self) -> None:
        """Begin afresh in a forked child, and free nothing: freeing a simulator that had threads would crash it."""
        _INHERITED.append(self._held)
        self._begin()

    def _begin(self) -> None:
        self._held: dict[K, V] = {}
        self._weight = 0
        self._lock = threading.Lock()

    def _pop(self, key: K) -> V:
        value = self._held.pop(key)
        self._weight -= self._weigh(value)
        return value


_ALL: list[SeekCache[Any, Any]] = []
_INHERITED: list[dict[Any, Any]] = []


@atexit.register
def clear_seek_caches() -> None:
    """Empty every `SeekCache`, and close the simulators in them."""
    for cache in _ALL:
        cache.clear()
