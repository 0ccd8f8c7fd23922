"""How soon each view of `obench browse` is ready in Chromium, how soon a zoom is, and how a late episode plays.

For a smaller store: python -m benchmarks.browse RUNS EPISODES_PER_RUN SCALARS_PER_RUN GAME_STEPS WORKER_STEPS
"""

import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from urllib.parse import urljoin

import gymnasium
import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright

from benchmarks.late import WORKER_STEPS, episode_in, record_in_workers
from observerbench import open_store, record, start_run
from observerbench.inspection.episode import log_of
from observerbench.replay.replayers.choice import replayer_of

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_LIST, STEP = "document.querySelector('.listing')", "document.querySelector('body[data-step]')"
CHARTS = """document.querySelector('#view[data-read="true"] .chart') && [...document.querySelectorAll(".chart")].every(
    (chart, _, __, { top, bottom } = chart.getBoundingClientRect()) =>
        bottom < 0 || top > innerHeight || chart.ariaBusy === "false")"""
_FIRST_LINES = "document.querySelector('#section-return .bk-Figure')"
_SCROLL_TO_STEPS = "document.querySelector('#section-steps').scrollIntoView()"
_STEP_CHARTS = "document.querySelector('#section-steps .chart') && !document.querySelector('#steps-state').textContent"
_PAINTED = "new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))"
_STEPS_BACK = """async (count) => {
    const waits = [];
    for (let left = count; left; left--) {
        const wanted = `${document.body.dataset.step - 1}`, began = performance.now();
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowLeft", bubbles: true }));
        while (document.body.dataset.step !== wanted) await new Promise((later) => setTimeout(later));
        waits.push(performance.now() - began);
        await new Promise((later) => setTimeout(later, 100));
    }
    return waits;
}"""
_ROUNDS = 3
_COPIES, _NAMES = 100, 10

Rows = Iterator[tuple[str, str]]


def _carts_with_tilt() -> gymnasium.vector.VectorEnv:
    """Make CartPole's own vector, which has no `info`, and have it give each pole's distance from the upright there."""
    envs = gymnasium.make_vec("CartPole-v1", _COPIES)
    plain_step = envs.step

    def step(actions: np.ndarray) -> tuple:
        observations, *outcome, _ = plain_step(actions)
        return observations, *outcome, {"tilt": np.abs(observations[:, 2]).astype(np.float64)}

    envs.step = step
    return envs


def record_sweep_run(store: Path, episodes: int, scalars: int, seed: int) -> str:
    """Record at least so many short episodes of CartPole, and noisy losses of ten names along the same steps.

    Each step has an extra and an info.
    """
    chance, config = np.random.default_rng(seed), {"lr": 10.0 ** -(seed % 5), "seed": seed}
    with start_run(name=f"run-{seed}", policy="random", config=config, ignore_info=["tilt"], store=store) as run:
        envs = run.wrap(_carts_with_tilt())
        envs.reset(seed=seed)
        ended = steps = 0
        while ended < episodes:
            run.log(envs, value=chance.normal(10 + seed % 5, 1, _COPIES))
            ended += envs.step((chance.random(_COPIES) < 0.1).astype(int))[2].sum()
            steps += _COPIES
        logged_at = np.linspace(1, steps, scalars // _NAMES).astype(int)
        losses = np.exp(-logged_at / steps * (1 + seed % 5))[:, None] * chance.lognormal(
            0, 0.2, (len(logged_at), _NAMES)
        )
        names = [f"train/loss{number}" for number in range(_NAMES)]
        for step, row in zip(logged_at.tolist(), losses.tolist(), strict=True):
            run.log_metrics(dict(zip(names, row, strict=True)), step)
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
    wait_until(page, ready)
    return time.perf_counter() - start


def wait_until(page: Page, ready: str) -> None:
    page.wait_for_function(f"() => {ready}", timeout=120_000, polling=20)
    page.evaluate(_PAINTED)


def seconds_to_steps(page: Page) -> float:
    """Scroll to the extras and infos, and wait until they have been read and every chart in view has been drawn."""
    start = time.perf_counter()
    wait_until(page, f"({_SCROLL_TO_STEPS}, {_STEP_CHARTS}) && {CHARTS}")
    return time.perf_counter() - start


def seconds_to_zoom(page: Page, section: str) -> float:
    """Drag across the middle of a section's first chart, and wait until every chart in view has been drawn again."""
    box = page.locator(f"#section-{section} .plot").first.bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 60, steps=3)
    page.evaluate(_PAINTED)
    start = time.perf_counter()
    page.mouse.up()
    wait_until(page, f"location.search.includes('from=') && {CHARTS}")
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


def measure(
    runs: int = 200, episodes: int = 5000, scalars: int = 50_000, steps: int = 27_000, late_steps: int = WORKER_STEPS
) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        store, late_store = Path(folder, "sweep"), Path(folder, "late")
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            long_game = pool.submit(record_long_game, store, steps)
            first, second, *_ = pool.map(partial(record_sweep_run, store, episodes, scalars), range(runs))
        yield from measure_store(store, (first, second), long_game.result(), steps)
        record_in_workers(late_store, late_steps)
        yield from measure_late_episode(late_store, late_steps)


@contextmanager
def chromium_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)
        yield browser.new_page(viewport={"width": 1280, "height": 800})


def measure_store(store: Path, runs: tuple[str, str], game: str, steps: int) -> Rows:
    """Go through the views in order on a newly started server. The first waits while that reads the store."""
    counts = open_store(store).sql(
        "select (select count(*) from runs), (select count(*) from episodes), (select count(*) from scalars)"
    )
    yield "The store", "{:,} runs, {:,} episodes, {:,} scalars".format(*(column[0].as_py() for column in counts))
    views = {
        "The charts, with a line for each run": ("?find=", CHARTS),
        "The charts, in five groups": ("?group=config.lr", CHARTS),
        "The table of runs": ("runs", _LIST),
        "One run's episodes": (f"episodes?runs={runs[0]}", _LIST),
        "All episodes, filtered and sorted": ("episodes?where=steps>9&sort=total_reward", _LIST),
        f"The first frame of a {steps:,}-step game": (f"episode/{game}", STEP),
        "The same game, opened near its end": (f"episode/{game}#step={steps - 10}", STEP),
        "A CartPole episode": (f"episode/{runs[0]}-0007", STEP),
        "Two side by side": (f"pair?a={runs[0]}-0007&b={runs[1]}-0007", STEP),
    }
    times: defaultdict[str, list[float]] = defaultdict(list)
    with chromium_page() as page:
        for _ in range(_ROUNDS):
            page.goto("about:blank")
            start = time.perf_counter()
            with serving(store, page) as (home, _):
                times["The command: its link answers after"].append(time.perf_counter() - start)
                start = time.perf_counter()
                page.goto(home, wait_until="commit")
                for what, ready in (("the first lines", _FIRST_LINES), ("all lines", CHARTS)):
                    wait_until(page, ready)
                    times[f"The charts, asked for as the server starts: {what} after"].append(
                        time.perf_counter() - start
                    )
                times["Extras and infos, scrolled to at once: ready after"].append(seconds_to_steps(page))
                times["Extras and infos: a zoom"].append(seconds_to_zoom(page, "steps"))
                for name, (path, ready) in views.items():
                    times[f"{name}: ready after"].append(seconds_until(page, home + path, ready))
                    if path.startswith("?"):
                        times[f"{name}: a zoom"].append(seconds_to_zoom(page, "return"))
        with serving(store, page) as (home, server):
            seconds_until(page, home, CHARTS)
            seconds_until(page, f"{home}episode/{game}", STEP)
            memory = memory_while_playing(page, server, steps)
    for name, found in times.items():
        yield name, f"{statistics.median(found):.2f} s"
    label = "The server's memory at a tenth, half and all of that game, played at 16×"
    yield label, " / ".join(f"{found:.0f}" for found in memory) + " MB"


def measure_late_episode(store: Path, steps: int) -> Rows:
    """Play the last whole episode of a run in subprocesses, and step back from its end on a newly started server."""
    episode_id = episode_in(store, "where finished order by length(episode_id) desc, episode_id desc").episode_id
    episode = open_store(store).episode(episode_id)
    length, fps = len(episode), replayer_of(log_of(episode)).fps
    what = f"The last episode of {steps:,} steps in subprocesses"
    with chromium_page() as page:
        with serving(store, page) as (home, _):
            yield f"{what}: ready after", f"{seconds_until(page, f'{home}episode/{episode_id}', STEP):.2f} s"
            start = time.perf_counter()
            page.click("#play")
            wait_until(page, f"document.body.dataset.step == {length}")
            yield (
                f"{what}: playing, over its own time",
                f"{(time.perf_counter() - start) * fps / length:.2f}×",
            )
        with serving(store, page) as (home, _):
            seconds_until(page, f"{home}episode/{episode_id}#step={length}", STEP)
            page.wait_for_timeout(1000)  # a look at the picture
            waits = page.evaluate(_STEPS_BACK, length // 2)
    label = f"{what}: the median and the longest wait in stepping back ten times a second"
    yield label, f"{statistics.median(waits):.0f} and {max(waits):.0f} ms"


if __name__ == "__main__":
    for row in measure(*map(int, sys.argv[1:])):
        print(*row, sep=": ")
