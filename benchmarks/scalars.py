"""Logging a million scalars, their size in the store, and a query of them.

python -m benchmarks.scalars [COUNT]
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.loops import folder_bytes
from observerbench import start_run

SCALARS = 1_000_000
_VALUE_BYTES = 8
_CURVE = "select global_step, value from scalars where name = 'train/loss0' and not superseded order by global_step"


def measure(count: int = SCALARS) -> Iterator[tuple[str, str]]:
    for in_a_call in (1, 10):
        yield from _measure_calls(count, in_a_call)


def _measure_calls(count: int, in_a_call: int) -> Iterator[tuple[str, str]]:
    """Log ten names at uneven steps. The values are random bits, so that none of the size is saved on them."""
    chance = np.random.default_rng(0)
    values = chance.integers(0, 2**64, count, np.uint64).view(np.float64).reshape(-1, in_a_call).tolist()
    steps = np.cumsum(chance.integers(1, 4096, len(values))).tolist()
    names = [f"train/loss{number}" for number in range(10)]
    with tempfile.TemporaryDirectory() as store:
        start = time.perf_counter()
        with start_run(store=store) as run:
            for call, (step, row) in enumerate(zip(steps, values, strict=True)):
                run.log_metrics(dict(zip(names[call * in_a_call % 10 :], row, strict=False)), step)
        logging = time.perf_counter() - start
        if (stored := run.store.sql("select count(*) from scalars")[0][0].as_py()) != count:
            raise RuntimeError(f"The store has {stored:,} of the {count:,} scalars.")
        start = time.perf_counter()
        curve = run.store.sql(_CURVE)
        querying = time.perf_counter() - start
        beyond = folder_bytes(Path(store)) / count - _VALUE_BYTES
    case = f"{count:,} scalars, {in_a_call} in each call"
    yield f"{case}: logging and sealing one", f"{logging / count * 1e6:.1f} µs"
    yield f"{case}: stored bytes of one, beyond the {_VALUE_BYTES} of its value", f"{beyond:.1f}"
    yield f"{case}: a curve of {len(curve):,} of them", f"{querying:.2f} s"


if __name__ == "__main__":
    for label, figure in measure(*map(int, sys.argv[1:])):
        print(f"| {label} | {figure} |")
