"""Writes the golden files of a new format version: python -m tests.golden.make

Those of a released version are never written again, so it refuses a folder that exists.
"""

import contextlib
import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import gymnasium

from observerbench import Decision, Prediction, RecordEpisodes, load_snapshot, open_store, record, resume
from observerbench.query.catalog import public_views
from observerbench.query.formats import plain
from observerbench.replay.doctor.trace import trace
from observerbench.schemas.format import FORMAT_VERSION
from tests.support.cli import Obench
from tests.support.environments import Nested
from tests.support.policies import Constant, Spy
from tests.support.stores import unsealed

FOLDER = Path(__file__).parent
ACTIONS = [2, 3, 0, 2, 2, 3]


def digest(value):
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()


def view_digest(store, view, columns):
    """Later releases may add columns, so only the named ones count."""
    rows = open_store(store).sql(f"from {view}").select(columns).to_pylist()
    return {"columns": columns, "rows": len(rows), "sha256": digest(sorted(map(digest, rows)))}


def _fill(obench):
    with contextlib.suppress(RuntimeError):
        record("atari_pong", policy=Spy([4, 9], 30, RuntimeError("stopped")), max_steps=60, seed=8)
    (episode,) = resume(open_store().episodes()[0].run_id, policy=Spy()).episodes
    episode.snapshot(50).save("snapshot.msgpack")
    obench("branch", "--warmup", 40, "--stride", 100, "--samples", 2)
    record(from_snapshot="snapshot.msgpack", policy=Constant(Decision(2, 3, [Prediction(2, 0.5)])), max_steps=3)
    record("atari", game="qbert", max_steps=70)
    with unsealed():
        record("atari_pong", observation="vision", max_steps=25)
    for env in (gymnasium.make("ALE/Breakout-v5"), gymnasium.make("CartPole-v1"), gymnasium.make("tests/Nested-v0")):
        with RecordEpisodes(env) as wrapped:
            wrapped.action_space.seed(0)
            for seed in (0, None):
                wrapped.reset(seed=seed)
                for _ in range(Nested.LENGTH):
                    wrapped.step(wrapped.action_space.sample())
    Path("observer.yaml").write_text("episodes: 1\nmax_steps: 70\n")
    obench("run", "atari_pong", "--config", "observer.yaml", "--outdir", "observer", "--store", "data/store")
    obench("replay", "--verify", "--all")
    obench("doctor", "--env", "CartPole-v1")
    obench("export", "--all", "--out", "archive")


if __name__ == "__main__":
    target = FOLDER / f"format{FORMAT_VERSION}"
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _fill(Obench())
        for name in ("data/store", "archive", "snapshot.msgpack"):
            shutil.move(name, target)
    expected = {"snapshot": digest(trace(load_snapshot(target / "snapshot.msgpack").restore(), ACTIONS))}
    for name in ("store", "archive"):
        columns = {view: open_store(target / name).sql(f"from {view} limit 0").column_names for view in public_views()}
        expected[name] = {view: view_digest(target / name, view, names) for view, names in columns.items()}
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
