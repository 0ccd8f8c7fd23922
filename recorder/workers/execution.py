"""Where a job runs, and who hears of its progress."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from observerbench.recorder.workers.cluster import cluster_workers
from observerbench.recorder.workers.pool import Workers, local_workers, workers_for
from observerbench.schemas.errors import InputError

Progress = Callable[[int], None]
"""Told how much more is done."""
ProgressBar = Callable[[str, int | None, str], AbstractContextManager[Progress]]
"""Given what is being done, the total if it is known, and its unit."""

_EXECUTOR_WIDTH = 32


def no_progress(done: int) -> None:
    """For a caller that does not listen."""


@dataclass(frozen=True, slots=True)
class Execution:
    """An `executor`, of which `workers` is then the width; else a Dask `scheduler`; else `workers` processes.

    With none of them the job runs here or, if `automatic`, on as many cores as it gains from.
    """

    workers: int | None = None
    executor: Executor | None = None
    scheduler: str | None = None
    automatic: bool = False
    bar: ProgressBar | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and (type(self.workers) is not int or self.workers < 1):
            raise InputError(f"workers must be a positive integer, found {self.workers!r}.")
        if self.scheduler is not None and self.workers is not None:
            raise InputError("Give --workers or --scheduler, not both.")

    def pool(self, frames: int = 0) -> AbstractContextManager[Workers]:
        """The workers for a job of about this many raw frames."""
        if self.executor is not None:
            return nullcontext(Workers(self.executor, self.workers or _EXECUTOR_WIDTH, local=False))
        if self.scheduler is not None:
            return cluster_workers(self.scheduler)
        return local_workers(self.workers or (workers_for(frames) if self.automatic else 1))

    def progress(self, doing: str, total: int | None, unit: str = "steps") -> AbstractContextManager[Progress]:
        return nullcontext(no_progress) if self.bar is None else self.bar(doing, total, unit)


HERE = Execution()
