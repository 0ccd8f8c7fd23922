"""Finding the runs that ids name in any of several stores, and reading them as samples."""

import dataclasses
import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from observerbench.compare.samples import (
    AGENT_RETURN_PREFIX,
    WRAPPED_RETURN,
    RunSamples,
    Sample,
    SampleEnding,
    returns_by_name,
)
from observerbench.compare.training import score_training
from observerbench.inspection.selection import meanings, only_meaning, resolve, select
from observerbench.query.database import Database, open_database
from observerbench.query.env_groups import GROUP_KEY, GroupEpisodes, side_groups
from observerbench.recorder.runs.attachments import attachment_of
from observerbench.recorder.runs.attempts import run_config
from observerbench.recorder.runs.reader import EpisodeLog, run_start
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.episodes.agents import agent_totals
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.lineage import point_of
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.runs import TRAINING_TASK
from observerbench.schemas.events.scores import ScoredEpisode
from observerbench.schemas.redaction import redacted, redacted_json
from observerbench.schemas.tables.episode_ids import episode_numbers
from observerbench.schemas.values import encode
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source

_RUNS = "select run_id, status, labels, command, code_revision from runs order by started_at, run_id"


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
        found_id, store = _locate(stores, name)
        run_id = run_id_of(found_id)
        choice.stores[run_id] = store
        if found_id == run_id:
            choice.episodes[run_id] = None
        elif (wanted := choice.episodes.setdefault(run_id, set())) is not None:
            wanted.update(episode.id for episode in select(store, [found_id]).whole())
    return choice


def _locate(stores: Sequence[Source], name: str) -> tuple[str, Source]:
    """Return the id that a name means, with its store."""
    if len(stores) == 1:
        return resolve(stores[0], name), stores[0]
    if not (found := {found_id: store for store in stores for found_id in meanings(store, name)}):
        raise InputError(f"No run or episode in any of the {len(stores)} stores has the id {name!r}, or that name.")
    found_id = only_meaning(name, list(found))
    return found_id, found[found_id]


Scores = defaultdict[Any, dict[str, float]]


@dataclass
class RunsRead:
    """The runs that were read, and those that were `unreadable` or that the filter left `empty`.

    A run of several games is in `runs` once for each. `unplayed` are training runs without an episode, and `extras`
    are the names of the numeric extras, if any metric was asked for. `scalars` are the asked names that scalars have.
    """

    runs: list[RunSamples] = field(default_factory=list)
    unreadable: list[UnreadableError] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    unplayed: list[RunSamples] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    scalars: list[str] = field(default_factory=list)


class _EpisodeValues(NamedTuple):
    """Each episode's metrics other than its returns, and how many values of each extra could not be summed.

    A return that is not the environment's own is a metric of the name `wrapped_name`.
    """

    scores: Scores
    unsummed: Scores
    wrapped_name: str


def read_runs(
    stores: Sequence[Source], ids: Sequence[str], where: str | None, metrics: Sequence[str], last: int
) -> RunsRead:
    """Read the runs that `ids` name, or else all, oldest first. Only the extras among `metrics` become scores.

    A training run is scored on its `last` episodes.
    """
    choice, reading = choose(stores, ids), RunsRead()
    views = f"from runs, metrics, episode_metrics, (from episodes where (\n{where or 'true'}\n))"
    if metrics:
        views += ", extras, scalars"
    with open_database(stores, views, list(choice.stores)) as database:
        reading.unreadable = database.unreadable
        own = _scores(database, "select run_id, metric, value from metrics")
        rows = {row["run_id"]: row for row in database.table(_RUNS).to_pylist()}
        episodes, left_out = _episodes(database, where, choice)
        scores = _episode_scores(database, metrics, reading)
        unsummed = _unsummed(database, [name for name in metrics if name in reading.extras])
    is_mixed = {"environment", "wrapped"} <= set(episodes["reward_source"].filter(episodes["chosen"]).unique().tolist())
    values = _EpisodeValues(scores, unsummed, WRAPPED_RETURN if is_mixed else "return")
    of_runs = _by_column(episodes, "run_id")
    for run_id in choice.stores if ids else rows:
        if run_id not in rows:
            continue
        log = choice.stores[run_id].run(run_id)
        run = _run(log, rows[run_id], own[run_id])
        if run.started.task == TRAINING_TASK:
            if run_id not in of_runs:
                reading.unplayed.append(run)
                continue
            run.left_out = [group for group in left_out if group.run_id == run_id and group.finished]
            parts = list(_trained_games(run, log, of_runs[run_id], values, last))
        elif run_id in of_runs:
            parts = list(_recorded_games(run, log, of_runs[run_id], values))
        else:
            _add_unrecorded(run, log, stores, where, reading)
            parts = [run] if run.samples else []
        reading.runs += parts
        if not parts:
            reading.empty.append(run_id)
    return reading


def _run(log: Log, row: dict[str, Any], metrics: dict[str, float]) -> RunSamples:
    started = redacted(run_start(log))  # an earlier release stored secrets
    started = replace(started, config=redacted_json(run_config(log), "config", Redaction()))
    run = RunSamples(started, json.loads(started.settings), row["status"], metrics)
    run.labels = json.loads(redacted_json(row["labels"], "labels", Redaction()) or "{}")
    run.command, run.code_revision = row["command"], row["code_revision"]
    return run


def _episodes(database: Database, where: str | None, choice: ChosenRuns) -> tuple[pa.Table, list[GroupEpisodes]]:
    """Return all episodes of the runs, by run and game, and the groups that are not `chosen` only for their setup.

    An episode is `aside` if its group would be left out of the whole run, whichever episodes were asked for.

    Those of a training run are in the order of their ends, and the others in that of their seeds.
    """
    partly = {run_id: wanted for run_id, wanted in choice.episodes.items() if wanted is not None}
    named = [list(partly), [name for wanted in partly.values() for name in wanted]]
    asked = f"""if((\n{"true" if where is None else where}\n), true, false)
        and (run_id not in ?::varchar[] or episode_id in ?::varchar[])"""
    aside = side_groups(database)
    left_out = side_groups(database, asked, named) if aside and (where is not None or partly) else aside
    query = f"""select run_id, episode_id, game, seed, split, end_reason, finished, raw_frames is not null as atari,
        total_reward, agent_return, reward_source, superseded, coalesce(global_step, 0) as global_step, steps,
        {asked} and {GROUP_KEY} not in ?::varchar[] as chosen, {GROUP_KEY} in ?::varchar[] as aside
        from episodes
        order by run_id, game, if(task = 'training', global_step, seed), length(episode_id), episode_id"""
    keys = ([group.key for group in groups] for groups in (left_out, aside))
    return database.table(query, [*named, *keys]), left_out


def _by_column(rows: pa.Table, name: str) -> dict[str, pa.Table]:
    """Cut rows that are sorted by a column into those of each of its values."""
    found = pc.value_counts(rows[name])
    counts = found.field("counts").to_numpy()
    firsts = counts.cumsum() - counts
    return dict(zip(found.field("values").to_pylist(), map(rows.slice, firsts, counts), strict=True))


def _trained_games(
    run: RunSamples, log: Log, episodes: pa.Table, values: _EpisodeValues, last: int
) -> Iterator[RunSamples]:
    """Yield a training run once for each of its games, with the mean of its `last` episodes as its one sample."""
    run.first_seed = pc.min(episodes["seed"].filter(pc.equal(episodes["split"], run.settings["split"]))).as_py()
    for part, current in _games(run, log, episodes, values.scores):
        averaged = score_training(part, current, values.scores, last=last, wrapped_name=values.wrapped_name)
        part.steps_aside = _steps_aside(episodes, run.settings["split"], part.last_step)
        described = averaged if len(averaged) else current
        _describe(part, EpisodeLog(log, described["episode_id"][0].as_py()))
        _count_values(part, averaged, values)
        yield part


def _steps_aside(episodes: pa.Table, split: str, last_step: int) -> int:
    """Return how many of a run's global steps up to `last_step` were not taken in its main environment."""
    is_counted = (pc.field("split") == split) & ~pc.field("superseded") & (pc.field("global_step") <= last_step)
    return sum(episodes.filter(pc.field("aside") & is_counted)["steps"].to_pylist())


def _recorded_games(run: RunSamples, log: Log, episodes: pa.Table, values: _EpisodeValues) -> Iterator[RunSamples]:
    """Yield any other run once for each of its games, with a sample for each episode."""
    for part, current in _games(run, log, episodes, values.scores):
        _add_episodes(part, log, current.to_pylist(), values)
        _describe(part, EpisodeLog(log, current["episode_id"][0].as_py()))
        _count_values(part, current, values)
        yield part


def _games(run: RunSamples, log: Log, episodes: pa.Table, scores: Scores) -> Iterator[tuple[RunSamples, pa.Table]]:
    """Yield a copy of the run for each game, with its chosen episodes that are not superseded, if it has any."""
    run.episodes = len(episodes)
    for game, chosen in _by_column(episodes.filter(episodes["chosen"]), "game").items():
        if len(current := chosen.filter(pc.invert(chosen["superseded"]))):
            part = dataclasses.replace(run, game=game, samples=[], unsummed=Counter(), not_finite=Counter())
            part.superseded = len(chosen) - len(current)
            _add_agents_returns(scores, log, current["episode_id"].combine_chunks())
            yield part, current


def _add_agents_returns(scores: Scores, log: Log, episode_ids: pa.Array) -> None:
    """Add each agent's own return to the scores of some episodes of one game, if that has several agents."""
    totals = agent_totals(EpisodeIndex(log, log.name, episode_numbers(log.name, episode_ids)))
    ids = episode_ids.take(totals["place"]).to_pylist()
    for episode_id, agent, value in zip(
        ids, totals["agent"].to_pylist(), totals["own_return"].to_pylist(), strict=True
    ):
        scores[episode_id] |= _finite({AGENT_RETURN_PREFIX + agent: value})


def _count_values(run: RunSamples, scored: pa.Table, values: _EpisodeValues) -> None:
    """Note where the rewards of the scored episodes came from, and which of their extras could not be summed."""
    run.reward_sources = Counter(scored["reward_source"].to_pylist())
    if values.unsummed:
        for episode_id in scored["episode_id"].to_pylist():
            run.unsummed.update(values.unsummed.get(episode_id, {}))


def _episode_scores(database: Database, metrics: Sequence[str], reading: RunsRead) -> Scores:
    """Return each episode's own metrics, and the sums of the extras among `metrics`.

    An offline score of an episode belongs to the run that scored it, and is left out here.
    """
    query = "select episode_id, metric, value from episode_metrics where starts_with(episode_id, run_id)"
    scores = _scores(database, query)
    if metrics:
        numeric = "from extras where number is not null"
        reading.extras = [name for (name,) in _rows(database, f"select distinct name {numeric} order by 1")]
        logged = _rows(database, "select distinct name from scalars where name in ?", [list(metrics)])
        reading.scalars = [name for (name,) in logged]
        sums = f"select episode_id, name, fsum(number order by step) {numeric} and name in ? group by all"
        for episode_id, found in _scores(database, sums, [list(metrics)]).items():
            scores[episode_id] = found | scores[episode_id]
    return scores


def _unsummed(database: Database, extras: list[str]) -> Scores:
    query = "select episode_id, name, count(*) from extras where number is null and name in ? group by all"
    return _scores(database, query, [extras]) if extras else defaultdict(dict)


def _describe(run: RunSamples, first: EpisodeLog) -> None:
    """Add what the first of the run's scored episodes tells of its environment, and the models that answered."""
    run.form, run.atari = kind_of(first).form, first.atari
    if (described := redacted(attachment_of(first) or first.run).environment) is not None:
        run.environment, run.vector_wrappers = Environment.decode(described), kind_of(first).vector_wrappers
        run.env_id = run.environment.name
    if run.settings.get("own_policy") is False:  # evaluations log their predictions here too
        predictions = map(redacted, first.log.events(Predicted))
        run.models = sorted({row.model for row in predictions if row.run_id == first.log.name and row.model})


def _add_episodes(run: RunSamples, log: Log, rows: list[dict[str, Any]], values: _EpisodeValues) -> None:
    """Add a sample for each episode."""
    seeds, seen = Counter(row["seed"] for row in rows), set()
    # A run of branches has one without a seed. That keeps its root's randomness, so it is paired by its root.
    root = point_of(run.started)
    unseeded = None if root is None else f"{root.parent_episode_id} at step {root.step}"
    for row in rows:
        own, totals = values.scores.get(row["episode_id"], {}), (row["total_reward"], row["agent_return"])
        returns = _finite(returns_by_name(*totals, row["reward_source"], values.wrapped_name, own))
        found, seed, repeat = own | returns, row["seed"], False
        if seed is not None and seeds[seed] > 1:
            play = seed, row["end_reason"], tuple(found.items()), _inputs(EpisodeLog(log, row["episode_id"]))
            repeat = play in seen
            seen.add(play)
        key = unseeded if seed is None else seed
        run.samples.append(Sample(key, _ending(row["end_reason"], row["atari"]), found, repeat))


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
    """Yield the ids of these runs' episodes that pass the filter."""
    query = f"select episode_id from episodes where (\n{where}\n)"
    if run_ids:
        with open_database(stores, query, [*run_ids]) as found:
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
