"""Running a command as a child that gets each signal once, as it would with no process in between.

A signal that is sent to us alone must be passed on. One that is sent to the whole process group or job, as by Ctrl-C,
`timeout` or a scheduler, has reached the command already, and a second would break into its clean-up. Nothing in a
signal says which it is. So a small witness runs beside the command, with those signals blocked, and is asked whether it
got that one too. It also kills the command if we are killed.
"""

import os
import queue
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Self

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)

_SECONDS_TO_REACH_ALL = 0.05  # a scheduler signals a job's processes one by one
_WITNESS = """
import os, signal, sys
command = int(sys.stdin.readline() or sys.exit())
for line in sys.stdin:
    is_pending = int(line) in signal.sigpending()
    if is_pending:
        signal.sigwait([int(line)])
    print(int(is_pending), flush=True)
os.kill(command, signal.SIGKILL)
"""


class Supervisor:
    """Takes over this process's signals for a `with` block, so that none can cut short what follows the command."""

    def __enter__(self) -> Self:
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        # One that is ignored, as under `nohup`, stays so, and the command inherits that.
        heard = [number for number in PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]
        self._handlers = {
            number: signal.signal(number, lambda number, frame: self._signals.put(number))
            for number in (*heard, signal.SIGCHLD)
        }
        return self

    def __exit__(self, *details: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(self, command: Sequence[str], environment: Mapping[str, str], stdout: IO[str]) -> int:
        """Run the command to its end. Return its exit status, or minus the signal that ended it."""
        with _witness() as witness:
            child = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
            _tell(witness, child.pid)
            while child.poll() is None:
                with suppress(queue.Empty, ProcessLookupError):
                    number = self._signals.get(timeout=1)  # a signal that another thread takes does not wake this one
                    if number != signal.SIGCHLD and not _has_reached(child, witness, number):
                        child.send_signal(number)
        return child.returncode


@contextmanager
def _witness() -> Iterator[subprocess.Popen[bytes]]:
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)  # it inherits the mask
    try:
        pipe, command = subprocess.PIPE, [sys.executable, "-I", "-S", "-c", _WITNESS]
        witness = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
    with witness:
        try:
            yield witness
        finally:
            witness.kill()


def _has_reached(child: subprocess.Popen[bytes], witness: subprocess.Popen[bytes], number: int) -> bool:
    """Return whether the command got this signal from its sender."""
    assert witness.stdout is not None
    time.sleep(_SECONDS_TO_REACH_ALL)
    _tell(witness, number)
    return witness.stdout.readline() == b"1\n" and os.getpgid(child.pid) == os.getpgrp()


def _tell(witness: subprocess.Popen[bytes], number: int) -> None:
    assert witness.stdin is not None
    with suppress(BrokenPipeError):  # without a witness, every signal is passed on
        witness.stdin.write(b"%d\n" % number)
