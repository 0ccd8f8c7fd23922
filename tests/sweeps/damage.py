"""Flip, cut, zero-fill and delete every kind of stored file, and watch what the commands then say.

python -m tests.sweeps.damage
"""

import os
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import gymnasium

from observerbench import ObenchError, RecordEpisodes, load_snapshot, record
from observerbench.storage import writer
from tests.support.cli import Obench
from tests.support.stores import unsealed

HARMS = ("flip", "cut", "zero", "delete")
QUERY = " union all ".join(
    f"select '{view}' as view, to_json({view}) as row from {view}"
    for view in ("runs", "episodes", "steps", "verifications", "branches")
)
obench = Obench()


def build(folder):
    """A run in several segments, a crashed one, a wrapped one, a history, a snapshot and an archive."""
    store = folder / "store"
    with mock.patch.object(writer, "JOURNAL_BYTES", 12_000):
        run = record("atari_pong", episodes=2, max_steps=12, hold=30, store=store)
    obench("branch", run.episodes[0].episode_id, "--warmup", 11, "--horizon", 8, "--samples", 1, "--store", store)
    with unsealed():
        record("atari_pong", episodes=2, max_steps=10, store=store)
    with RecordEpisodes(gymnasium.make("CartPole-v1"), store) as env:
        env.reset(seed=0)
        while not env.step(0)[2]:
            pass
    obench("replay", "--verify", "--all", "--store", store)
    obench("export", run.run_id, "--out", folder / "archive", "--store", store)
    run.episodes[0].snapshot(5).save(folder / "root.msgpack")
    return {name: rows(folder / name)[1] for name in ("store", "archive")}


def rows(store):
    result = obench("sql", QUERY, "--format", "json", "--store", store, status=None)
    return result, {(row["view"], row["row"]) for row in result.json()} if result.out else set()


def harm(path, how, chance):
    """Returns whether anything changed."""
    if how == "delete":
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        return True
    data = bytearray(before := path.read_bytes())
    place = chance.randrange(len(data))
    if how == "flip":
        data[place] ^= 1 << chance.randrange(8)
    else:
        data[place:] = b"" if how == "cut" else bytes(len(data) - place)
    path.write_bytes(data)
    return data != before


def trial(original, expected, seed):
    """Returns what came of it: refused, a crash's torn end, or harmless."""
    chance, how = random.Random(seed), HARMS[seed % len(HARMS)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(original, Path(scratch, "copy")))
        files = [path for path in sorted(folder.rglob("*")) if path.is_file() and path.stat().st_size]
        files += sorted([*folder.rglob("*.segment"), *folder.rglob("*.last")]) if how == "delete" else []
        suffix = chance.choice(sorted({path.suffix for path in files}) + [".parquet"] * 4)
        path = chance.choice([path for path in files if path.suffix == suffix])
        if not harm(path, how, chance):
            return "harmless"
        if path == folder / "root.msgpack":
            return _snapshot_is_refused(path)
        name = path.relative_to(folder).parts[0]
        return _check_store(folder / name, expected[name], path, torn=suffix == ".journal" and how in ("cut", "zero"))


def _snapshot_is_refused(path):
    try:
        load_snapshot(path)
    except ObenchError as error:
        assert path.name in str(error)
        return "refused"
    raise AssertionError("a damaged snapshot was loaded")


def _check_store(store, expected, path, torn):
    outcome = _check_rows(store, expected, path, torn)
    verified = obench("replay", "--all", "--json", "--store", store, status=None)
    whole = {
        result["episode_id"]: result["steps_checked"]
        for result in (verified.json() if verified.out else [])
        if result["finished"] and result["outcome"] == "match"
    }
    for episode_id, steps in whole.items():
        assert steps == sum(view == "steps" and episode_id in row for view, row in expected)
    if path.suffix == ".parquet" and "checks" not in path.parts and "run_" not in path.name:
        assert verified.status == 1 and path.name in verified.out + verified.err
    if store.name == "store":
        obench("compact", "--store", store, status=None)
        assert _check_rows(store, expected, path, torn) == outcome, "compaction changed what is believed"
    return "refused" if verified.status == 1 else outcome


def _check_rows(store, expected, path, torn):
    result, found = rows(store)
    if torn:
        assert result.status == 0
        assert all(
            view in ("runs", "episodes") and ('"crashed"' in row or '"interrupted"' in row)
            for view, row in found - expected
        )
        return "torn"
    assert found <= expected, "a wrong value was returned"
    if result.status == 0:
        assert found == expected, "rows went missing in silence"
        return "harmless"
    assert result.status == 1
    assert os.fspath(path) in result.err or os.fspath(path.parent) in result.err, result.err
    assert found or store.name == "archive", "undamaged runs must stay usable"
    return "refused"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as pristine:
        answers = build(Path(pristine))
        outcomes = Counter(trial(pristine, answers, number) for number in range(2000))
    print(f"{outcomes.total()} damaged copies, and no wrong value: {dict(outcomes)}")
