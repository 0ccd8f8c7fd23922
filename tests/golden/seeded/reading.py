"""A reading of all that a store holds, in which episodes have names that do not depend on their ids."""

from collections import Counter

import numpy as np
import pyarrow as pa

import observerbench
from observerbench import ObenchError, open_store

VIEWS = (
    *("runs", "episodes", "steps", "extras", "objects", "events", "verifications", "policy_steps", "doctor_checks"),
    *("observer_steps", "metrics", "episode_metrics", "branches", "predictions"),
)
OBSERVATION_KINDS = (None, "agent", "gray84", "ram", "objects")
ATTRIBUTES = ("policy", "game", "seed", "split", "total_reward", "finished", "labels", "end_reason")


def answer(call, *arguments):
    """Return what the call returns, or the type of our error that refuses it."""
    try:
        return call(*arguments)
    except ObenchError as error:
        return f"raises {type(error).__name__}"


def read_views(store, views):
    """Return each view as a table. They are read in one query, because opening the database is most of the cost."""
    row = store.sql("select " + ", ".join(f"(select list({view}) from {view}) as {view}" for view in views))
    return {view: pa.Table.from_struct_array(row[view].combine_chunks().flatten()) for view in views}


def spread(items, count):
    return [items[place] for place in np.unique(np.linspace(0, len(items) - 1, count, dtype=int))]


def stable_names(views):
    """Name each run by its place in the store, and each episode by its run, its copy and its place in that copy."""
    names = {
        run_id: f"run {place}" for place, run_id in enumerate(views["runs"].sort_by("started_at")["run_id"].to_pylist())
    }
    seen = Counter()
    rows = views["episodes"].select(["episode_id", "run_id", "env_index"]).to_pylist()
    for row in sorted(rows, key=lambda row: int(row["episode_id"].rpartition("-")[2])):
        copy = f"{names[row['run_id']]}, copy {row['env_index']}"
        names[row["episode_id"]] = f"{copy}, episode {seen[copy]:04}"
        seen[copy] += 1
    return names


def read_episode(episode):
    steps = sorted({0, len(episode) // 2, max(len(episode) - 1, 0), len(episode)})
    return {
        "length": len(episode),
        **{name: getattr(episode, name) for name in ATTRIBUTES},
        "arrays": {kind: answer(episode.arrays, kind) for kind in OBSERVATION_KINDS},
        "extras": episode.extras(),
        "step": {step: episode.step(step) | {"episode_id": None} for step in steps},
    }


def read(case):
    """Return all that the store gives: first as it was left, and then once it is verified and compacted."""
    if case.finish:
        case.finish()
    store = open_store()
    views = read_views(store, VIEWS)
    names = stable_names(views)
    episodes = sorted(store.episodes(), key=lambda episode: names[episode.episode_id])
    if case.sample:
        episodes = spread(episodes, case.sample)
    emulated = views["episodes"]["raw_frames"].null_count == 0
    found = {names[one.episode_id]: read_episode(one) for one in (spread(episodes, 3) if emulated else episodes)}
    observerbench.verify_episodes(episodes, workers=1)
    if case.make_env:
        observerbench.verify_episodes(episodes, make_env=case.make_env, workers=1)
    observerbench.compact_store()
    later = read_views(store, ("runs", "episodes", "steps", "extras", "verifications"))
    return {"names": names, "views": views, "episodes": found, "later views": later}
