import pytest

from tests.support.browser import Viewer, chromium


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


@pytest.fixture(scope="module")
def browser():
    """For a module only: while Playwright is open, its event loop is this thread's."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def open_page(browser):
    """Opens pages, and fails the test if one logs, raises or requests anything."""
    viewers = []

    def opened(path, fragment="", **options):
        viewers.append(Viewer(browser, path, fragment, **options))
        return viewers[-1]

    yield opened
    for viewer in viewers:
        viewer.page.close()
    assert [fault for viewer in viewers for fault in viewer.faults] == []
