"""Makes the README's pictures again: python docs/images/make.py

It needs the dev and peers extras, and chromium on PATH.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from observerbench import open_store, save_page, start_run

HERE = Path(__file__).resolve().parent
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# A step worth looking at: a root where the choice of action decides the point, with a sticky frame if there is one.
TELLING_STEP = """
    select step from branches join steps using (episode_id, step) where observation.objects[3].present
    group by step, sticky_frames order by sticky_frames > 0 desc, variance(outcome) desc, step limit 1
"""


def train_sweep(folder: Path) -> None:
    """Train PPO on CartPole with three learning rates and three seeds."""
    for lr, seed in product((1e-4, 1e-3, 3e-2), range(3)):
        about = {"name": f"ppo-lr{lr:g}-s{seed}", "policy": "ppo", "config": {"lr": lr, "seed": seed}}
        with start_run(**about, sync_tensorboard=True, store=folder / "data/store") as run:
            envs = run.wrap(make_vec_env("CartPole-v1", 16, seed=100 * seed))
            settings = {"n_steps": 64, "batch_size": 512, "n_epochs": 8, "learning_rate": lr, "seed": seed}
            PPO("MlpPolicy", envs, **settings, tensorboard_log=str(folder / "logs")).learn(80_000)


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
    tab = browser.new_page(viewport={"width": 1400, "height": 800})
    tab.goto(page.as_uri())
    tab.wait_for_selector("body[data-step]")
    tab.screenshot(path=HERE / "viewer.png")


def charts(browser: Browser, folder: Path) -> None:
    command = [sys.executable, "-m", "observerbench", "browse", "--no-open", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            tab = browser.new_page(viewport={"width": 1500, "height": 1030})
            tab.goto(server.stdout.readline().strip(), wait_until="commit")
            tab.wait_for_selector(".chart")
            tab.goto(tab.url + "?group=config.lr&smooth=0.5&log=train/approx_kl")
            tab.locator('.chart[aria-busy="false"]').nth(6).wait_for()
            tab.locator("#top code").evaluate("(path) => (path.textContent = 'data/store')")
            tab.locator(".plot").nth(2).hover(position={"x": 240, "y": 60})
            tab.screenshot(path=HERE / "browse.png")
        finally:
            server.send_signal(signal.SIGINT)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        viewer(browser, Path(folder))
        train_sweep(Path(folder))
        charts(browser, Path(folder))


if __name__ == "__main__":
    main()
