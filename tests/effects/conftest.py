import pytest

from observerbench import branch_episodes, record
from observerbench.policies.pong.jev import client
from tests.effects.jev_server import KEY, JevServer
from tests.support.stores import copy_store


@pytest.fixture(scope="session")
def branched_original(tmp_path_factory):
    """A training episode and a test episode, each with three roots and two samples. Some outcomes differ."""
    path = tmp_path_factory.mktemp("branched")
    for seed in (2, 9):
        run = record("atari_pong", seed=seed, max_steps=55, store=path)
        branch_episodes(run.episodes, warmup=30, stride=10, horizon=150, samples=2)
    return path


@pytest.fixture
def branched(branched_original, store):
    """A copy of it, as the default store."""
    return copy_store(branched_original, store)


@pytest.fixture
def jev(monkeypatch):
    """A loopback server in Jev's place."""
    with JevServer() as server:
        monkeypatch.setenv("TYPESAFE_BASE_URL", server.url)
        monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
        monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 60.0)  # a busy machine must not cause a retry
        yield server
