"""The list of runs, the charts of their episodes, and the episodes behind a point on a chart."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from observerbench.browser.chart_tasks import ChartKey
from observerbench.browser.charts import ChartSource, RunCharts
from observerbench.browser.curves import RunValues
from observerbench.browser.playing import global_step_after, playing_at
from observerbench.browser.queries import ChartQuery, EpisodeQuery, OfRuns, PlayingQuery
from observerbench.browser.run_episodes import EpisodePart, RunEpisodes
from observerbench.browser.run_index import RunBatch, RunIndex
from observerbench.browser.step_charts import StepIndex
from observerbench.browser.stored_runs import RUN_TABLES, read_runs
from observerbench.browser.workers import WorkerSetup
from observerbench.compare.identity import flattened
from observerbench.pictures.wire import to_json
from observerbench.query.database import open_database
from observerbench.query.sources import Sources
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.storage.sources.source import Source

_RECENT = 100
_TREND_POINTS = 24
_MOST_LISTED = 256
_AGENT_RETURNS = """
    select split_part(episode_id, '-', 1) as run_id, agent,
        list(split_part(episode_id, '-', 2)::bigint) as numbers, list(own_return) as returns
    from agent_returns group by all
"""


class _SummedRun(RunCharts):
    """A run's episodes, with its row in the list of runs and its charts."""

    def __init__(self, episodes: RunEpisodes) -> None:
        super().__init__({key: values for part in episodes.parts for key, values in _charts_of(episodes, part)})
        self.episodes = episodes

    @cached_property
    def row(self) -> dict[str, Any]:
        run, parts = self.episodes, self.episodes.parts
        main = max(parts, key=self._rank, default=None)
        returns = np.empty(0) if main is None else self.charts[ChartKey("return", "return", main.task)].values
        edges = np.linspace(0, len(returns), min(_TREND_POINTS, len(returns)) + 1).astype(int)
        sources = {part.task.has_wrapped_rewards for part in parts if len(part.rows)}
        trained = [part.task for part in parts if run.row["own_split"] in (None, part.task.split)]
        return {
            **{name: run.row[name] for name in ("run_id", "run_name", "policy", "started_at", "status")},
            **{name: _as_texts(run.row[name]) for name in ("config", "labels")},
            "game": ", ".join(dict.fromkeys(part.task.game for part in parts)) or run.row["task"],
            "task": {
                name: "; ".join(sorted({getattr(task, name) for task in trained})) for name in ("game", "arguments")
            },
            "episodes": len(run["steps"]),
            "steps": int(run["steps"].sum()),
            "recent": float(returns[-_RECENT:].mean()) if len(returns) else None,
            "recent_cut": "" if main is None else main.task.cut,
            "reward_source": "mixed" if len(sources) == 2 else "wrapped" if True in sources else "environment",
            "trend": (np.add.reduceat(returns, edges[:-1]) / np.diff(edges)).tolist(),
        }

    def _rank(self, part: EpisodePart) -> tuple[bool, bool, bool, bool, int]:
        """Rank a part as the source of the recent return. The best has whole training games with their own rewards."""
        is_training = self.episodes.row["own_split"] in (None, part.task.split)
        return bool(len(part.rows)), is_training, not part.task.has_wrapped_rewards, not part.task.cut, len(part.rows)


class Overview(ChartSource):
    """Answers whatever needs the runs' episodes, which it keeps."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._store, self._summed = setup.store, RunIndex(setup.store, RUN_TABLES, partial(_read, setup.store))
        super().__init__(self._summed)
        self._steps = ChartSource(StepIndex(setup.store, self._episodes))
        self._summed.refresh()  # while the user's browser starts

    def runs(self, query: OfRuns) -> str:
        catalog = self._catalog(query)
        return to_json({"runs": [run.row for _, run in sorted(self._summed.runs.items())], **catalog})

    def step_catalog(self, query: OfRuns) -> str:
        return self._steps.catalog(query)

    def step_chart(self, query: ChartQuery) -> str:
        return self._steps.chart(query)

    def playing(self, query: PlayingQuery) -> str:
        """List the episodes that were being played at a global step, each with its own step then."""
        runs = [self._summed.runs[name].episodes for name in sorted(query.names & self._summed.runs.keys())]
        steps = [query.step if query.time is None else global_step_after(run, query.time) for run in runs]
        found = [
            (run, one) for run, step in zip(runs, steps, strict=True) for one in playing_at(self._store, run, step)
        ]
        listed = [
            _brief(run, one.place) | {"step": one.step, "exact": one.exact and query.time is None}
            for run, one in found[:_MOST_LISTED]
        ]
        return to_json({"episodes": listed, "total": len(found)})

    def branches(self, query: EpisodeQuery) -> str:
        """List the episodes that were played on from a step of this one."""
        self._summed.refresh()
        found = []
        for run in self._episodes().values():
            if query.episode in (parents := run.texts["parent_episode_id"]):
                for row in np.flatnonzero(run["parent_episode_id"] == parents.index(query.episode)).tolist():
                    found.append(_brief(run, row) | {"step": run["parent_step"].item(row), "policy": run.row["policy"]})
        found.sort(key=lambda one: (one["step"], one["policy"], len(one["episode_id"]), one["episode_id"]))
        return to_json({"branches": found, "waiting": self._summed.waiting})

    def _episodes(self) -> dict[str, RunEpisodes]:
        return {run_id: summed.episodes for run_id, summed in self._summed.runs.items()}


def _read(store: Source, sources: Sources, run_ids: list[str]) -> RunBatch[_SummedRun]:
    runs = {run_id: _SummedRun(run) for run_id, run in read_runs(sources, run_ids).items()}
    left_out = dict(sources.left_out)
    if games := [run_id for run_id, run in runs.items() if run.episodes.has_agents]:  # all of their steps are read
        with open_database([store], _AGENT_RETURNS, games) as database:
            found = database.table(_AGENT_RETURNS)
        for run_id in database.left_out:  # so that it is named, and does not only lack some charts
            del runs[run_id]
        left_out |= database.left_out
        for place, run_id in enumerate(found["run_id"].to_pylist()):
            if run_id in runs:  # an archive's files have all of its runs
                runs[run_id].charts.update(_charts_of_agent(runs[run_id].episodes, found.slice(place, 1)))
    return RunBatch(runs, left_out)


def _charts_of_agent(run: RunEpisodes, found: pa.Table) -> Iterator[tuple[ChartKey, RunValues]]:
    """Yield the returns of one agent, from its row of `_AGENT_RETURNS`, for each task that it played."""
    places, returns = run.places_in(found["numbers"][0].values.to_numpy()), found["returns"][0].values.to_numpy()
    for part in run.parts:
        if len(rows := part.rows[places[part.rows] >= 0]):
            key = ChartKey("return", "return", part.task._replace(agent=found["agent"][0].as_py()))
            yield (
                key,
                run.values_of(rows, returns[places[rows]], {**part.left_out, "absent": len(part.rows) - len(rows)}),
            )


def _charts_of(run: RunEpisodes, part: EpisodePart) -> Iterator[tuple[ChartKey, RunValues]]:
    """Yield the return and the length of some episodes, and the agent's return where that is not the same."""
    task, rows = part.task, part.rows
    known = rows[run["has_return"][rows]]
    left_out = {**part.left_out, "unverified": len(rows) - len(known)}
    returns = run.values_of(known, run["total_reward"][known], left_out)
    yield ChartKey("return", "return", task), returns
    given = rows[run["has_agent_return"][rows]]
    unequal = given[run["agent_return"][given] != run["total_reward"][given]]
    if len(given) > len(known) or not np.allclose(
        run["agent_return"][unequal], run["total_reward"][unequal], equal_nan=True
    ):
        key = ChartKey("return", "agent’s return", task._replace(wrappers=part.wrappers))
        yield key, run.values_of(given, run["agent_return"][given], part.left_out)
    if len(rows) and not task.cut:
        lengths = run["steps"][rows].astype(np.float64)
        placed = returns if len(known) == len(rows) else run.values_of(rows, lengths, {})
        yield ChartKey("length", "episode length", task), replace(placed, values=lengths, left_out=part.left_out)


def _brief(run: RunEpisodes, row: int) -> dict[str, Any]:
    return {
        "episode_id": episode_id_of(run.row["run_id"], run["number"].item(row)),
        "run_id": run.row["run_id"],
        "total_reward": run["total_reward"].item(row) if run["has_return"][row] else None,
        **{name: run[name].item(row) for name in ("copy", "steps", "finished")},
    }


def _as_texts(values: dict[str, Any]) -> dict[str, str]:
    """Return the values as text, with nested keys joined by dots."""
    found = flattened(values).items()
    return {name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for name, value in found}
