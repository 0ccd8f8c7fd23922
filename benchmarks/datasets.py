"""Streaming transitions against the bare emulator, and the memory and size of pixel exports."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.harness import Bare, Tick, cost_ratio, in_new_process, peak_megabytes
from benchmarks.loops import folder_bytes
from observerbench import export_episodes, open_store, record, transition_batches

ROUNDS = 7
STREAMED_EPISODES = 3
EXPORTED_EPISODES = 40
EPISODE_STEPS = 2500
_HOLD = 4
STREAMS: dict[str, dict[str, object]] = {
    "RGB transitions": {},
    "RGB transitions, as one of two shards": {"shard": 1, "shards": 2},
    "gray84 transitions in stacks of 4": {"observations": "gray84", "frame_stack": 4},
}


def _stream(store: Path, settings: dict[str, object], tick: Tick) -> None:
    for batch in transition_batches(open_store(store).episodes(), **settings):
        tick(_HOLD * len(batch["steps"]))


def _export(folder: Path, form: str) -> tuple[int, float, int]:
    dataset_id = "pong-v0" if form == "minari" else None
    out, episodes = folder / form / "out", open_store(folder / "store").episodes()
    done = export_episodes(episodes, out, format=form, observations="rgb", dataset_id=dataset_id)
    return done.steps, peak_megabytes(), folder_bytes(out.parent)


def streaming(store: Path) -> list[tuple[str, str]]:
    record("atari_pong", episodes=STREAMED_EPISODES, max_steps=EPISODE_STEPS, hold=_HOLD, store=store)
    bare = Bare()
    rounds = [[cost_ratio(partial(_stream, store, each), bare) for each in STREAMS.values()] for _ in range(ROUNDS)]
    return [
        (
            f"Shuffled {name}, over the bare emulator",
            f"{statistics.median(found):.2f}× ({min(found):.2f}–{max(found):.2f})",
        )
        for name, found in zip(STREAMS, zip(*rounds, strict=True), strict=True)
    ]


def exporting(folder: Path) -> list[tuple[str, str]]:
    """A hold of 1 gives as many screens from a quarter of the play. Nothing is timed, so both run at once."""
    record("atari_pong", episodes=EXPORTED_EPISODES, max_steps=EPISODE_STEPS, hold=1, store=folder / "store", workers=2)
    forms = "parquet", "minari"
    with ThreadPoolExecutor(len(forms)) as pool:
        results = list(pool.map(partial(in_new_process, _export, folder), forms))
    return [
        (f"Export of {steps:,} RGB steps as {form}", f"{peak:.0f} MB of memory, {size / steps:,.0f} bytes a step")
        for form, (steps, peak, size) in zip(forms, results, strict=True)
    ]


def measure() -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        return streaming(Path(folder, "streamed")) + exporting(Path(folder))
