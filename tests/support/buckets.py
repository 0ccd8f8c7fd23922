"""Comparing a URL with the stores that were synced to it."""

import pytest

from observerbench import record
from observerbench.query.database import open_database
from observerbench.storage.sources.opening import open_source
from tests.support.policies import Spy

VIEWS = ("runs", "episodes", "steps", "branches", "extras", "verifications")


def contents(*stores, views=VIEWS):
    """Every row of these views, over these stores."""
    with open_database(list(map(open_source, stores)), f"from {', '.join(views)}") as database:
        assert database.unreadable == []
        return {view: sorted(map(repr, database.table(f"from {view}").to_pylist())) for view in views}


def interrupt(store, at):
    """A run of 30 steps that stops after `at`, and its id."""
    before = set(open_source(store, create=True).run_ids())
    with pytest.raises(KeyboardInterrupt):
        record("atari_pong", policy=Spy(fail_at=at, error=KeyboardInterrupt()), max_steps=30, store=store)
    (run_id,) = set(open_source(store).run_ids()) - before
    return run_id
