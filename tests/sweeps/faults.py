"""Running some work in a forked child that is killed, or whose disk fails."""

import errno
import itertools
import os
import signal
import tempfile
import time
import traceback
import warnings
from typing import NamedTuple

from observerbench import ObenchError
from observerbench.schemas.errors import ObenchWarning

OPERATIONS = ("open", "write", "fsync", "rename", "unlink", "rmdir", "mkdir")
MANNERS = ("fails once", "fails from then on", "is killed")
REPORTED = 3


class Ending(NamedTuple):
    """What a child told: how often its work ticked, its disk operations, and the one that was made to go wrong."""

    status: int
    ticks: int
    operations: int
    struck: str | None


def in_child(work, target=None, manner=None, kill_after=None):
    """Calls `work(tick)`. Disk operation number `target` goes wrong in that `manner`."""
    scratch = tempfile.TemporaryDirectory()  # for what a killed child leaves behind
    listen, pipe = os.pipe()

    def tell(word):
        os.writev(pipe, [f"{word} ".encode()])

    if (child := os.fork()) == 0:
        status = 1
        try:
            tempfile.tempdir = scratch.name
            warnings.simplefilter("error", ObenchWarning)
            _inject(tell, target, manner)
            work(lambda: tell("tick"))
            status = 0
        except (ObenchError, ObenchWarning):
            status = REPORTED
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    os.close(pipe)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    with scratch, open(listen) as told:
        words = told.read().split()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return Ending(status, words.count("tick"), words.count("disk"), next(filter(OPERATIONS.__contains__, words), None))


def _inject(tell, target, manner):
    numbers = itertools.count()

    def faulty(name, real):
        def call(*arguments, **options):
            if name == "open" and not arguments[1] & os.O_EXCL:  # only the making of a new file counts
                return real(*arguments, **options)
            number = next(numbers)
            tell("disk")
            if target is None or number < target or (number > target and manner != "fails from then on"):
                return real(*arguments, **options)
            tell(name)
            if name == "write":
                real(arguments[0], arguments[1][: len(arguments[1]) // 2])
            if manner == "is killed":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return call

    for name in OPERATIONS:
        setattr(os, name, faulty(name, getattr(os, name)))
