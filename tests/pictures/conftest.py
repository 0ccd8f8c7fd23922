import pytest

from tests.support.browser import Viewer, chromium, saved_page


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


@pytest.fixture(scope="module")
def browser():
    """Launch Chromium for one module. Playwright holds this thread's event loop while it is open."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def open_page(browser):
    """Opens pages, and fails the test if one logs, raises or requests anything."""
    tabs = []

    def opened(path, fragment="", **options):
        tabs.append(saved_page(browser, path, fragment, **options))
        return Viewer(tabs[-1].page)

    yield opened
    for tab in tabs:
        tab.page.close()
    assert [fault for tab in tabs for fault in tab.faults] == []
