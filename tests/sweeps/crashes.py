"""Kill each workload at random moments, and fail each of its disk operations in turn."""

import random
import signal
import tempfile
import time
from functools import cache, partial

from tests.sweeps.faults import MANNERS, REPORTED, in_child
from tests.sweeps.workloads import Housekeeping, Recording, Resuming, Training

WORKLOADS = Recording, Training, Resuming, Housekeeping
KILLS = 100
_TIDYING = ("mkdir", "rmdir", "unlink")  # may fail quietly


@cache
def rehearsed(kind):
    """The workload, its number of disk operations, and how long it takes."""
    workload = kind()
    with tempfile.TemporaryDirectory() as store:
        workload.prepare(store)
        start = time.monotonic()
        ending = in_child(partial(workload.run, store))
        seconds = time.monotonic() - start
        assert ending.status == 0
        workload.check(store, ending.ticks)
    return workload, ending.operations, seconds


def _trial(kind, **fault):
    workload = rehearsed(kind)[0]
    with tempfile.TemporaryDirectory() as store:
        workload.prepare(store)
        ending = in_child(partial(workload.run, store), **fault)
        workload.check(store, ending.ticks)
    return ending


def kill_trial(kind, seed):
    """A kill that comes after the end is tried again, sooner."""
    delay = random.Random(seed).uniform(0, rehearsed(kind)[2])
    while (status := _trial(kind, kill_after=delay).status) == 0:
        delay *= 0.7
    assert status == -signal.SIGKILL
    return f"{kind.__name__}, killed at a random moment"


def fault_trial(kind, target, manner):
    ending = _trial(kind, target=target, manner=manner)
    if ending.struck is None:  # a slow rehearsal syncs its journal more often
        assert ending.status == 0
        return f"{kind.__name__}, undisturbed"
    if manner == "is killed":
        assert ending.status == -signal.SIGKILL
    else:
        assert ending.status == REPORTED or (ending.status == 0 and ending.struck in _TIDYING), ending
    return f"{kind.__name__}, where a disk operation {manner}"


def trials():
    for kind in WORKLOADS:
        for target in range(rehearsed(kind)[1]):
            yield from (partial(fault_trial, kind, target, manner) for manner in MANNERS)
        yield from (partial(kill_trial, kind, seed) for seed in range(KILLS))
