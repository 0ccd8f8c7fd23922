"""Makes the README's pictures again: python docs/images/make.py

It needs the dev extra, and chromium on PATH.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
from playwright.sync_api import Browser, sync_playwright

from observerbench import open_store, save_page, start_run

HERE = Path(__file__).resolve().parent
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# A step worth looking at: a root where the choice of action decides the point, with a sticky frame if there is one.
TELLING_STEP = """
    select step from branches join steps using (episode_id, step) where observation.objects[3].present
    group by step, sticky_frames order by sticky_frames > 0 desc, variance(outcome) desc, step limit 1
"""


def reinforce(store: Path, lr: float, seed: int, steps: int = 12_000) -> None:
    """A linear policy learns CartPole."""
    rng, weights, baseline = np.random.default_rng(seed), np.zeros(4), 20.0
    with start_run(policy="reinforce", config={"lr": lr, "seed": seed}, labels={"sweep": "lr"}, store=store) as run:
        env = run.wrap(gymnasium.make("CartPole-v1", max_episode_steps=200))
        observation, _ = env.reset(seed=seed)
        gradient, length = np.zeros(4), 0
        for _ in range(steps):
            features = observation * [0.5, 1, 10, 1]
            right = 1 / (1 + np.exp(-weights @ features))
            run.log(p_right=right)
            action = int(rng.random() < right)
            gradient, length = gradient + (action - right) * features, length + 1
            observation, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                weights += lr * (length - baseline) / baseline * gradient
                baseline += 0.1 * (length - baseline)
                observation, _ = env.reset()
                gradient, length = np.zeros(4), 0


def obench(store: Path, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "observerbench", *map(str, arguments), "--store", store], check=True)


def viewer(browser: Browser, folder: Path) -> None:
    store, page = folder / "pong", folder / "page.html"
    obench(store, "record", "--task", "atari_pong", "--seed", 50, "--deadband", 4, "--max-steps", 2500)
    obench(store, "branch", "--warmup", 40, "--stride", 90, "--samples", 4)
    obench(store, "replay", "--video", HERE / "pong.gif", "--steps", "20:125", "--overlay", "--scale", 2)
    obench(store, "replay", "--verify")
    (episode,) = open_store(store).episodes()
    save_page(episode, page, step=open_store(store).sql(TELLING_STEP)["step"][0].as_py())
    tab = browser.new_page(viewport={"width": 1400, "height": 900})
    tab.goto(page.as_uri())
    tab.wait_for_selector("body[data-step]")
    box = tab.locator("#branches").bounding_box()
    clip = {"x": 0, "y": 0, "width": 1400, "height": box["y"] + box["height"] + 10}
    tab.screenshot(path=HERE / "viewer.png", full_page=True, clip=clip)


def curves(browser: Browser, folder: Path) -> None:
    for lr, seed in product((0.003, 0.015, 0.06), range(3)):
        reinforce(folder / "data/store", lr, seed)
    command = [sys.executable, "-m", "observerbench", "browse", "--no-open", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            tab = browser.new_page(viewport={"width": 1200, "height": 720})
            tab.goto(server.stdout.readline().strip(), wait_until="commit")
            tab.wait_for_selector(".listing")
            tab.goto(tab.url + "curves?group=config.lr")
            box = tab.locator(".chart svg").bounding_box()
            tab.mouse.move(box["x"] + 0.62 * box["width"], box["y"] + 0.7 * box["height"], steps=20)
            tab.screenshot(path=HERE / "browse.png")
        finally:
            server.send_signal(signal.SIGINT)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        viewer(browser, Path(folder))
        curves(browser, Path(folder))


if __name__ == "__main__":
    main()
