"""How soon each view of `obench browse` is ready in Chromium, and the server's memory while it plays.

For a smaller store: python -m benchmarks.browse RUNS EPISODES_PER_RUN STEPS
"""

import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from urllib.parse import urljoin

import gymnasium
import psutil
from playwright.sync_api import Page, sync_playwright

from observerbench import record, start_run

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_LIST, _CHART, _STEP = ".listing", ".chart svg", "body[data-step]"
_ROUNDS = 3


def record_short_episodes(store: Path, episodes: int, seed: int) -> str:
    with start_run(policy="random", config={"lr": 10.0 ** -(seed % 5), "seed": seed}, store=store) as run:
        env = run.wrap(gymnasium.make("CartPole-v1"))
        for episode in range(episodes):
            env.reset(seed=None if episode else seed)
            while not env.step(episode % 2)[2]:
                pass
    return run.run_id


def record_long_game(store: Path, steps: int) -> str:
    """Record a game of track with holds of one frame, which runs for more than 30,000 steps."""
    (episode,) = record("atari_pong", seed=50, deadband=4, hold=1, max_steps=steps, store=store).episodes
    if len(episode) != steps:
        raise RuntimeError(f"The game ended after {len(episode)} of {steps} steps")
    return episode.episode_id


@contextmanager
def serving(store: Path, page: Page) -> Iterator[tuple[str, psutil.Process]]:
    """Start a server and give `page` its cookie, without opening any view. Yield the first page's address."""
    command = [sys.executable, "-m", "observerbench", "browse", "--no-open", "--port", "0", "--store", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            link = server.stdout.readline().strip()
            home = re.search('<a href="(.*?)"', page.request.get(link).text())[1]
            yield urljoin(link, home), psutil.Process(server.pid)
        finally:
            server.send_signal(signal.SIGINT)


def seconds_until(page: Page, address: str, ready: str) -> float:
    page.goto("about:blank")
    start = time.perf_counter()
    page.goto(address, wait_until="commit")
    page.wait_for_function("(ready) => document.querySelector(ready)", arg=ready, timeout=120_000)
    page.evaluate("new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))")
    return time.perf_counter() - start


def megabytes(server: psutil.Process) -> float:
    """Return the memory of the server and its workers, with what they share counted once."""
    return sum(process.memory_full_info().pss for process in (server, *server.children(recursive=True))) / 1e6


def memory_while_playing(page: Page, server: psutil.Process, steps: int) -> list[float]:
    page.select_option("#speed", "16")
    page.click("#play")
    found = []
    for step in (steps // 10, steps // 2, steps):
        page.wait_for_function(f"() => document.body.dataset.step >= {step}", timeout=600_000, polling=200)
        found.append(megabytes(server))
    return found


def measure(runs: int = 200, episodes: int = 500, steps: int = 27_000) -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            long_game = pool.submit(record_long_game, store, steps)
            first, second, *_ = pool.map(partial(record_short_episodes, store, episodes), range(runs))
        return measure_store(
            store, (first, second), long_game.result(), f"{runs:,} runs of {episodes:,} episodes", steps
        )


def measure_store(store: Path, runs: tuple[str, str], game: str, size: str, steps: int) -> list[tuple[str, str]]:
    views = {
        f"The list of {size}": ("", _LIST),
        "Their curves, one for each run": ("curves", _CHART),
        "Their curves, in five groups": ("curves?group=config.lr", _CHART),
        "One run's episodes": (f"episodes?runs={runs[0]}", _LIST),
        "All episodes, filtered and sorted": ("episodes?where=steps>9&sort=total_reward", _LIST),
        f"The first frame of a {steps:,}-step game": (f"episode/{game}", _STEP),
        "The same game, opened near its end": (f"episode/{game}#step={steps - 10}", _STEP),
        "A CartPole episode": (f"episode/{runs[0]}-0007", _STEP),
        "Two side by side": (f"pair?a={runs[0]}-0007&b={runs[1]}-0007", _STEP),
    }
    times: dict[str, list[float]] = {name: [] for name in views}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE).new_page()
        for _ in range(_ROUNDS):
            with serving(store, page) as (home, _):
                for name, (path, ready) in views.items():
                    times[name].append(seconds_until(page, home + path, ready))
        with serving(store, page) as (home, server):
            seconds_until(page, f"{home}episode/{game}", _STEP)
            memory = memory_while_playing(page, server, steps)
    rows = [
        (f"{name}: ready after, at a first visit", f"{statistics.median(found):.2f} s") for name, found in times.items()
    ]
    label = "The server's memory at a tenth, half and all of that game, played at 16×"
    return [*rows, (label, " / ".join(f"{found:.0f}" for found in memory) + " MB")]


if __name__ == "__main__":
    for row in measure(*map(int, sys.argv[1:])):
        print(*row, sep=": ")
