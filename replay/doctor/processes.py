"""Checking that an environment gives the same in other processes, and finding the likely cause if it does not."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.vector.utils import CloudpickleWrapper

from observerbench.replay.doctor import playing
from observerbench.replay.doctor.checks import CheckFailedError, CheckSkippedError
from observerbench.replay.options import ReplayOptions
from observerbench.replay.verdict import first_difference
from observerbench.schemas.values import decode

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_SET_ORDER = "the order of a set, or another use of hash(), which follows PYTHONHASHSEED. Sort what it iterates over"
_THREADS = (
    "the number of BLAS or OpenMP threads, which changes the order of a sum. "
    "Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1 wherever it is recorded and replayed"
)
_ANY_PROCESS = "something that no two runs share, such as the clock, an address or a generator that it does not seed"
_THIS_PROCESS = "something that was set in this process, such as a global variable"


class _Setting(NamedTuple):
    hash_seed: int
    threads: int


_FIRST, _SECOND = _Setting(hash_seed=1, threads=1), _Setting(hash_seed=2, threads=4)
_MORE_HASH_SEEDS = range(3, 7)  # a small set often has the same order under two


def check_other_processes(make: Callable[[], Any], options: ReplayOptions) -> str:
    """Play here and in two new processes, which differ in their hash seed and their number of threads."""
    try:
        job = pickle.dumps(ReplayOptions(None, options.ignore_info, options.imports))
        job += pickle.dumps(CloudpickleWrapper(make))
    except Exception as error:  # an object's own way to be pickled can raise anything
        raise _unsent(f"{type(error).__name__}: {error}") from None
    play_with = partial(_play_in_new_process, job)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(play_with, (_FIRST, _SECOND))
    here = playing.play(make(), options.ignore_info)
    if found := first_difference("result", here, first) or first_difference("result", here, second):
        raise CheckFailedError(
            f"{found.field}: {found.recorded} here, and {found.replayed} in another process. "
            f"It likely depends on {_likely_cause(play_with, first, second)}."
        )
    return "two new processes agree with this one, with other hash seeds, and BLAS allowed 1 and 4 threads"


def _likely_cause(play_with: Callable[[_Setting], Any], first: Any, second: Any) -> str:
    """Change one thing at a time from the first process's setting."""

    def differs(setting: _Setting) -> bool:
        return first_difference("", first, second if setting == _SECOND else play_with(setting)) is not None

    if differs(_FIRST):
        return _ANY_PROCESS
    if differs(_FIRST._replace(threads=_SECOND.threads)):
        return _THREADS
    if differs(_SECOND) or any(differs(_FIRST._replace(hash_seed=seed)) for seed in _MORE_HASH_SEEDS):
        return _SET_ORDER
    return _THIS_PROCESS


def _play_in_new_process(job: bytes, setting: _Setting) -> Any:
    variables = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(setting.threads))
    variables |= {"PYTHONHASHSEED": str(setting.hash_seed), "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory(prefix="obench-doctor-") as scratch:
        answer = Path(scratch, "answer")
        command = [sys.executable, "-P", "-m", playing.__name__, str(answer)]
        ended = subprocess.run(command, input=job, env=variables, capture_output=True)
        if not answer.exists():
            last_words = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CheckFailedError(f"another process ended with the status {ended.returncode}. {last_words}".strip())
        stage, result = decode(answer.read_bytes())
    if stage == "unsent":
        raise _unsent(result)
    if stage == "failed":
        raise CheckFailedError(f"in another process it raised {result}")
    return result


def _unsent(reason: str) -> CheckSkippedError:
    return CheckSkippedError(
        f"the environment cannot be made in another process ({reason}). "
        "Make it with a function of a module, which holds no open file or lock"
    )
