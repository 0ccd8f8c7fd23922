"""Finding out whether a single environment is a copy inside a vector that spends a step on each automatic reset.

Gymnasium's vectors do so by default, and tell their copies nothing. A copy sees only a plain call of `reset`, which is
also what a user's own loop makes. The global step and `run.log` must count the first as a step, and not the second.

This matters only where `run.wrap` is around each copy, so the recorder is never given the vector, and no copy refers to
it. The garbage collector is therefore asked for the process's vectors. The other ways to find one are worse: to read
the call stack at every reset, or to patch Gymnasium's class for the whole process.
"""

import gc
import itertools
import multiprocessing
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from observerbench.recorder.adapters.description import layers_of

_serials = itertools.count()


class _SyncCopies:
    """The layers of the copies in such vectors, by their ids, as they were at the serial number `found_at`."""

    found_at = -1
    layers: ClassVar[WeakValueDictionary[int, Any]] = WeakValueDictionary()


def next_serial() -> int:
    """Return a number that tells which environments were in use before a search. One takes it at its first reset."""
    return next(_serials)


def resets_take_a_step(env: gymnasium.Env[Any, Any], serial: int) -> bool:
    """Return whether the environment is in such a vector, in this process or as this worker's copy.

    A search goes through all of the process's objects, so one serves every environment that was in use by then.
    """
    arguments = vars(multiprocessing.current_process()).get("_args", ())
    if any(argument is AutoresetMode.NEXT_STEP for argument in arguments):  # a worker of `AsyncVectorEnv`
        return True
    if serial > _SyncCopies.found_at:
        _SyncCopies.found_at = next_serial()
        _SyncCopies.layers = WeakValueDictionary(
            (id(layer), layer)
            for found in gc.get_referrers(SyncVectorEnv, *SyncVectorEnv.__subclasses__())
            if issubclass(type(found), SyncVectorEnv) and vars(found).get("autoreset_mode") is AutoresetMode.NEXT_STEP
            for copy in vars(found).get("envs", ())
            for layer in layers_of(copy)
        )
    return id(env) in _SyncCopies.layers
