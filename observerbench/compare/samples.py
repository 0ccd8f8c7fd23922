"""Reading the chosen runs from their stores, as scores by seed."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from observerbench.query.database import Database, open_database
from observerbench.recorder.runs.reader import run_start
from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.sources.source import Source
from observerbench.store.selection import find_run, select

Ending = Literal["finished", "cut", "stopped"]
"""`cut` is by a step or frame limit. `stopped` is interrupted, abandoned, failed or still being recorded."""


@dataclass(frozen=True)
class Sample:
    """The scores of one episode, or of one run that has no episodes. Every score is finite."""

    seed: int | None
    ending: Ending
    scores: dict[str, float]


@dataclass(frozen=True)
class RunSamples:
    started: RunStarted
    settings: dict[str, Any]
    samples: list[Sample]
    has_episodes: bool


@dataclass
class _Choice:
    """By run, in the order asked for: its store, and the episodes wanted, with None for all."""

    stores: dict[str, Source] = field(default_factory=dict)
    episodes: dict[str, set[str] | None] = field(default_factory=dict)


def read_runs(
    stores: Sequence[Source], ids: Sequence[str], where: str | None
) -> tuple[list[RunSamples], list[UnreadableError]]:
    """The runs that `ids` name, or else all, oldest first, and what is wrong with any that is left out."""
    choice = _choose(stores, ids)
    with open_database(stores, "from runs, episodes, metrics, episode_metrics", list(choice.stores)) as database:
        whole = _whole_runs(database)
        by_episode = _episodes(database, where, choice)
    runs = []
    for run_id in choice.stores if ids else whole:
        if run_id in whole:
            status, scores, has_episodes = whole[run_id]
            started = run_start(choice.stores[run_id].run(run_id))
            settings = json.loads(started.settings)
            seed = settings["seed"] if type(settings.get("seed")) is int else None
            own = Sample(seed, "finished" if status == "finished" else "stopped", scores)
            if samples := by_episode[run_id] if has_episodes or where is not None else [own]:
                runs.append(RunSamples(started, settings, samples, has_episodes))
    return runs, database.unreadable


def _choose(stores: Sequence[Source], ids: Sequence[str]) -> _Choice:
    choice = _Choice()
    if not ids:
        choice.stores = {run_id: store for store in stores for run_id in store.run_ids()}
    for name in ids:
        run_id, store = _locate(stores, name)
        choice.stores[run_id] = store
        if "-" not in name:
            choice.episodes[run_id] = None
        elif (wanted := choice.episodes.setdefault(run_id, set())) is not None:
            wanted.update(episode.id for episode in select(store, [name]).whole())
    return choice


def _locate(stores: Sequence[Source], name: str) -> tuple[str, Source]:
    prefix = name.strip().lower().partition("-")[0]
    holders = [store for store in stores if any(run_id.startswith(prefix) for run_id in store.run_ids())]
    if not holders and len(stores) > 1:
        raise InputError(f"No run or episode in any of the {len(stores)} stores has the id {name!r}.")
    found = {find_run(store, name): store for store in holders or stores}
    if len(found) > 1:
        raise InputError(f"The id {name!r} could mean {len(found)} runs: {', '.join(found)}. Give more of it.")
    return found.popitem()


def _whole_runs(database: Database) -> dict[str, tuple[str, dict[str, float], bool]]:
    scores = _scores(database, "select run_id, metric, value from metrics")
    query = "select run_id, status, run_id in (select run_id from episodes) from runs order by started_at, run_id"
    return {run_id: (status, scores[run_id], episodic) for run_id, status, episodic in _rows(database, query)}


def _episodes(database: Database, where: str | None, choice: _Choice) -> dict[str, list[Sample]]:
    scores = _scores(database, "select episode_id, metric, value from episode_metrics")
    query = f"""select run_id, episode_id, seed, end_reason, raw_frames is not null, total_reward from episodes
        where (\n{"true" if where is None else where}\n) order by seed, episode_id"""
    found: dict[str, list[Sample]] = defaultdict(list)
    for run_id, episode_id, seed, end_reason, atari, reward in _rows(database, query):
        if (wanted := choice.episodes.get(run_id)) is None or episode_id in wanted:
            own = {"return": reward} if math.isfinite(reward) else {}
            found[run_id].append(Sample(seed, _ending(end_reason, atari), own | scores[episode_id]))
    return found


def _ending(end_reason: str | None, atari: bool) -> Ending:
    if end_reason == "truncated":  # elsewhere a time limit is part of the task, as in CartPole
        return "cut" if atari else "finished"
    return "finished" if end_reason == "terminated" else "cut" if end_reason == "step_limit" else "stopped"


def _scores(database: Database, query: str) -> dict[str, dict[str, float]]:
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for owner, metric, value in _rows(database, f"{query} where isfinite(value)"):
        scores[owner][metric] = value
    return scores


def _rows(database: Database, query: str) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in database.table(query).columns), strict=True))
