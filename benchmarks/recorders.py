"""The main table: time, bytes and peak memory of each way to play Pong.

Each row runs in a process of its own, so that its memory is its own. The rows take turns, round after round.
"""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import loops
from benchmarks.harness import Bare, Tick, cost_ratio, in_new_process, peak_megabytes

ROUNDS = 3
DECISIONS = 10_000
_WARM_UP = 100


def _bare(folder: Path, decisions: int) -> loops.Loop:
    other = Bare()
    return lambda tick: [(other.play(800), tick(800)) for _ in range(decisions * loops.HOLD // 800)]


def _ours(folder: Path, decisions: int, **settings: object) -> loops.Loop:
    return loops.ours(folder, **settings | ({"episodes": 1, "max_steps": decisions} if decisions == _WARM_UP else {}))


def _verify(folder: Path, decisions: int) -> loops.Loop:
    in_new_process(_record, folder, decisions)
    return loops.verify(folder)


def _record(folder: Path, decisions: int) -> None:
    _ours(folder, decisions)(lambda frames: None)


ROWS: dict[str, Callable[[Path, int], loops.Loop]] = {
    "The bare emulator, as a control": _bare,
    "Stock `ALE/Pong-v5`, recording nothing": loops.stock,
    "Minari, HDF5, JPEG (its default; lossy)": partial(loops.minari, data_format="hdf5", jpeg=True),
    "Minari, Parquet, JPEG (lossy)": partial(loops.minari, data_format="parquet", jpeg=True),
    "Minari, Parquet, lossless": partial(loops.minari, data_format="parquet", jpeg=False),
    "Minari, HDF5, lossless": partial(loops.minari, data_format="hdf5", jpeg=False),
    "`RecordEpisodes` around the stock loop": loops.wrapped,
    "`record`, RAM observations": _ours,
    "`record`, vision": partial(_ours, observation="vision", episodes=6),
    "`replay --verify`": _verify,
}


def measure_row(label: str) -> tuple[float, float, float, int]:
    """The time over the bare emulator's, bytes a decision, peak megabytes, and decisions."""
    frames = 0

    def counted(tick: Tick) -> None:
        def both(more: int) -> None:
            nonlocal frames
            frames += more
            tick(more)

        loop(both)

    with tempfile.TemporaryDirectory() as warm, tempfile.TemporaryDirectory() as folder:
        ROWS[label](Path(warm), _WARM_UP)(lambda frames: None)  # imports and ROM loads are start-up
        loop = ROWS[label](Path(folder), DECISIONS)
        ratio = cost_ratio(counted, Bare())
        decisions = frames // loops.HOLD
        return ratio, loops.folder_bytes(Path(folder)) / decisions, peak_megabytes(), decisions


def table(labels: list[str]) -> str:
    rounds = defaultdict(list)
    for _ in range(ROUNDS):
        for label in labels:
            rounds[label].append(in_new_process(measure_row, label))
    lines = ["| Loop | Time | Bytes a decision | Peak memory | Decisions |", "|---|--:|--:|--:|--:|"]
    for label, found in rounds.items():
        ratio, size, memory, decisions = map(statistics.median, zip(*found, strict=True))
        stored = f"{size:,.0f}" if size and "verify" not in label else ""
        lines.append(f"| {label} | {ratio:.2f}× | {stored} | {memory:.0f} MB | {decisions:,.0f} |")
    return "\n".join(lines)
