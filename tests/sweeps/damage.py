"""Flip, cut, zero-fill and delete every kind of stored file, and watch what the commands then say."""

import os
import random
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import gymnasium

from observerbench import ObenchError, label_episodes, load_snapshot, record, start_run
from tests.golden.make import FOLDER
from tests.support.cli import Obench
from tests.support.loops import gymnasium_loop
from tests.support.stores import cartpole_run, small_segments, unsealed

HARMS = ("flip", "cut", "zero", "delete")
QUERY = " union all ".join(
    f"select '{view}' as view, to_json(found) as row from {view} found"
    for view in ("runs", "episodes", "steps", "extras", "verifications", "branches")
)
FORMAT_1_RUN = FOLDER / "format1" / "store" / "runs" / "akr5zjudkg"
obench = Obench()


@cache
def pristine():
    """A temporary folder to harm copies of, and the rows of its store and its archive."""
    scratch = tempfile.TemporaryDirectory()
    _build(folder := Path(scratch.name))
    return scratch, {name: rows(folder / name)[1] for name in ("store", "archive")}


def _build(folder):
    """Runs in several segments, crashed, of training and of format 1, with a history, a snapshot and an archive."""
    shutil.copytree(FORMAT_1_RUN, (store := folder / "store") / "runs" / FORMAT_1_RUN.name)
    with small_segments(8):
        run = record("atari_pong", max_steps=10, hold=30, noop_max=0, store=store)
    obench("branch", run.run_id, "--warmup", 9, "--horizon", 8, "--samples", 1, "--store", store)
    with unsealed():
        record("atari_pong", episodes=2, max_steps=4, noop_max=0, store=store)
        cartpole_run(store, limit=4)
    with start_run(store=store, labels={"sweep": "lr"}) as training:
        gymnasium_loop(
            training.wrap(gymnasium.make_vec("CartPole-v1", 2, "sync", max_episode_steps=4)), 7, training.log
        )
    label_episodes(training.episodes[:1], best=True)
    obench("replay", "--verify", "--all", "--store", store)
    obench("export", run.run_id, training.run_id, "--out", folder / "archive", "--store", store)
    run.episodes[0].snapshot(5).save(folder / "root.msgpack")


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


def trials():
    """Each harm to each file. A journal's faults depend on where they fall, so it gets many."""
    folder = Path(pristine()[0].name)
    for path in sorted(folder.rglob("*")):
        filled = path.is_file() and path.stat().st_size
        harms = HARMS if filled else ["delete"] * (path.suffix in (".segment", ".last"))
        for how in harms:
            seeds = range(12 if path.suffix in (".journal", ".msgpack") and how != "delete" else 1 + (how == "flip"))
            yield from (partial(trial, path.relative_to(folder), how, seed) for seed in seeds)


def trial(place, how, seed):
    """Returns what came of it: refused, a crash's torn end, or harmless."""
    (original, expected), chance, suffix = pristine(), random.Random(f"{place.name} {seed}"), place.suffix
    with tempfile.TemporaryDirectory() as scratch:
        path = (folder := Path(shutil.copytree(original.name, Path(scratch, "copy")))) / place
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
