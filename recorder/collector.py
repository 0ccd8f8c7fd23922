"""Pausing Python's cycle collector around batches of events.

Events form no cycles, yet a batch of them sets off a pass over the whole heap, which costs 2% of a recording.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
