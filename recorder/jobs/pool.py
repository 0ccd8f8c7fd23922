"""Running jobs here, on a process pool or on anyone's executor, a bounded number at a time."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import TypeVar

from observerbench.schemas.errors import ObenchError

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")

# A worker takes about a second to start, and the emulator plays 8,000 frames in that time.
_FRAMES_PER_WORKER = 25_000


@dataclass(frozen=True, slots=True)
class Workers:
    """Runs up to `count` jobs at once, or with no executor runs them here. Only `local` workers share our disk."""

    executor: Executor | None = None
    count: int = 1
    local: bool = True

    def map(
        self, function: Callable[[JobT], ResultT], jobs: Iterable[JobT], ahead: int = 3, *, ordered: bool = True
    ) -> Iterator[ResultT]:
        """Yield the result of `function` for each job.

        Jobs are drawn lazily, `ahead` for each worker, so that memory stays bounded. Unless `ordered`, results come as
        they are ready, so that a slow or failing job holds none back.
        """
        if self.executor is None:
            yield from map(function, jobs)
            return
        task = partial(_run, function) if self.local else function
        waiting: deque[Future[ResultT]] = deque()
        try:
            for job in jobs:
                waiting.append(self.executor.submit(task, job))
                if len(waiting) >= ahead * self.count:
                    yield _take(waiting, ordered)
            while waiting:
                yield _take(waiting, ordered)
        except BrokenExecutor as error:
            raise ObenchError(f"A worker process died, and what was finished is kept. ({error})") from None
        finally:
            for future in waiting:
                future.cancel()


SERIAL = Workers()


def _take(waiting: deque[Future[ResultT]], ordered: bool) -> ResultT:
    """Remove one future from `waiting`, and return its result. Unless `ordered`, results come before a failure."""
    chosen = waiting[0]
    if not ordered:
        chosen = min(wait(waiting, return_when=FIRST_COMPLETED).done, key=lambda done: done.exception() is not None)
    waiting.remove(chosen)
    return chosen.result()


def workers_for(frames: int) -> int:
    """Return how many of the available cores a job of about this many raw frames gains from."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, frames // _FRAMES_PER_WORKER))


@contextmanager
def local_workers(count: int) -> Iterator[Workers]:
    """Yield a pool of `count` processes, or this process if `count` is 1.

    Leaving the block raises KeyboardInterrupt in any job that is still running, so that the job ends its episode and
    seals its journal. A pool that kills its workers would leave those as after a crash.
    """
    if count == 1:
        yield SERIAL
        return
    context = multiprocessing.get_context("spawn")  # Arrow's and DuckDB's threads do not survive a fork
    listen, alive = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, initializer=_start_worker, initargs=(listen,))
    try:
        yield Workers(pool, count)
    finally:
        alive.close()  # stops any job that is still running
        pool.shutdown(cancel_futures=True)
        listen.close()


_busy = threading.Event()
_stopping = threading.Event()


def _run(function: Callable[[JobT], ResultT], job: JobT) -> ResultT:
    """Run one job in a worker, and turn an error that pickle cannot carry into one that it can."""
    _busy.set()
    try:
        if _stopping.is_set():
            raise KeyboardInterrupt
        return function(job)
    except Exception as error:
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:  # it would break the pool on arrival, and its traceback would be lost
            raise RuntimeError(f"A worker raised {type(error).__name__}: {error}") from error
        raise
    finally:
        _busy.clear()


def _start_worker(parent: Connection) -> None:
    """Make SIGINT, SIGTERM and the parent's leaving each interrupt the worker's job, once."""

    def stop(number: int, frame: object) -> None:
        first = not _stopping.is_set()
        _stopping.set()
        if number == signal.SIGTERM:  # a broken pool sends it, and then waits for this process to end
            threading.Thread(target=_exit_when_idle, daemon=True).start()
        if first and _busy.is_set():
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: Connection) -> None:
    """Stop the job when the parent is done or dead, and never outlive it."""
    parent.poll(None)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    if process := multiprocessing.parent_process():
        process.join()
    _exit_when_idle()


def _exit_when_idle() -> None:
    while _busy.is_set():
        time.sleep(0.05)
    time.sleep(0.2)  # for the last result to leave whole
    os._exit(1)
