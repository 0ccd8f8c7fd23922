"""The run that a wrapped environment writes: where its episodes begin and end."""

import atexit
import os
import sys
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from observerbench.recorder.runs.writer import EpisodeWriter, RunWriter
from observerbench.recorder.wrapper.atari_capture import AtariCapture
from observerbench.recorder.wrapper.value_capture import Stepped, ValueCapture
from observerbench.schemas.errors import ObenchError, StorageError
from observerbench.schemas.events.episodes import (
    EndReason,
    EpisodeStarted,
    Split,
    episode_id_of,
    split_of,
)
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.compact import Compaction, compact_log
from observerbench.storage.folder import LogFolder
from observerbench.storage.sources.source import Source

Capture = AtariCapture | ValueCapture


class WrappedRun:
    """An episode's start is written with its first step, so a reset that is never stepped leaves nothing."""

    def __init__(self, store: Source, started: RunStarted, game: str, capture: Capture) -> None:
        self.id = started.run_id
        self.inherited = False  # by a forked child, which must leave the run alone
        self.episode: EpisodeWriter | None = None
        self._game = game
        self._capture = capture
        self._run = RunWriter.start(store, started)
        self._episodes = 0
        self._split: Split = "train"
        self._open = True
        _runs.add(self)
        atexit.register(self._close_at_exit)

    def begin(self, seed: int | None, start: dict[str, Any]) -> None:
        if seed is not None:  # an unseeded episode continues the last seed's randomness, and so its split
            self._split = split_of(seed)
        index = self._episodes
        started = EpisodeStarted(
            episode_id_of(self.id, index), 0, self.id, index, self._game, seed, self._split, **start
        )
        self.episode = self._run.start_episode(started, self._capture.raw_frames)

    def record_step(self, episode: EpisodeWriter, result: Stepped) -> None:
        events = self._capture.after_step(episode.id, episode.position, episode.steps, result)
        self.episode = None  # its counters are known to agree with the journal only once the write is done
        self._episodes += isinstance(episode.unwritten, EpisodeStarted)
        episode.step(*events)
        if result[2] or result[3]:  # Gymnasium allows steps past the end, which reopen the episode
            episode.end("terminated" if result[2] else "truncated", observation_json=self._capture.observation_json)
        self.episode = episode

    def end(self, reason: EndReason, error: str | None = None) -> None:
        episode, self.episode = self.episode, None
        failed_at_once = reason == "error" and episode and isinstance(episode.unwritten, EpisodeStarted)
        if episode is not None and (episode.unwritten is None or failed_at_once):
            self._episodes += bool(failed_at_once)
            episode.end(reason, observation_json=self._capture.observation_json, error=error)

    def close(self, error: BaseException | None = None) -> None:
        """End the run and seal it. `error` is what stopped the user's loop, if anything did."""
        if self._leave():
            try:
                self.end("interrupted")
            finally:
                self._run.close(error)
            compact_log(self._run.folder, Compaction())

    def drop(self) -> None:
        """End the run of a wrapper that was never closed. Sealing waits for exit: the collector may not take locks."""
        if self._leave():
            with suppress(StorageError):
                self.end("interrupted")
                self._run.end()
            self._run.abandon()
            atexit.register(_tidy, self._run.folder)

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None))

    def _leave(self) -> bool:
        """Whether it falls to this call to end the run: once, and never in a forked child."""
        atexit.unregister(self._close_at_exit)
        was_open, self._open = self._open, False
        return was_open and not self.inherited


def _tidy(folder: LogFolder) -> None:
    with suppress(ObenchError):  # the store may be gone by now, and a journal reads as it is
        compact_log(folder, Compaction())


def _mark_inherited() -> None:
    for run in _runs:
        run.inherited = True


_runs: WeakSet[WrappedRun] = WeakSet()
os.register_at_fork(after_in_child=_mark_inherited)
