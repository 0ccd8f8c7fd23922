from types import SimpleNamespace

import gymnasium
import pytest
from playwright.sync_api import expect

from observerbench import Decision, Prediction, record, start_run
from observerbench.policies.pong.track import Track
from tests.support.browser import HOSTILE, Tab, Viewer, chromium
from tests.support.loops import single_loop
from tests.support.server import browsing
from tests.support.workspace import mixed_store

expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


@pytest.fixture(scope="module")
def browser():
    """Launch Chromium for one module. Playwright holds this thread's event loop while it is open."""
    with chromium() as launched:
        yield launched


class Doubter:
    """Tracks the ball at first, and then only fires."""

    name = "doubter"

    def __init__(self, at):
        self.tracks = iter([True] * at)

    def act(self, observation):
        action = Track().act(observation) if next(self.tracks, False) else 1
        return Decision(action, predictions=[Prediction(2, 0.25, (0.25, 0.25, 0.5))], extras={"reasoning": HOSTILE})


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """Three runs of CartPole and two of Pong, in a folder whose name is a pattern to DuckDB."""
    path, poles = tmp_path_factory.mktemp("sweep") / "store[1]", []
    for seed, lr in enumerate((0.1, 0.1, 0.02)):
        with start_run(
            policy="random", config={"lr": lr, "net": {"width": 8}}, labels={"note": HOSTILE}, store=path
        ) as run:
            single_loop(run.wrap(gymnasium.make("CartPole-v1", max_episode_steps=30 - seed)), 1300, run.log, seed)
        poles.append(run.run_id)
    pongs = [record("atari_pong", policy=Doubter(at), seed=5, max_steps=at + 40, store=path) for at in (40, 60)]
    pongs[0].episodes[0].verify()
    return SimpleNamespace(store=run.store, poles=poles, pongs=[one.episodes[0] for one in pongs])


@pytest.fixture(scope="session")
def server(sweep):
    with browsing(sweep.store.path) as running:
        yield running


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """A store with every kind of run, and its server."""
    store = mixed_store(tmp_path_factory.mktemp("mixed") / "store")
    with browsing(store.path) as running:
        yield SimpleNamespace(store=store, server=running)


@pytest.fixture
def visit(browser):
    """Opens a server's pages, and fails the test if one raises, logs more than a status, or asks another host."""
    tabs = []

    def opened(server, path="", **options):
        tabs.append(Tab(browser, server.origin, **options))
        tabs[-1].page.request.get(server.link)  # which leaves the cookie with the page
        tabs[-1].page.goto(server.address + path)
        return Viewer(tabs[-1].page)

    yield opened
    for tab in tabs:
        tab.page.close()
    assert [fault for tab in tabs for fault in tab.faults if not fault.startswith("Failed to load resource")] == []
