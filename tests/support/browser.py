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

PHONE = {"width": 390, "height": 844, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}
HOSTILE = "</script><img src=x onerror=alert(1)>'\"&amp;"

_PIXELS = """(id) => {
    const canvas = document.getElementById(id);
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


class Tab:
    """`faults` has its console messages, its errors, and its requests for anything outside `home`."""

    def __init__(self, browser, home, width=1440, height=900, **options):
        self.faults = []
        self.page = browser.new_page(viewport={"width": width, "height": height}, **options)
        self.page.on("console", lambda message: self.faults.append(message.text))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("request", lambda request: request.url.startswith(home) or self.faults.append(request.url))


def saved_page(browser, path, fragment="", **options):
    address = Path(path).absolute().as_uri()
    tab = Tab(browser, address, offline=True, **options)
    tab.page.goto(address + fragment)
    tab.page.wait_for_selector("body[data-step], #failure:visible")
    return tab


class Viewer:
    """A page, or a frame in one."""

    def __init__(self, page):
        self.page = page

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

    def fits(self):
        """Whether the page is no wider than the screen."""
        return self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]

    def picture(self, canvas="picture"):
        """The canvas as RGB, or None if it is blank."""
        height, width, data = self.page.evaluate(_PIXELS, canvas)
        pixels = np.frombuffer(base64.b64decode(data), np.uint8).reshape(height, width, 4)
        return pixels[..., :3] if pixels.any() else None

    def boxes(self):
        """Each outlined box, without the half pixel by which its outline stands off."""
        outlines = self.page.evaluate(_BOXES)
        return {name: [x + 0.5, y + 0.5, width - 1, height - 1] for name, (x, y, width, height) in outlines.items()}
