"""Real Chromium, kept off the network, and the viewer as a test sees it."""

import base64
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

_PIXELS = """() => {
    const canvas = document.getElementById("picture");
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const { data, width, height } = copy.getImageData(0, 0, canvas.width, canvas.height);
    return [height, width, btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join(""))];
}"""
_BOXES = """() => Object.fromEntries([...document.querySelectorAll("#overlay g")].map((mark) => [
    mark.getAttribute("class"),
    ["x", "y", "width", "height"].map((name) => Number(mark.firstChild.getAttribute(name))),
]))"""


@contextmanager
def chromium():
    """Skips the test if Chromium or Playwright is missing."""
    if (program := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH, so the viewer was not tested in a browser")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


class Viewer:
    """An open page. `faults` has its console messages, its errors, and its requests for anything but itself."""

    def __init__(self, browser, path, fragment="", width=1440, height=900, **options):
        self.faults = []
        self.page = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options)
        address = Path(path).absolute().as_uri()
        self.page.on("console", lambda message: self.faults.append(message.text))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("request", lambda request: request.url.startswith(address) or self.faults.append(request.url))
        self.page.goto(address + fragment)
        self.page.wait_for_selector("body[data-step], #failure:visible")

    @property
    def step(self):
        return int(self.page.get_attribute("body", "data-step"))

    def reaches(self, step):
        self.page.wait_for_selector(f'body[data-step="{step}"]')

    def seek(self, step):
        self.page.fill("#scrubber", str(step))
        self.reaches(step)

    def press(self, key, reaching):
        self.page.keyboard.press(key)
        self.reaches(reaching)

    def text(self, selector):
        return " ".join(self.page.inner_text(selector).split())

    def picture(self):
        """The canvas as RGB, or None if it is blank."""
        height, width, data = self.page.evaluate(_PIXELS)
        pixels = np.frombuffer(base64.b64decode(data), np.uint8).reshape(height, width, 4)
        return pixels[..., :3] if pixels.any() else None

    def boxes(self):
        """Each outlined box, without the half pixel by which its outline stands off."""
        outlines = self.page.evaluate(_BOXES)
        return {name: [x + 0.5, y + 0.5, width - 1, height - 1] for name, (x, y, width, height) in outlines.items()}
