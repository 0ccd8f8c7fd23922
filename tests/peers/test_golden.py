"""What EnvPool and PettingZoo played in the golden files still verifies."""

import shutil

import pytest

from observerbench import open_store, verify_episodes
from tests.golden.make import FOLDER, OF_PEERS


@pytest.mark.parametrize("name", ["store", "archive"])
def test_their_episodes_match(name):
    episodes = open_store(shutil.copytree(FOLDER / "format3" / name, "golden")).episodes(where=OF_PEERS)
    assert len({episode.run_id for episode in episodes}) == 4
    assert all(verify_episodes(episodes))
