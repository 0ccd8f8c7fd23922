"""Running jobs here, on a process pool or on anyone's executor, with results in the order given."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import TypeVar

from observerbench.schemas.errors import InputError, ObenchError

Job = TypeVar("Job")
Result = TypeVar("Result")

# A worker takes about a second to start, and the emulator plays 8,000 frames in that time.
_FRAMES_PER_WORKER = 25_000
_EXECUTOR_WIDTH = 32


@dataclass(frozen=True, slots=True)
class Workers:
    """`count` jobs can run at once. Only `local` workers share this machine's disk."""

    executor: Executor | None = None
    count: int = 1
    local: bool = True

    def map(self, function: Callable[[Job], Result], jobs: Iterable[Job], ahead: int = 3) -> Iterator[Result]:
        """Jobs are drawn lazily, `ahead` for each worker, so that memory stays bounded."""
        if self.executor is None:
            yield from map(function, jobs)
            return
        task = partial(_run, function) if self.local else function
        waiting: deque[Future[Result]] = deque()
        try:
            for job in jobs:
                waiting.append(self.executor.submit(task, job))
                if len(waiting) >= ahead * self.count:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        except BrokenExecutor as error:
            raise ObenchError(f"A worker process died, and what was finished is kept. ({error})") from None
        finally:
            for future in waiting:
                future.cancel()


SERIAL = Workers()


def workers_for(frames: int) -> int:
    """How many of the available cores a job of about this many raw frames gains from."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, frames // _FRAMES_PER_WORKER))


@contextmanager
def open_workers(workers: int | None = None, executor: Executor | None = None) -> Iterator[Workers]:
    """The caller's executor, of which `workers` is then the width; else a pool; else this process."""
    if workers is not None and (type(workers) is not int or workers < 1):
        raise InputError(f"workers must be a positive integer, found {workers!r}.")
    if executor is not None:
        yield Workers(executor, workers or _EXECUTOR_WIDTH, local=False)
    elif workers is None or workers == 1:
        yield SERIAL
    else:
        context = multiprocessing.get_context("spawn")  # Arrow's and DuckDB's threads do not survive a fork
        listen, alive = context.Pipe(duplex=False)
        pool = ProcessPoolExecutor(workers, context, initializer=_start_worker, initargs=(listen,))
        try:
            yield Workers(pool, workers)
        finally:
            alive.close()  # stops any job that is still running
            pool.shutdown(cancel_futures=True)
            listen.close()


_busy = threading.Event()
_stopping = threading.Event()


def _run(function: Callable[[Job], Result], job: Job) -> Result:
    _busy.set()
    try:
        if _stopping.is_set():
            raise KeyboardInterrupt
        return function(job)
    finally:
        _busy.clear()


def _start_worker(parent: Connection) -> None:
    def stop(number: int, frame: object) -> None:
        first = not _stopping.is_set()
        _stopping.set()
        if first and _busy.is_set():
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, stop)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: Connection) -> None:
    """Stop the job when the parent is done or dead, and never outlive it."""
    wait([parent])
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    if process := multiprocessing.parent_process():
        process.join()
    while _busy.is_set():
        time.sleep(0.05)
    os._exit(1)
