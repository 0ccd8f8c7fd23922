"""Random batches from `TransitionDataset`, by turns with the same from raw arrays: python -m benchmarks.training

Emulating 5,000,000 steps takes hours. So only `--played` steps are recorded and built, and the cache is brought to its
size with copies of those bytes, which belong to stand-ins for the run.
"""

import argparse
import math
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from gymnasium import wrappers

from benchmarks.harness import in_new_process
from observerbench import Episode, TransitionDataset, cache_usage, export_episodes, open_store, start_run
from observerbench.inspection.episode import episode_in, log_of, store_of
from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.jobs.execution import no_progress
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import distinct_indexes
from observerbench.storage.cache.tables import places_among
from observerbench.storage.log import Log
from observerbench.training.cache import keys
from observerbench.training.cache.table import Addition, Table

NAMES = ("Pong", "Breakout", "MsPacman", "Seaquest", "Hopper")
_SIZES = (32, 256)
_OUTCOMES = ("actions", "rewards", "terminations", "truncations")
_ROUNDS = 15


def _record(name: str, steps: int, store: Path) -> None:
    ale_py()
    env = gymnasium.make("Hopper-v5" if name == "Hopper" else f"{name}NoFrameskip-v4")
    if name != "Hopper":
        env = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4)
    with start_run(store=store) as run:
        env = run.wrap(env)
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(steps):
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()


def _dataset(episodes: list[Episode], cache: Path) -> TransitionDataset:
    return TransitionDataset(episodes, "agent", cache=cache, frame_stack=None if log_of(episodes[0]).atari else 4)


def _build(name: str, episodes: list[Episode], cache: Path) -> tuple[float, list[tuple[Table, Addition]]]:
    """Build a cache, and return what was added and the time over the bare emulator's, which plays each game again."""
    episodes[-1].arrays("agent")  # loads the ROM and the libraries
    bare, aside, ahead, games = 1e-9, 0.0, 0, list(episodes)
    ale = None if name == "Hopper" else gymnasium.make(f"{name}NoFrameskip-v4").unwrapped.ale

    def play(steps: int) -> None:
        nonlocal bare, aside, ahead
        ahead += steps
        while ale is not None and games and ahead >= len(games[0]):
            ahead -= len(game := games.pop(0))
            began, codes = time.process_time(), [action.value for action in ale.getMinimalActionSet()]
            actions = [codes[one] for step in log_of(game).column("executed_actions") for one in step]
            start = time.process_time()
            ale.reset_game()
            for action in actions:
                ale.act(action)
            bare += time.process_time() - start
            aside += time.process_time() - began

    @contextmanager
    def between_games(doing: str, *_: object) -> Iterator[Callable[[int], None]]:
        yield play if doing == "Caching" else no_progress

    with (
        mock.patch("observerbench.training.dataset.progress_bar", between_games),
        mock.patch("observerbench.training.cache.building._MOST_HELD_BYTES", math.inf),  # so that it can be added again
        mock.patch.object(Table, "add", autospec=True, side_effect=Table.add) as add,
    ):
        start = time.process_time()
        _dataset(episodes, cache)
        return (time.process_time() - start - aside) / bare, [call.args for call in add.call_args_list]


def _stand_ins(episodes: list[Episode], copies: range) -> list[Episode]:
    logs = (Log(f"copy{number}", log_of(episodes[0]).log.files()) for number in copies)
    return [episode_in(store_of(one), EpisodeLog(log, one.episode_id)) for log in logs for one in episodes]


def _add_copies(episodes: list[Episode], added: list[tuple[Table, Addition]], copies: range, cache: Path) -> None:
    chance = np.random.default_rng(0)

    def keys_of(some: list[Episode]) -> Any:
        return keys.episode_keys(distinct_indexes(list(map(log_of, some)))[0], cache, no_progress)

    real = keys_of(episodes)
    for number in copies:
        with mock.patch.object(keys, "hash_steps", lambda index, _: chance.integers(2**63, size=(len(index), 2))):
            theirs = keys_of(_stand_ins(episodes, range(number, number + 1)))
        for table, (chunks, parts) in added:
            spans = np.concatenate(parts)
            spans["key"] = theirs[places_among(spans["key"], real)]
            table.add(Addition(chunks, [spans]))


def _raw_arrays(played: TransitionDataset, copies: int) -> Callable[[Any], dict[str, Any]]:
    """Return a replay buffer that keeps each frame once, in memory."""
    pieces, frames = [], []
    for at in range(0, len(played), 1000):
        batch = played[at : at + 1000]
        frames.append([batch.pop(name)[:, -1].copy() for name in ("observations", "next_observations")])
        pieces.append(batch)
    columns = {name: np.concatenate([piece[name] for piece in pieces] * copies) for name in (*_OUTCOMES, "steps")}
    begins = np.diff(columns["steps"], prepend=-2) != 1
    begins[:: len(played)] = True
    ids = np.array([name for piece in pieces for name in piece["episode_ids"]] * copies, object)
    begins[1:] |= ids[1:] != ids[:-1]
    slots = np.arange(len(begins)) + np.cumsum(begins) - 1
    firsts = np.maximum.accumulate(slots * begins)
    before, after = (np.concatenate(side) for side in zip(*frames, strict=True))
    raw = np.empty((slots[-1] + 2, *before.shape[1:]), before.dtype)
    for some in np.split(slots, copies):
        raw[some + 1], raw[some] = after, before
    offsets = np.array([[[-3, -2, -1, 0]], [[-2, -1, 0, 1]]])

    def gather(indices: Any) -> dict[str, Any]:
        seen = raw.take(np.maximum(slots.take(indices)[:, None] + offsets, firsts.take(indices)[:, None]), 0)
        batch = {name: column.take(indices, 0) for name, column in columns.items()}
        return batch | {
            "observations": seen[0],
            "next_observations": seen[1],
            "episode_ids": ids.take(indices).tolist(),
        }

    return gather


def _turns(readers: list[tuple[Callable[[Any], Any], int]], size: int, calls: int) -> list[list[float]]:
    """Return each reader's seconds for a batch, in each round after those that warm it up."""
    random, rounds = np.random.default_rng(0), []
    for _ in range(2 * _ROUNDS):
        draws = random.random((calls, size))
        rounds.append([])
        for read, length in readers:
            batches, start = list((draws * length).astype(np.intp)), time.process_time()
            for indices in batches:
                read(indices)
            rounds[-1].append((time.process_time() - start) / calls)
    return rounds[_ROUNDS:]


def _minari_seconds(episodes: list[Episode], folder: Path) -> float:
    """Time a batch of 32. Minari samples whole episodes, of which this keeps one transition each."""
    import minari

    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(folder)), warnings.catch_warnings(action="ignore"):
        some = episodes[: 2 if log_of(episodes[0]).atari else 200]
        export_episodes(some, format="minari", dataset_id="bench/random-v0", observations="agent")
        dataset, start = minari.load_dataset("bench/random-v0"), time.process_time()
        for _ in range(8):
            (episode,) = dataset.sample_episodes(1)
            episode.observations[len(episode) // 2 :][:2].copy()
        return (time.process_time() - start) * 4


def _opened(store: Path, copies: int, cache: Path) -> tuple[float, int]:
    """Return the seconds to open a cache, and the private bytes that it then takes."""

    def private() -> int:
        return next(int(line.split()[1]) * 1024 for line in Path("/proc/self/status").open() if "RssAnon" in line)

    episodes = _stand_ins(open_store(store).episodes(), range(copies))
    before, start = private(), time.perf_counter()
    dataset = _dataset(episodes, cache)
    seconds = time.perf_counter() - start
    for seed in range(100):
        dataset.sample(32, seed)
    return seconds, private() - before


def measure_one(name: str, store: Path, steps: int) -> Iterator[tuple[str, str]]:
    episodes = open_store(store).episodes()
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch)
        building, added = _build(name, episodes, cache)
        played = _dataset(episodes, cache)
        if name != "Hopper":
            yield "building the cache, over the bare emulator", f"{building:.2f}×"
        yield "cache bytes a frame", f"{cache_usage(cache).bytes / len(played):.0f}"
        copies = math.ceil(steps / len(played))
        _add_copies(episodes, added, range(10 * copies), cache)
        usual, tenfold = (_dataset(_stand_ins(episodes, range(count)), cache) for count in (copies, 10 * copies))
        raw, indices = _raw_arrays(played, copies), np.random.default_rng(0).integers(len(usual), size=2000)
        np.testing.assert_equal(usual[indices], raw(indices))
        for size in _SIZES:
            readers = [(raw, len(usual)), (usual.__getitem__, len(usual)), (tenfold.__getitem__, len(tenfold))]
            rounds = _turns(readers, size, (20_000 if name == "Hopper" else 2560) // size)
            over_raw, over_usual = (statistics.median(one[at + 1] / one[at] for one in rounds) for at in (0, 1))
            rate = size / statistics.median(one[1] for one in rounds)
            yield (
                f"batches of {size} from {len(usual):,} steps, over raw arrays",
                f"{over_raw:.2f}×, {rate:,.0f} a second",
            )
            yield f"batches of {size} at ten times the steps, over that", f"{over_usual:.2f}×"
        yield (
            "Minari's `sample_episodes`, one transition from each",
            f"{32 / _minari_seconds(episodes, cache):,.0f} a second",
        )
        (seconds, few), (_, many) = (
            in_new_process(_opened, store, count, cache) for count in (2 * copies, 10 * copies)
        )
        yield f"opening a built cache of {2 * len(usual):,} steps", f"{seconds:.2f} s"
        yield "private bytes for each further step", f"{(many - few) / (8 * len(usual)):.1f}"


def measure(
    steps: int = 500_000, played: int = 20_000, keep: Path | None = None, names: tuple[str, ...] = NAMES
) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            if not (store := Path(keep or scratch, f"{name}-{played}")).exists():
                _record(name, played, unfinished := Path(tempfile.mkdtemp(dir=scratch if keep is None else keep)))
                unfinished.rename(store)
            yield from ((f"{name}: {label}", figure) for label, figure in measure_one(name, store, steps))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help=f"some of: {', '.join(NAMES)}")
    parser.add_argument("--steps", type=int, default=500_000, help="the usual size")
    parser.add_argument("--played", type=int, default=20_000, help="how many of those are distinct")
    parser.add_argument("--keep", type=Path, help="an existing folder in which recordings are kept between runs")
    print("| Measure | Figure |\n|---|--:|")
    for label, figure in measure(**vars(parser.parse_args())):
        print(f"| {label} | {figure} |", flush=True)
