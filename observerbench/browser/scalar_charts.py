"""The charts of the scalars that learners logged.

Their values are read straight from the files, which takes a third as long as through the view `scalars`. That view
still says which of them are superseded.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from observerbench.browser.chart_tasks import ChartKey
from observerbench.browser.charts import ChartSource, RunCharts
from observerbench.browser.curves import RunValues
from observerbench.browser.run_index import RunBatch, RunIndex, rows_by_code
from observerbench.browser.workers import WorkerSetup
from observerbench.query.database import open_database
from observerbench.query.sources import gather
from observerbench.storage.sources.source import Source
from observerbench.storage.table_file import TableFile

_FIRST_SUPERSEDED = "select run_id, name, attempt, min(global_step) from scalars where superseded group by all"
_TEXTS = ["run_id", "name"]


class _ScalarColumns(NamedTuple):
    """Some values of one name in one run. `times` are milliseconds of the epoch."""

    attempts: NDArray[np.int64]
    steps: NDArray[np.int64]
    times: NDArray[np.int64]
    values: NDArray[np.float64]


class ScalarCharts(ChartSource[RunCharts]):
    def __init__(self, setup: WorkerSetup) -> None:
        super().__init__(RunIndex(setup.store, _read, batch=100))
        self._index.refresh()  # while the user's browser starts


def _read(store: Source, run_ids: list[str]) -> RunBatch[RunCharts]:
    pieces: defaultdict[tuple[str, str], list[_ScalarColumns]] = defaultdict(list)
    with store.pinned():
        sources = gather([store], {"scalars", "run_starts", "run_resumes"}, run_ids, tallies=False)
        starts = {
            start["run_id"]: int(1000 * start["started_at"].timestamp())
            for file in sources.tables["run_starts"]
            for start in _whole(file, ["run_id", "started_at"]).to_pylist()
        }
        resumed = {name for file in sources.tables["run_resumes"] for name in _whole(file, ["run_id"])[0].to_pylist()}
        for file in sources.tables["scalars"]:
            for owner, logged in _by_run_and_name(file):
                pieces[owner].append(logged)
    runs = {run_id: RunCharts({}) for run_id in run_ids if run_id in starts}
    joined = {
        owner: _ScalarColumns(*map(np.concatenate, zip(*pieces.pop(owner), strict=True))) for owner in list(pieces)
    }
    limits = _first_superseded(store, sorted(resumed & runs.keys()))
    for (run_id, name), (attempts, steps, times, values) in joined.items():
        if run_id in runs:
            superseded = np.zeros(len(steps), bool)
            for attempt, step in limits[run_id, name]:
                superseded |= (attempts == attempt) & (steps >= step)
            standing = ~superseded if superseded.any() else slice(None)
            times = np.maximum(times[standing] - starts[run_id], 0)
            left_out = {"superseded": int(superseded.sum())}
            charted = RunValues(steps[standing], times, values[standing], left_out=left_out)
            runs[run_id].charts[ChartKey("scalar", name)] = charted
    return RunBatch(runs, sources.unreadable)


def _whole(file: TableFile, columns: list[str]) -> pa.Table:
    parquet = pq.ParquetFile(pa.BufferReader(file.loaded().memory), read_dictionary=[n for n in _TEXTS if n in columns])
    return parquet.read(columns, use_threads=False)


def _by_run_and_name(file: TableFile) -> Iterator[tuple[tuple[str, str], _ScalarColumns]]:
    table = _whole(file, [*_TEXTS, "attempt", "global_step", "logged_at", "value"])
    owners, names = (table[name].combine_chunks() for name in _TEXTS)
    times = table["logged_at"].to_numpy().astype("datetime64[ms]").view(np.int64)
    columns = table["attempt"].to_numpy(), table["global_step"].to_numpy(), times, table["value"].to_numpy()
    run_ids, known = owners.dictionary.to_pylist(), names.dictionary.to_pylist()
    codes = owners.indices.to_numpy().astype(np.int64) * len(known) + names.indices.to_numpy()
    for code, rows in rows_by_code(codes).items():
        yield (run_ids[code // len(known)], known[code % len(known)]), _ScalarColumns(*(one[rows] for one in columns))


def _first_superseded(store: Source, run_ids: list[str]) -> defaultdict[tuple[str, str], list[tuple[int, int]]]:
    """Return, by run and name, each attempt with the step from which on its values are superseded."""
    limits = defaultdict(list)
    if run_ids:
        with open_database([store], _FIRST_SUPERSEDED, run_ids) as database:
            for run_id, name, *limit in zip(*database.table(_FIRST_SUPERSEDED).to_pydict().values(), strict=True):
                limits[run_id, name].append((limit[0], limit[1]))
    return limits
