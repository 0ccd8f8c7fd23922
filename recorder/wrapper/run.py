"""The run that a wrapped environment writes: where its episodes begin and end."""

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from observerbench.recorder.episodes import ending_of
from observerbench.recorder.log.compact import Compaction, compact_log
from observerbench.recorder.log.folder import LogFolder
from observerbench.recorder.log.store import LogStore
from observerbench.recorder.log.writer import LogWriter
from observerbench.recorder.wrapper.atari_follower import AtariFollower
from observerbench.recorder.wrapper.values_follower import Stepped, ValuesFollower
from observerbench.schemas.errors import ObenchError, StorageError
from observerbench.schemas.events.base import Event, now
from observerbench.schemas.events.episodes import (
    EndReason,
    EpisodeEnded,
    EpisodeResumed,
    EpisodeStarted,
    Split,
    episode_id_of,
    split_of,
)
from observerbench.schemas.events.runs import RunEnded, RunStarted, status_of

Follower = AtariFollower | ValuesFollower


class WrappedRun:
    """An episode's start is written with its first step, so a reset that is never stepped leaves nothing."""

    def __init__(self, store: LogStore, started: RunStarted, game: str, follower: Follower) -> None:
        self.id = started.run_id
        self.inherited = False  # by a forked child, which must leave the run alone
        self.episode_id: str | None = None
        self._game = game
        self._follower = follower
        self._root = store.root
        self._folder = store.run_folder(self.id)
        self._hold = self._folder.hold_recording(alone=True)
        self._writer = LogWriter(self._folder)
        self._writer.append(started)
        self._episodes = 0
        self._split: Split = "train"
        self._open = True
        _runs.add(self)
        atexit.register(self._close_at_exit)

    def begin(self, seed: int | None, start: dict[str, Any]) -> None:
        if seed is not None:  # an unseeded episode continues the last seed's randomness, and so its split
            self._split = split_of(seed)
        self.episode_id = episode_id_of(self.id, self._episodes)
        self._opening: Event | None = EpisodeStarted(
            self.episode_id, 0, self.id, self._episodes, self._game, seed, self._split, **start
        )
        self._position, self._steps, self._reward = 1, 0, 0.0
        self._frames = self._follower.raw_frames

    def record_step(self, result: Stepped) -> None:
        # The counters are only known to agree with the journal again once the episode's id is put back.
        episode_id = self.episode_id or ""
        events = self._follower.after_step(episode_id, self._position, self._steps, result)
        self.episode_id = None
        self._append(events)
        self._steps += 1
        self._frames = self._follower.raw_frames
        self._reward += events[0].reward  # type: ignore[attr-defined]
        self.episode_id = episode_id
        if result[2] or result[3]:
            self._write_end("terminated" if result[2] else "truncated", None)
            # Gymnasium allows steps past the end. If one comes, it reopens the episode.
            self._opening = EpisodeResumed(episode_id, self._position, self._steps)
            self._position += 1

    def end(self, reason: EndReason) -> None:
        if self.episode_id is not None and self._opening is None:
            self._write_end(reason, None)
        self.episode_id = None

    def fail(self, error: BaseException) -> None:
        at_first_step = isinstance(self._opening, EpisodeStarted) and isinstance(error, Exception)
        if self.episode_id is not None and (self._opening is None or at_first_step):
            with suppress(StorageError):
                self._write_end(*ending_of(error))
        self.episode_id = None

    def close(self, error: BaseException | None = None) -> None:
        """End the run and seal it. `error` is what stopped the user's loop, if anything did."""
        if self._leave():
            try:
                with self._writer:
                    self._write_last(error)
            finally:
                self._hold.release()
            compact_log(self._root, self._folder, Compaction())

    def drop(self) -> None:
        """End the run of a wrapper that was never closed. Sealing waits for exit: the collector may not take locks."""
        if self._leave():
            with suppress(StorageError):
                self._write_last(None)
            self._writer.abandon()
            self._hold.release()
            atexit.register(_tidy, self._root, self._folder)

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None))

    def _leave(self) -> bool:
        """Whether it falls to this call to end the run: once, and never in a forked child."""
        atexit.unregister(self._close_at_exit)
        was_open, self._open = self._open, False
        return was_open and not self.inherited

    def _write_last(self, error: BaseException | None) -> None:
        self.end("interrupted")
        self._writer.append(RunEnded(self.id, 0, now(), status_of(error)))

    def _append(self, events: tuple[Event, ...]) -> None:
        opening, self._opening = self._opening, None
        if opening is None:
            self._writer.append(*events)
        else:
            self._episodes += isinstance(opening, EpisodeStarted)
            self._writer.append(opening, *events)
        self._position += len(events)

    def _write_end(self, reason: EndReason, error: str | None) -> None:
        episode_id, self.episode_id, follower = self.episode_id or "", None, self._follower
        totals = self._steps, self._frames, self._reward
        self._append(
            (EpisodeEnded(episode_id, self._position, reason, *totals, None, follower.observation_json, error),)
        )
        self.episode_id = episode_id


def _tidy(root: Path, folder: LogFolder) -> None:
    with suppress(ObenchError):  # the store may be gone by now, and a journal reads as it is
        compact_log(root, folder, Compaction())


def _mark_inherited() -> None:
    for run in _runs:
        run.inherited = True


_runs: WeakSet[WrappedRun] = WeakSet()
os.register_at_fork(after_in_child=_mark_inherited)
