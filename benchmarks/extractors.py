"""What `extract_objects` adds to a RAM extractor's own time: python -m benchmarks.extractors [STEPS ...]"""

import sys
import tempfile
import time
from collections.abc import Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray

from observerbench import Episode, extract_objects, record
from observerbench.recorder.games.extractor import ConsoleFrame
from observerbench.recorder.games.freeway import FreewayObjects

SIZES = (10_000, 100_000)
_EPISODE_STEPS = 5000
_ROUNDS = 5


class Named(FreewayObjects):
    """Freeway's eleven boxes. Each round needs a new name, or there would be nothing to add."""

    def __init__(self, name: str) -> None:
        self.name = name


def added_microseconds(episodes: Sequence[Episode]) -> tuple[float, float, float]:
    """Return the extractor's own time for a step, and the CPU and wall time added, as medians of rounds in turn."""
    rams = [ram.tobytes() for episode in episodes for ram in episode.arrays("ram")["observations"][:-1]]
    frames = [ConsoleFrame(ram, lambda kind, step: episodes[0].frame(0), 0) for ram in rams]
    rounds = []
    for number in range(_ROUNDS):
        extractor = Named(f"{len(rams)}-{number}")
        start = _clocks()
        for frame in frames:
            extractor.extract(frame)
        middle = _clocks()
        steps = extract_objects(episodes, extractor)
        end = _clocks()
        if steps != len(frames):
            raise RuntimeError(f"It added {steps} of {len(frames)} steps")
        own, whole = (middle - start) / steps, (end - middle) / steps
        rounds.append([own[0], *(whole - own)])
    own_cpu, cpu, wall = np.median(rounds, axis=0)
    return own_cpu, cpu, wall


def _clocks() -> NDArray[np.float64]:
    return np.array([time.process_time(), time.perf_counter()]) * 1e6


def measure(sizes: Sequence[int] = SIZES) -> list[tuple[str, str]]:
    rows = []
    with tempfile.TemporaryDirectory() as store:
        count = ceil(max(sizes) / _EPISODE_STEPS)
        episodes = record(
            "atari", game="freeway", hold=1, episodes=count, max_steps=_EPISODE_STEPS, store=store
        ).episodes
        for size in sizes:
            chosen = episodes[: ceil(size / _EPISODE_STEPS)]
            own, cpu, wall = added_microseconds(chosen)
            label = f"Time added to an extractor (11 boxes in {own:.1f} µs), over {sum(map(len, chosen)):,} steps"
            rows.append((label, f"{wall:.1f} µs a step, {cpu:.1f} µs of CPU"))
    return rows


if __name__ == "__main__":
    for row in measure([int(size) for size in sys.argv[1:]] or SIZES):
        print(*row, sep=": ")
