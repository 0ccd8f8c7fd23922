"""Streaming transitions against the bare emulator, and the memory and size of pixel exports."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks.harness import Bare, Tick, cost_ratio, in_new_process, peak_megabytes
from benchmarks.loops import folder_bytes
from observerbench import RecordEpisodes, export_episodes, open_store, record, transition_batches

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


CAMERA_STEPS = 4000


class Camera(gymnasium.Env[Any, Any]):
    """Pictures of 500×500×3, of which a tenth is fresh noise."""

    observation_space = gymnasium.spaces.Box(0, 255, (500, 500, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        picture, top = np.zeros((500, 500, 3), np.uint8), self.np_random.integers(450)
        picture[top : top + 50] = self.np_random.integers(256, size=(50, 500, 3), dtype=np.uint8)
        return picture, 0.0, False, False, {}


def _stream(store: Path, settings: dict[str, object], tick: Tick) -> None:
    for batch in transition_batches(open_store(store).episodes(), **settings):
        tick(_HOLD * len(batch["steps"]))


def _export(folder: Path, observations: str | None, form: str) -> tuple[int, float, int]:
    dataset_id = "pong-v0" if form == "minari" else None
    out, episodes = folder / form / "out", open_store(folder / "store").episodes()
    chosen = {"format": "parquet", "images": True} if form == "parquet with images" else {"format": form}
    done = export_episodes(episodes, out, observations=observations, dataset_id=dataset_id, **chosen)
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
    """Measure an export. A hold of 1 gives as many screens from a quarter of the play."""
    record("atari_pong", episodes=EXPORTED_EPISODES, max_steps=EPISODE_STEPS, hold=1, store=folder / "store", workers=2)
    return _exports(folder, "RGB steps", "rgb", ["parquet", "minari"])


def large_pictures(folder: Path, steps: int = CAMERA_STEPS) -> list[tuple[str, str]]:
    with RecordEpisodes(Camera(), folder / "store") as env:
        env.reset(seed=0)
        for _ in range(steps):
            env.step(0)
    return _exports(folder, "steps of 500×500×3", None, ["archive", "parquet", "parquet with images", "minari"])


def _exports(folder: Path, what: str, observations: str | None, forms: list[str]) -> list[tuple[str, str]]:
    """Nothing is timed, so all run at once."""
    with ThreadPoolExecutor(len(forms)) as pool:
        results = list(pool.map(partial(in_new_process, _export, folder, observations), forms))
    return [
        (f"Export of {steps:,} {what} as {form}", f"{peak:.0f} MB of memory, {size / steps:,.0f} bytes a step")
        for form, (steps, peak, size) in zip(forms, results, strict=True)
    ]


def measure(camera_steps: int = CAMERA_STEPS) -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        cameras = large_pictures(Path(folder, "camera"), camera_steps)
        return streaming(Path(folder, "streamed")) + exporting(Path(folder)) + cameras
