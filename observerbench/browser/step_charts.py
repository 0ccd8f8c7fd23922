"""The charts of numbers that each step has, in its extras and its info, summed up for each episode."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from observerbench.browser.chart_tasks import ChartKey
from observerbench.browser.charts import ChartSource, RunCharts
from observerbench.browser.curves import RunValues
from observerbench.browser.run_episodes import VIEWS, RunEpisodes, read_episodes
from observerbench.browser.run_index import RunBatch, RunIndex
from observerbench.browser.workers import WorkerSetup
from observerbench.query.database import open_database
from observerbench.storage.sources.source import Source

_OF_THE_RUNS = "split_part(episode_id, '-', 1) in (select unnest($runs))"
_EXTRAS = f"select episode_id, step, name, number as value from extras where number is not null and {_OF_THE_RUNS}"
_WITH_INFO = f"from steps where info_json != '{{}}' and {_OF_THE_RUNS}"
_INFO_SHAPES = f"select distinct json_structure(info_json) {_WITH_INFO}"
_INFOS = f"""
    select episode_id, step, name, try_cast(item as double) as value
    from (select episode_id, step, unnest($names) as name, unnest(json_extract(info_json, $paths)) as item {_WITH_INFO})
    where item is not null
"""
_BY_EPISODE = """
    select run_id, name, list(number) as numbers, list(mean) as mean, list(last) as last, list(gaps) as gaps
    from (
        select split_part(episode_id, '-', 1) as run_id, split_part(episode_id, '-', 2)::bigint as number, name,
            coalesce(avg(value), 'nan') as mean, coalesce(arg_max_null(value, step), 'nan') as last,
            count(*) - count(value) as gaps
        from ({values}) group by episode_id, name
    )
    group by all
"""
_NUMERIC = {"DOUBLE", "BIGINT", "UBIGINT", "HUGEINT", "BOOLEAN"}


class StepCharts(ChartSource[RunCharts]):
    """The charts of extras and infos. These need every step, so a run is read only when a page asks for it."""

    def __init__(self, setup: WorkerSetup) -> None:
        super().__init__(RunIndex(setup.store, _read, batch=10))


def _read(store: Source, run_ids: list[str]) -> RunBatch[RunCharts]:
    with open_database([store], f"{VIEWS}, steps, extras", run_ids) as database:
        episodes = read_episodes(database, run_ids)
        tables = {"extra": database.table(_BY_EPISODE.format(values=_EXTRAS), {"runs": run_ids})}
        shapes = database.table(_INFO_SHAPES, {"runs": run_ids})[0].to_pylist()
        if paths := sorted({path for shape in shapes for path in _numeric_paths(json.loads(shape), ())}):
            chosen = {"names": [".".join(path) or "info" for path in paths], "paths": list(map(_pointer, paths))}
            tables["info"] = database.table(_BY_EPISODE.format(values=_INFOS), {"runs": run_ids, **chosen})
    runs = {run_id: RunCharts({}) for run_id in episodes}
    for origin, table in tables.items():
        for place, run_id in enumerate(table["run_id"].to_pylist()):
            runs[run_id].charts.update(_charts_of(episodes[run_id], origin, table.slice(place, 1)))
    return RunBatch(runs, database.unreadable)


def _charts_of(run: RunEpisodes, origin: str, found: pa.Table) -> Iterator[tuple[ChartKey, RunValues]]:
    """Yield a name's charts from its one row: for each task, the episodes' means and their last values."""
    columns = {name: found[name][0].values.to_numpy() for name in ("numbers", "mean", "last", "gaps")}
    places = run.places_in(columns["numbers"])
    for part in run.parts:
        if len(rows := part.rows[places[part.rows] >= 0]):
            left_out = {**part.left_out, "absent": len(part.rows) - len(rows)}
            gaps = {"mean": int(columns["gaps"][places[rows]].sum()), "last": 0}
            for summary in ("mean", "last"):
                key = ChartKey(f"{origin} {summary}", found["name"][0].as_py(), part.task)
                yield key, run.values_of(rows, columns[summary][places[rows]], left_out | {"gaps": gaps[summary]})


def _numeric_paths(shape: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the keys that lead to each single number or flag, in what DuckDB's `json_structure` gave."""
    if isinstance(shape, dict):
        for key, item in shape.items():
            yield from _numeric_paths(item, (*path, key))
    elif isinstance(shape, str) and shape in _NUMERIC:
        yield path


def _pointer(path: tuple[str, ...]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path) or "$"
