"""An episode, as users hold it."""

import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.atari.snapshots import Snapshot
from observerbench.recorder.log.checks import save_checks
from observerbench.recorder.log.episode import EpisodeLog
from observerbench.recorder.log.store import LogStore
from observerbench.recorder.workers import open_workers
from observerbench.replay.environments import MakeEnv
from observerbench.replay.frames import frame_at
from observerbench.replay.seek import state_at
from observerbench.replay.verify.episodes import verify_logs
from observerbench.schemas.errors import StorageError
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.events.episodes import run_id_of
from observerbench.training.arrays import episode_arrays


class Episode:
    """One recorded episode. Its length is its number of steps, and it equals any other with its id."""

    def __init__(self, store: LogStore, log: EpisodeLog) -> None:
        self._store = store
        self._log = log

    def __repr__(self) -> str:
        return f"<Episode {self.episode_id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episode) and self.episode_id == other.episode_id

    def __hash__(self) -> int:
        return hash(self.episode_id)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._log)

    @property
    def episode_id(self) -> str:
        return self._log.id

    @property
    def run_id(self) -> str:
        return run_id_of(self._log.id)

    @property
    def game(self) -> str:
        return self._log.start.game

    @property
    def seed(self) -> int | None:
        """None after a reset without a seed."""
        return self._log.start.seed

    @property
    def split(self) -> str:
        return self._log.start.split

    @property
    def total_reward(self) -> float:
        return self._log.totals.total_reward

    @property
    def end_reason(self) -> str | None:
        """None while it is being recorded."""
        return self._log.end_reason

    def verify(self, *, make_env: MakeEnv | None = None) -> Verification:
        """Re-execute the episode, compare every channel, and log the result.

        `make_env` makes the environment that was wrapped, where Gymnasium's registry cannot.
        """
        return verify_episodes([self], make_env=make_env)[0]

    def frame(self, step: int, *, make_env: MakeEnv | None = None) -> NDArray[np.uint8]:
        """The exact RGB screen before `step`. `len(episode)` gives the last one."""
        return frame_at(self._log, step, make_env)

    def arrays(self, observations: str | None = None) -> dict[str, Any]:
        """`observations` (T+1), and `actions`, `rewards`, `terminations` and `truncations` (T).

        For Atari, `observations` is `rgb` (the default), `gray84`, `ram` or, for Pong, `objects`.
        """
        return episode_arrays(self._log, observations)

    def snapshot(self, step: int) -> Snapshot:
        """The state of an Atari game before `step`."""
        return Snapshot(state_at(self._log, step))


def log_of(episode: Episode) -> EpisodeLog:
    return episode._log


def store_of(episode: Episode) -> LogStore:
    return episode._store


def verify_episodes(
    episodes: Iterable[Episode],
    *,
    make_env: MakeEnv | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> list[Verification]:
    """Verify several episodes, in order, and log the results in their stores."""
    chosen = list(episodes)
    with open_workers(workers, executor) as pool:
        results = list(verify_logs(map(log_of, chosen), pool, make_env=make_env))
    for store, pairs in groupby(zip(chosen, results, strict=True), lambda pair: store_of(pair[0])):
        try:
            save_checks(store, [result for _, result in pairs])
        except StorageError as error:
            warnings.warn(f"The verification was not saved. {error}", stacklevel=2)
    return results
