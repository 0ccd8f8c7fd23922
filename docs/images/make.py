"""Makes the README's pictures again: python docs/images/make.py

It needs the dev extra, and chromium on PATH.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from observerbench import open_store

HERE = Path(__file__).resolve().parent
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# A step worth looking at: a root where the choice of action decides the point, with a sticky frame if there is one.
TELLING_STEP = """
    select step from branches join steps using (episode_id, step) where observation.objects[3].present
    group by step, sticky_frames order by sticky_frames > 0 desc, variance(outcome) desc, step limit 1
"""


def obench(store: Path, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "observerbench", *map(str, arguments), "--store", store], check=True)


def screenshot(page: Path, picture: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        tab = browser.new_page(viewport={"width": 1400, "height": 900})
        tab.goto(page.as_uri())
        tab.wait_for_selector("body[data-step]")
        box = tab.locator("#branches").bounding_box()
        tab.screenshot(
            path=picture, full_page=True, clip={"x": 0, "y": 0, "width": 1400, "height": box["y"] + box["height"] + 10}
        )
        browser.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store, page = Path(folder, "store"), Path(folder, "page.html")
        obench(store, "record", "--task", "atari_pong", "--seed", 50, "--deadband", 4, "--max-steps", 2500)
        obench(store, "branch", "--warmup", 40, "--stride", 90, "--samples", 4)
        obench(store, "replay", "--video", HERE / "pong.gif", "--steps", "20:125", "--overlay", "--scale", 2)
        obench(store, "replay", "--verify")
        (episode,) = open_store(store).episodes()
        step = open_store(store).sql(TELLING_STEP)["step"][0].as_py()
        obench(store, "view", episode.episode_id, "--step", step, "--out", page)
        screenshot(page, HERE / "viewer.png")


if __name__ == "__main__":
    main()
