"""Where a job runs, and who hears of its progress."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from observerbench.recorder.jobs.cluster import cluster_workers
from observerbench.recorder.jobs.pool import Workers, local_workers, workers_for
from observerbench.schemas.errors import InputError

Progress = Callable[[int], None]
"""Is called with the amount of work done since its last call."""
ProgressBar = Callable[[str, int | None, str], AbstractContextManager[Progress]]
"""Opens a bar, given what is being done, the total if it is known, and the unit."""

_EXECUTOR_WIDTH = 32


def no_progress(done: int) -> None:
    """Ignore a report of progress."""


@dataclass(frozen=True, slots=True)
class Execution:
    """Says where a job runs, and where its progress is shown.

    The job goes to the `executor`, whose width is then `workers`; or else to a Dask `scheduler`; or else to `workers`
    local processes. With none of those it runs in this process or, if `automatic`, on as many cores as it gains from.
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
        """Return the workers for a job of about this many raw frames."""
        if self.executor is not None:
            return nullcontext(Workers(self.executor, self.workers or _EXECUTOR_WIDTH, local=False))
        if self.scheduler is not None:
            return cluster_workers(self.scheduler)
        return local_workers(self.workers or (workers_for(frames) if self.automatic else 1))

    def progress(self, doing: str, total: int | None, unit: str = "steps") -> AbstractContextManager[Progress]:
        return nullcontext(no_progress) if self.bar is None else self.bar(doing, total, unit)


HERE = Execution()
