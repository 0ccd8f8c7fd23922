"""What two workers gain, as a share of what two bare emulator processes gain. Times are wall-clock."""

import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from benchmarks.harness import Bare
from observerbench import record
from observerbench.collect.api import record_run
from observerbench.collect.settings import RecordSettings
from observerbench.inspection.selection import select
from observerbench.recorder.jobs.execution import Execution
from observerbench.recorder.jobs.pool import SERIAL, Workers, local_workers
from observerbench.replay.verify import verify_logs
from observerbench.storage.sources.opening import open_source

ROUNDS = 5
_bare = cache(Bare)


def _on(workers: Workers) -> Execution:
    """Return an execution on a pool that is already running, as its start-up is not measured."""

    class Started(Execution):
        def pool(self, frames: int = 0) -> nullcontext[Workers]:
            return nullcontext(workers)

    return Started()


def _play_bare(frames: int) -> None:
    _bare().play(frames)


def _speed_up(work: Callable[[Workers], object], pool: Workers) -> float:
    start = time.perf_counter()
    work(SERIAL)
    middle = time.perf_counter()
    work(pool)
    return (middle - start) / (time.perf_counter() - middle)


def measure() -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as scratch, local_workers(2) as pool:
        settings = RecordSettings("atari_pong", episodes=6, max_steps=1700, store=str(Path(scratch, "many")))
        (long,) = record("atari_pong", seed=50, deadband=4, hold=2, store=Path(scratch, "long")).episodes
        works: dict[str, Callable[[Workers], object]] = {
            "bare": lambda workers: list(workers.map(_play_bare, [20_000] * 2)),
            "recording": lambda workers: record_run(settings, None, _on(workers)),
            f"verifying one episode of {len(long):,} steps": lambda workers: list(
                verify_logs(select(open_source(Path(scratch, "long"))).whole(), _on(workers))
            ),
        }
        for work in works.values():
            work(pool)  # start-up
        _bare()
        rounds = [{name: _speed_up(work, pool) for name, work in works.items()} for _ in range(ROUNDS)]
    rows = [("Two bare emulator processes, speed-up", f"{statistics.median(found['bare'] for found in rounds):.2f}×")]
    for name in list(works)[1:]:
        share = statistics.median(found[name] / found["bare"] for found in rounds)
        rows.append((f"Two workers {name}, share of that speed-up", f"{share:.0%}"))
    return rows
