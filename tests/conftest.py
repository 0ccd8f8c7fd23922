import pytest
from hypothesis import settings

from observerbench import record
from tests.support.cli import Obench

pytest.register_assert_rewrite("tests.support.contract", "tests.support.loops")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Count every test that drives Chromium among the slow ones."""
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True, scope="session")
def own_folders(tmp_path_factory):
    """Fixtures that outlive a test also keep out of the user's real cache and state."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Each test runs in a folder of its own, so the default store is data/store inside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OBENCH_STORE", raising=False)
    monkeypatch.setenv("OBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def store(tmp_path):
    """The default store's path."""
    return tmp_path / "data" / "store"


@pytest.fixture
def obench():
    return Obench()


@pytest.fixture(scope="session")
def pong_run(tmp_path_factory):
    """Two short episodes of track, with points in them. Tests that write must work on a copy."""
    return record("atari_pong", episodes=2, seed=5, max_steps=300, store=tmp_path_factory.mktemp("pong"))
