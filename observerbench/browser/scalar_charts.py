"""The charts of the scalars that learners logged.

Their values are read straight from the files. The view `scalars` says which of them are superseded.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from threading import Thread
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.browser.chart_tasks import ChartKey
from observerbench.browser.charts import ChartSource
from observerbench.browser.curves import RunValues, summary_of
from observerbench.browser.run_index import RunBatch, RunIndex
from observerbench.browser.stored_runs import milliseconds
from observerbench.browser.tables import codes_of, pieces_of, records_by_run, split_by
from observerbench.browser.workers import WorkerSetup
from observerbench.query.database import open_database
from observerbench.query.sources import Sources
from observerbench.schemas.events.scalars import Scalar
from observerbench.schemas.tables.arrow import schema_of
from observerbench.storage.sources.source import Source

_FIRST_SUPERSEDED = "select run_id, name, attempt, min(global_step) from scalars where superseded group by all"
_CHARTS_AT_FIRST = 4
_TABLES = ("scalars", "run_starts", "run_resumes")
_CODED = ("run_id", "name")
_NO_SCALARS = schema_of(Scalar).empty_table()

_Limits = dict[str, list[tuple[int, int]]]
"""Maps a scalar's name to pairs of an attempt and the first step at which that attempt's values are superseded."""


class _ScalarColumns(NamedTuple):
    """Some of a run's scalars, each with the code of its name, and its time since the epoch."""

    codes: NDArray[Any]
    steps: NDArray[np.int64]
    microseconds: NDArray[np.int64]
    values: NDArray[np.float64]


_NO_COLUMNS = _ScalarColumns(np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class _RunScalars:
    """The scalars of one run that stand. A name's values are picked out of them when its chart is first drawn."""

    def __init__(self, scalars: pa.Table, start_time: int, limits: _Limits) -> None:
        codes, names = codes_of(scalars["name"])
        superseded = np.zeros(len(codes), bool)
        for name in limits.keys() & names:
            for attempt, step in limits[name]:
                is_late = (scalars["attempt"].to_numpy() == attempt) & (scalars["global_step"].to_numpy() >= step)
                superseded |= is_late & (codes == names.index(name))
        lost = np.bincount(codes[superseded], minlength=len(names)).tolist()
        if any(lost):
            scalars, codes = scalars.filter(~superseded), codes[~superseded]
        self._names, self._start_time = names, start_time
        self._picked: dict[ChartKey, RunValues] = {}
        self._pieces, first = [], 0
        for batch in scalars.select(["global_step", "logged_at", "value"]).to_batches():  # joining them would copy
            own = codes[first : (first := first + len(batch))].astype(np.min_scalar_type(len(names)))
            steps, logged_at, values = (column.to_numpy() for column in batch.columns)
            self._pieces.append(_ScalarColumns(own, steps, logged_at.view(np.int64), values))
        last_step = max((int(piece.steps.max(initial=0)) for piece in self._pieces), default=0)
        last_time = max((int(piece.microseconds.max(initial=0)) for piece in self._pieces), default=0)
        ends = last_step, max(last_time // 1000 - start_time, 0)
        self.summaries = {
            ChartKey("scalar", name): summary_of(count, *ends, 0, {"superseded": left_out})
            for name, count, left_out in zip(
                names, np.bincount(codes, minlength=len(names)).tolist(), lost, strict=True
            )
        }

    def values(self, key: ChartKey) -> RunValues:
        if key not in self._picked:
            found = [_NO_COLUMNS]
            for piece in self._pieces:
                rows = np.flatnonzero(piece.codes == self._names.index(key.name))
                found.append(_ScalarColumns._make(column[rows] for column in piece))
            _, steps, microseconds, values = map(np.concatenate, zip(*found, strict=True))
            self._picked[key] = RunValues(steps, np.maximum(microseconds // 1000 - self._start_time, 0), values)
        return self._picked[key]


class ScalarCharts(ChartSource):
    """Answers for the charts of scalars, from all of the store's, which it keeps."""

    def __init__(self, setup: WorkerSetup) -> None:
        index = RunIndex(setup.store, _TABLES, partial(_read, setup.store))
        super().__init__(index)
        index.refresh()  # while the user's browser starts
        Thread(target=_pick_first_charts, args=[list(index.runs.values())], daemon=True).start()


def _pick_first_charts(runs: list[_RunScalars]) -> None:
    """Get the values of the charts on the first screen ready, while the page still waits for the episodes."""
    for key in sorted({key for run in runs for key in run.summaries})[:_CHARTS_AT_FIRST]:
        for run in runs:
            if key in run.summaries:
                run.values(key).on("step")


def _read(store: Source, sources: Sources, run_ids: list[str]) -> RunBatch[_RunScalars]:
    starts = records_by_run(sources.tables["run_starts"], ["started_at"])
    resumed = records_by_run(sources.tables["run_resumes"], []).keys() & run_ids
    columns = [*_CODED, "global_step", "logged_at", "value", *(["attempt"] if resumed else [])]
    pieces = defaultdict(list)
    for file in sources.tables["scalars"]:
        for rows in pieces_of(file, columns, _CODED):
            for run_id, own in split_by(rows, rows["run_id"]):
                pieces[run_id].append(own)
    limits, runs = _first_superseded(store, sorted(resumed)), {}
    for run_id in starts.keys() & run_ids:
        start_time = milliseconds(starts[run_id][0]["started_at"])
        runs[run_id] = _RunScalars(pa.concat_tables(pieces.pop(run_id, [_NO_SCALARS])), start_time, limits[run_id])
    return RunBatch(runs, sources.left_out)


def _first_superseded(store: Source, run_ids: list[str]) -> Mapping[str, _Limits]:
    limits: defaultdict[str, _Limits] = defaultdict(dict)
    if run_ids:
        with open_database([store], _FIRST_SUPERSEDED, run_ids) as database:
            for run_id, name, attempt, step in zip(
                *database.table(_FIRST_SUPERSEDED).to_pydict().values(), strict=True
            ):
                limits[run_id].setdefault(name, []).append((attempt, step))
    return limits
