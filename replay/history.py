"""The history that a policy is given when its episode resumes."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from observerbench.recorder.policy import Decision
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.seek import atari_start

Past = tuple[Any, Decision]


class StoredHistory(Sequence[Past]):
    """Each recorded step's observation and decision, read from the log as they are asked for."""

    def __init__(self, episode: EpisodeLog) -> None:
        self._episode = episode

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
            return [self[step] for step in chosen]
        (found,) = self._between(chosen, chosen + 1)
        return found

    def _between(self, start: int, stop: int) -> Iterator[Past]:
        ram = atari_start(self._episode).ram
        columns = ["step", "observation", "requested_action", "hold_frames", "ram"]
        for rows in self._episode.steps(max(0, start - 1), stop, columns):
            for batch in rows.to_batches(256):
                for row in batch.to_pylist():
                    if row["step"] >= start:
                        seen = row["observation"] or np.frombuffer(bytearray(ram), np.uint8)
                        yield seen, Decision(row["requested_action"], row["hold_frames"])
                    ram = row["ram"]
