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
from benchmarks.harness import Bare, cost_ratio, in_new_process, peak_megabytes
from observerbench import open_store

ROUNDS = 5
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


RANDOM_PLAY: dict[str, Callable[[Path, int], loops.Loop]] = {
    "The bare emulator, as a control": _bare,
    "Stock `ALE/Pong-v5`, recording nothing": loops.stock,
    "Minari, HDF5, JPEG (its default; lossy)": partial(loops.minari, data_format="hdf5", jpeg=True),
    "Minari, Parquet, JPEG (lossy)": partial(loops.minari, data_format="parquet", jpeg=True),
    "Minari, Parquet, lossless": partial(loops.minari, data_format="parquet", jpeg=False),
    "Minari, HDF5, lossless": partial(loops.minari, data_format="hdf5", jpeg=False),
    "`RecordEpisodes` around the stock loop": loops.wrapped,
}
WHOLE_GAMES: dict[str, Callable[[Path, int], loops.Loop]] = {
    "`record`, RAM observations": _ours,
    "`record`, vision": partial(_ours, observation="vision"),
    "`replay --verify`": _verify,
}
ROWS = RANDOM_PLAY | WHOLE_GAMES


def executed_actions(label: str) -> list[list[int]] | None:
    """Return the frames of a row's games, for the bare emulator to play too."""
    if label not in WHOLE_GAMES:
        return None
    with tempfile.TemporaryDirectory() as folder:
        ROWS[label](Path(folder), DECISIONS)(lambda frames: None)
        games = open_store(folder).sql(
            """select any_value(reset_frames) as noops, flatten(list(executed_actions order by step)) as actions
            from steps join episodes using (episode_id) group by seed order by seed"""
        )
    return [[0] * game["noops"] + game["actions"] for game in games.to_pylist()]


def measure_row(label: str, games: list[list[int]] | None) -> tuple[float, float, float, int]:
    """Return the time over the bare emulator's, bytes a decision, peak megabytes, and decisions."""
    bare = Bare(games)
    with tempfile.TemporaryDirectory() as warm, tempfile.TemporaryDirectory() as folder:
        ROWS[label](Path(warm), _WARM_UP)(lambda frames: None)  # imports and ROM loads are start-up
        loop = ROWS[label](Path(folder), DECISIONS)
        ratio, memory = cost_ratio(loop, bare), peak_megabytes()
        decisions = DECISIONS if games is None else sum(map(len, open_store(folder).episodes()))
        return ratio, loops.folder_bytes(Path(folder)) / decisions, memory, decisions


def table(labels: list[str]) -> str:
    games, rounds = {label: executed_actions(label) for label in labels}, defaultdict(list)
    for number in range(ROUNDS):
        for label in labels:
            if number < 3 or not label.startswith("Minari"):  # its rows take most of the time
                rounds[label].append(in_new_process(measure_row, label, games[label]))
    lines = ["| Loop | Time | Range | Bytes a decision | Peak memory | Decisions |", "|---|--:|--:|--:|--:|--:|"]
    for label, found in rounds.items():
        ratio, size, memory, decisions = map(statistics.median, zip(*found, strict=True))
        span = f"{min(found)[0]:.2f}–{max(found)[0]:.2f}"
        stored = f"{size:,.0f}" if size and "verify" not in label else ""
        lines.append(f"| {label} | {ratio:.2f}× | {span} | {stored} | {memory:.0f} MB | {decisions:,.0f} |")
    return "\n".join(lines)
