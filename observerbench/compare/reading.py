"""Finding the runs that ids name in any of several stores, and reading them as samples."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from observerbench.compare.samples import WRAPPED_RETURN, RunSamples, Sample, SampleEnding
from observerbench.inspection.selection import meanings, only_meaning, resolve, select
from observerbench.query.database import Database, open_database
from observerbench.recorder.runs.attempts import run_config
from observerbench.recorder.runs.copies import attachment_of
from observerbench.recorder.runs.reader import EpisodeLog, run_start
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.episodes.kind import kind_of
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.scores import ScoredEpisode
from observerbench.schemas.redaction import redacted, redacted_json
from observerbench.schemas.values import encode
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source


@dataclass
class ChosenRuns:
    """Each chosen run's store, in the order asked for, and the episodes wanted of it, with None for all."""

    stores: dict[str, Source] = field(default_factory=dict)
    episodes: dict[str, set[str] | None] = field(default_factory=dict)


def choose(stores: Sequence[Source], ids: Sequence[str]) -> ChosenRuns:
    choice = ChosenRuns()
    if not ids:
        choice.stores = {run_id: store for store in stores for run_id in store.run_ids()}
    for name in ids:
        meant, store = _locate(stores, name)
        choice.stores[run_id := run_id_of(meant)] = store
        if meant == run_id:
            choice.episodes[run_id] = None
        elif (wanted := choice.episodes.setdefault(run_id, set())) is not None:
            wanted.update(episode.id for episode in select(store, [meant]).whole())
    return choice


def _locate(stores: Sequence[Source], name: str) -> tuple[str, Source]:
    """Return the id that a name means, with its store."""
    if len(stores) == 1:
        return resolve(stores[0], name), stores[0]
    if not (found := {meant: store for store in stores for meant in meanings(store, name)}):
        raise InputError(f"No run or episode in any of the {len(stores)} stores has the id {name!r}, or that name.")
    meant = only_meaning(name, list(found))
    return meant, found[meant]


Scores = defaultdict[Any, dict[str, float]]


@dataclass
class RunsRead:
    """The runs that were read, and those that were `unreadable` or that the filter left `empty`.

    `extras` are the names of the numeric extras, if any metric was asked for.
    """

    runs: list[RunSamples] = field(default_factory=list)
    unreadable: list[UnreadableError] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)


def read_runs(stores: Sequence[Source], ids: Sequence[str], where: str | None, metrics: Sequence[str]) -> RunsRead:
    """Read the runs that `ids` name, or else all, oldest first. Only the extras among `metrics` become scores."""
    choice, reading = choose(stores, ids), RunsRead()
    views = "from runs, episodes, metrics, episode_metrics"
    if metrics:
        views += ", extras"
    with open_database(stores, views, list(choice.stores)) as database:
        reading.unreadable = database.unreadable
        own = _scores(database, "select run_id, metric, value from metrics")
        statuses = dict(_rows(database, "select run_id, status from runs order by started_at, run_id"))
        counts = Counter(dict(_rows(database, "select run_id, count(*) from episodes group by 1")))
        episodes = _episodes(database, where, choice)
        scores = _episode_scores(database, metrics, reading)
        unsummed = _unsummed(database, [name for name in metrics if name in reading.extras])
    is_mixed = {"environment", "wrapped"} <= {row["reward_source"] for rows in episodes.values() for row in rows}
    for run_id in choice.stores if ids else statuses:
        if run_id in statuses:
            started = redacted(run_start(log := choice.stores[run_id].run(run_id)))  # an earlier release stored secrets
            started = replace(started, config=redacted_json(run_config(log), "config", Redaction()))
            run = RunSamples(started, json.loads(started.settings), statuses[run_id], own[run_id], [], counts[run_id])
            if standing := _standing(run, episodes[run_id]):
                _add_recorded(run, log, standing, scores, WRAPPED_RETURN if is_mixed else "return")
                for row in standing:
                    run.unsummed.update(unsummed[row["episode_id"]])
            elif not run.episodes:
                _add_unrecorded(run, log, stores, where, reading)
            if run.samples:
                reading.runs.append(run)
            else:
                reading.empty.append(run_id)
    return reading


def _episodes(database: Database, where: str | None, choice: ChosenRuns) -> dict[str, list[dict[str, Any]]]:
    query = f"""select run_id, episode_id, game, seed, end_reason, raw_frames is not null as atari, total_reward,
        agent_return, reward_source, if(task = 'training', split, null) as training_split, superseded
        from episodes where (\n{"true" if where is None else where}\n)
        order by seed, episode_id"""
    found = defaultdict(list)
    for row in database.table(query).to_pylist():
        if (wanted := choice.episodes.get(row["run_id"])) is None or row["episode_id"] in wanted:
            found[row["run_id"]].append(row)
    return found


def _standing(run: RunSamples, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out superseded episodes, and a training run's of another split unless none of its own was chosen."""
    kept = [row for row in rows if not row["superseded"]]
    own = [row for row in kept if row["training_split"] == run.settings.get("split")] or kept
    run.superseded, run.of_other_splits = len(rows) - len(kept), len(kept) - len(own)
    return own


def _episode_scores(database: Database, metrics: Sequence[str], reading: RunsRead) -> Scores:
    """Return each episode's own metrics, and the sums of the extras among `metrics`.

    An offline score of an episode belongs to the run that scored it, and is left out here.
    """
    query = "select episode_id, metric, value from episode_metrics where starts_with(episode_id, run_id)"
    scores = _scores(database, query)
    if metrics:
        numeric = "from extras where number is not null"
        reading.extras = [name for (name,) in _rows(database, f"select distinct name {numeric} order by 1")]
        sums = f"select episode_id, name, fsum(number order by step) {numeric} and name in ? group by all"
        for episode_id, found in _scores(database, sums, [list(metrics)]).items():
            scores[episode_id] = found | scores[episode_id]
    return scores


def _unsummed(database: Database, extras: list[str]) -> Scores:
    query = "select episode_id, name, count(*) from extras where number is null and name in ? group by all"
    return _scores(database, query, [extras]) if extras else defaultdict(dict)


def _add_recorded(run: RunSamples, log: Log, rows: list[dict[str, Any]], scores: Scores, wrapped_name: str) -> None:
    """Add a sample for each row. A return that is not the environment's own is a score of the name `wrapped_name`."""
    first = EpisodeLog(log, rows[0]["episode_id"])
    run.reward_sources.update(row["reward_source"] for row in rows)
    run.games, run.form, run.atari = {row["game"] for row in rows}, kind_of(first).form, first.atari
    if (described := redacted(attachment_of(first) or first.run).environment) is not None:
        run.environment, run.vector_wrappers = Environment.decode(described), kind_of(first).vector_wrappers
    if run.settings.get("own_policy") is False:  # evaluations log their predictions here too
        run.models = sorted(
            {row.model for row in map(redacted, log.events(Predicted)) if row.run_id == log.name and row.model}
        )
    seeds, seen = Counter(row["seed"] for row in rows), set()
    for row in rows:
        name = wrapped_name if row["reward_source"] == "wrapped" else "return"
        returns = _finite({name: row["total_reward"], "agent_return": row["agent_return"]})
        found, seed, repeat = scores[row["episode_id"]] | returns, row["seed"], False
        if seed is not None and seeds[seed] > 1:
            play = seed, row["end_reason"], tuple(found.items()), _inputs(EpisodeLog(log, row["episode_id"]))
            repeat = play in seen
            seen.add(play)
        run.samples.append(Sample(seed, _ending(row["end_reason"], row["atari"]), found, repeat))


def _inputs(episode: EpisodeLog) -> bytes:
    """Return a digest of the episode's actions, and of the options that it was reset with."""
    digest = hashlib.sha256(contents_of(episode).reset_options())
    for action in contents_of(episode).actions():
        digest.update(encode(action))
    return digest.digest()


def _add_unrecorded(run: RunSamples, log: Log, stores: Sequence[Source], where: str | None, reading: RunsRead) -> None:
    """Add the samples of a run that recorded no episodes.

    They are the episodes that it scored, of another run or of a user's own task. Failing those, the run is one sample.
    """
    scored = list(log.events(ScoredEpisode))
    run.episodes, run.offline = len(scored), any(each.recorded for each in scored)
    if where is not None:
        passing = set(_passing(stores, {run_id_of(each.subject) for each in scored if each.recorded}, where, reading))
        scored = [each for each in scored if each.subject in passing]
    elif not scored:
        seed = run.settings["seed"] if type(run.settings.get("seed")) is int else None
        run.samples.append(Sample(seed, "finished" if run.status == "finished" else "stopped", run.metrics))
    for each in scored:
        key, scores = each.subject if each.recorded else each.seed, dict(zip(each.metrics, each.values, strict=False))
        run.samples.append(Sample(key, "finished" if each.finished else "stopped", _finite(scores)))


def _passing(stores: Sequence[Source], run_ids: set[str], where: str, reading: RunsRead) -> Iterator[str]:
    if run_ids:
        with open_database(
            stores, query := f"select episode_id from episodes where (\n{where}\n)", [*run_ids]
        ) as found:
            reading.unreadable += found.unreadable
            yield from (episode_id for (episode_id,) in _rows(found, query))


def _ending(end_reason: str | None, atari: bool) -> SampleEnding:
    if end_reason == "truncated":  # elsewhere a time limit is part of the task, as in CartPole
        return "cut" if atari else "finished"
    if end_reason == "terminated":
        return "finished"
    return "cut" if end_reason == "step_limit" else "stopped"


def _finite(scores: dict[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if value is not None and math.isfinite(value)}


def _scores(database: Database, query: str, parameters: Sequence[object] = ()) -> Scores:
    scores: Scores = defaultdict(dict)
    for owner, metric, value in _rows(database, query, parameters):
        scores[owner] |= _finite({metric: value})
    return scores


def _rows(database: Database, query: str, parameters: Sequence[object] = ()) -> list[Any]:
    return list(zip(*(column.to_pylist() for column in database.table(query, parameters).columns), strict=True))
