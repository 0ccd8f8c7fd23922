"""Kill a recording at random moments, and fail each of its disk operations in turn.

python -m tests.sweeps.crashes
"""

import errno
import os
import random
import signal
import tempfile
import time
import traceback
from functools import cache
from pathlib import Path

from observerbench import ObenchError, compact_store, open_store, record, resume
from observerbench.policies.random import Random
from observerbench.storage import writer
from tests.support.stores import steps_of

SETTINGS = {"episodes": 2, "max_steps": 12, "hold": 30}
STEPS = 24
OPERATIONS = ("write", "fsync", "rename", "unlink", "rmdir", "mkdir")
MANNERS = ("fails once", "fails from then on", "is killed")
REPORTED = 3


class Counting(Random):
    """Tells a pipe of each question, so that the finished steps are known from outside the log."""

    name = "counting"

    def __init__(self, pipe=None):
        super().__init__(6)
        self.pipe, self.asked = pipe, 0

    def act(self, observation):
        if observation is not None:
            self.asked += 1
            if self.pipe is not None:
                os.writev(self.pipe, [b"?"])
        return super().act(observation)


def workload(store, pipe):
    writer.JOURNAL_BYTES = 12_000  # so that it seals as it goes, and there is something to merge
    record("atari_pong", policy=Counting(pipe), store=store, **SETTINGS)
    compact_store(store)


def in_child(store, prepare=lambda pipe: None, kill_after=None):
    """Returns what the child wrote to its pipe, and its exit status."""
    listen, pipe = os.pipe()
    if (child := os.fork()) == 0:
        status = 1
        try:
            prepare(pipe)
            workload(store, pipe)
            status = 0
        except ObenchError:
            status = REPORTED
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    os.close(pipe)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    with open(listen, "rb") as told:
        return told.read(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def inject(target, manner):
    """Makes disk operation number `target` go wrong. Each one is told to the pipe by its initial."""

    def prepare(pipe):
        calls = 0

        def faulty(name, real):
            def call(*arguments, **options):
                nonlocal calls
                calls += 1
                os.writev(pipe, [name[0].encode()])
                if target is None or calls <= target or (calls > target + 1 and manner != "fails from then on"):
                    return real(*arguments, **options)
                if name == "write":
                    real(arguments[0], arguments[1][: len(arguments[1]) // 2])
                if manner == "is killed":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

            return call

        for name in OPERATIONS:
            setattr(os, name, faulty(name, getattr(os, name)))

    return prepare


@cache
def reference():
    """An undisturbed run's steps, its number of disk operations, and how long it takes."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        record("atari_pong", policy=Counting(), store=first, **SETTINGS)
        start = time.monotonic()
        told, status = in_child(second, inject(None, None))
        assert status == 0
        return steps_of(first), len(told) - STEPS, time.monotonic() - start


def check_recovery(store, asked):
    """Every answer but the one in flight is there once, it verifies, and a resume completes it."""
    expected = reference()[0]
    Path(store).mkdir(exist_ok=True)
    kept = steps_of(store)
    assert max(0, asked - 1) <= len(kept) <= asked
    assert kept.equals(expected.slice(0, len(kept)))
    for episode in open_store(store).episodes():
        assert episode.verify().outcome == ("match" if len(episode) else "cannot_verify")
    runs = open_store(store).sql("select run_id, status from runs").to_pylist()
    assert runs or not asked
    for run in runs:
        assert run["status"] != "running"
        resume(run["run_id"], policy=(policy := Counting()), store=store)
        assert policy.asked == STEPS - len(kept)
        assert not compact_store(store).damage
        assert steps_of(store).equals(expected)
        assert all(
            episode.verify().ok and episode.end_reason == "step_limit" for episode in open_store(store).episodes()
        )
        assert len(list(Path(store, "runs", run["run_id"]).iterdir())) == 3  # a segment, the marker and the lock


def kill_trial(seed):
    """Returns whether the kill came before the end."""
    with tempfile.TemporaryDirectory() as store:
        told, status = in_child(store, kill_after=random.Random(seed).uniform(0, reference()[2]))
        assert status in (0, -signal.SIGKILL)
        check_recovery(store, len(told))
        return status != 0


def fault_trial(target, manner):
    reference()
    with tempfile.TemporaryDirectory() as store:
        told, status = in_child(store, inject(target, manner))
        harmless = told.replace(b"?", b"")[target : target + 1] in (b"m", b"r", b"u")  # tidying up may fail quietly
        assert status == -signal.SIGKILL if manner == "is killed" else status == REPORTED or (status == 0 and harmless)
        check_recovery(store, told.count(b"?"))


if __name__ == "__main__":
    operations = reference()[1]
    for manner in MANNERS:
        for number in range(operations):
            fault_trial(number, manner)
        print(f"Each of {operations} disk operations {manner}: no step lost or repeated", flush=True)
    kills = trials = 0
    while kills < 500:
        kills, trials = kills + kill_trial(trials), trials + 1
    print(f"{kills} SIGKILLs at random moments: no step lost or repeated")
