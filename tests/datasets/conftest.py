import pytest

from observerbench import export_episodes, record
from tests.support.stores import copy_store


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory):
    """Short episodes without reset no-ops, one in each split, each with a point and a checkpoint."""
    store = tmp_path_factory.mktemp("plain")
    return record("atari_pong", policy="random", episodes=4, seed=5, max_steps=80, noop_max=0, store=store)


@pytest.fixture
def pong(plain_run, store):
    """A copy of that run, as the default store."""
    return copy_store(plain_run.store, store)


@pytest.fixture
def archive(plain_run, tmp_path):
    return export_episodes(plain_run.episodes, tmp_path / "archive").path
