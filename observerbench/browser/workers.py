"""The processes that read the store.

A filter or a replay cannot be stopped from within, and an environment may crash, so the server does neither itself.
"""

import asyncio
import gc
import signal
import tempfile
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from observerbench.browser.processes import PROCESSES
from observerbench.replay.options import ReplayOptions
from observerbench.schemas.errors import ObenchError
from observerbench.storage.sources.source import Source

_PATIENCE = 1.5  # seconds between looks at whether anyone still waits


class WorkerSetup(NamedTuple):
    """What a worker is given.

    `scratch` is for temporary files, which a process that is stopped cannot remove. `home` is the path of the first
    page, with a slash at each end.
    """

    store: Source
    options: ReplayOptions
    scratch: str
    home: str


class StoppedError(ObenchError):
    """A job took too long, was no longer wanted, or ended its process."""


class Worker:
    """One process, which calls the methods of one `kind(setup)`, one at a time. It starts again after a stop."""

    def __init__(
        self, kind: Callable[[WorkerSetup], object], setup: WorkerSetup, *, seconds: float, advice: str
    ) -> None:
        self._arguments = kind, setup
        self._seconds = seconds
        self._advice = advice
        self._turn = asyncio.Lock()
        self._running: tuple[BaseProcess, Connection] | None = None

    async def call(self, method: Callable[[Any, Any], str], query: object, gone: Callable[[], Awaitable[bool]]) -> str:
        """Call `method` in the worker, and stop that if it takes too long or `gone` says that the caller has left."""
        try:
            async with asyncio.timeout(self._seconds), self._turn:
                answer = await self._answer((method, query), gone)
        except TimeoutError:
            raise StoppedError(f"This took over {self._seconds:g} seconds, and was stopped. {self._advice}") from None
        except (EOFError, OSError):
            raise StoppedError("The process that was reading this ended. The terminal may say why.") from None
        if isinstance(answer, ObenchError):
            raise answer
        return answer

    def stop(self) -> None:
        if self._running is not None:
            (process, _), self._running = self._running, None
            process.kill()
            process.join()

    def start(self) -> Connection:
        if self._running is None:
            ours, theirs = PROCESSES.Pipe()
            with theirs:
                process = PROCESSES.Process(target=_work, args=(theirs, *self._arguments))
                process.start()
            self._running = process, ours
        return self._running[1]

    async def _answer(self, job: object, gone: Callable[[], Awaitable[bool]]) -> str | ObenchError:
        if await gone():
            return StoppedError("Nobody waits for this.")
        try:
            pipe = self.start()
            pipe.send(job)
            while not await asyncio.to_thread(pipe.poll, _PATIENCE):
                if await gone():
                    raise StoppedError("Nobody waits for this.")
            answer: str | ObenchError = pipe.recv()
        except BaseException:
            self.stop()
            raise
        return answer


def _work(pipe: Connection, kind: Callable[[WorkerSetup], object], setup: WorkerSetup) -> None:
    gc.freeze()  # or each collection would copy the memory that the workers share
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tempfile.tempdir = setup.scratch
    reader = kind(setup)
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, query = pipe.recv()
            pipe.send(_outcome(method, reader, query))


def _outcome(method: Callable[[Any, Any], str], reader: object, query: object) -> str | ObenchError:
    try:
        return method(reader, query)
    except ObenchError as error:
        return error
    except Exception as error:
        traceback.print_exc()
        return ObenchError(f"This failed with {type(error).__name__}: {error}. The terminal has the details.")
