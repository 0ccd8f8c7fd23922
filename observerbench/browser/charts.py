"""The two questions that a page asks of any source of charts: which charts there are, and what one of them draws."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from xxhash import xxh3_64_hexdigest

from observerbench.browser.chart_tasks import ChartKey
from observerbench.browser.curves import RunValues, chart_of
from observerbench.browser.queries import ChartQuery, OfRuns
from observerbench.browser.run_index import RunIndex
from observerbench.pictures.wire import to_json


class Charted(Protocol):
    """What is kept of one run."""

    @property
    def charts(self) -> Mapping[ChartKey, RunValues]: ...


class RunCharts(NamedTuple):
    """A run of which only the charts are kept."""

    charts: dict[ChartKey, RunValues]


C = TypeVar("C", bound=Charted)
_NO_CHART = ChartKey("", "")


class ChartSource(Generic[C]):
    """Answers from an index of the runs, which it brings up to date whenever it is asked for the list."""

    def __init__(self, index: RunIndex[C]) -> None:
        self._index = index
        self._keys: dict[str, ChartKey] = {}

    def catalog(self, query: OfRuns) -> str:
        return to_json(self._catalog(query))

    def chart(self, query: ChartQuery) -> str:
        """Thin a chart. A run that has nothing for it, or that has been removed, is left out of its line."""
        if query.chart not in self._keys:  # this process was started again, after the page got its list
            self._catalog(OfRuns(query.lines.replace(".", ",")))
        runs, key = self._index.runs, self._keys.get(query.chart, _NO_CHART)
        lines = [
            {run_id: runs[run_id].charts[key] for run_id in line if run_id in runs and key in runs[run_id].charts}
            for line in query.run_lines
        ]
        return to_json(chart_of(lines, query.axis, query.window))

    def _catalog(self, query: OfRuns) -> dict[str, Any]:
        index, wanted = self._index, query.names
        index.refresh(wanted)
        members: defaultdict[ChartKey, dict[str, Any]] = defaultdict(dict)
        for run_id, run in sorted(index.runs.items()):
            if not wanted or run_id in wanted:
                for key, values in run.charts.items():
                    members[key][run_id] = values.summary
        self._keys |= {_id_of(key): key for key in members}
        charts = [
            {"id": _id_of(key), **key._asdict(), "task": key.task._asdict(), "runs": runs}
            for key, runs in sorted(members.items())
        ]
        return {"charts": charts, "unreadable": index.unreadable, "waiting": index.waiting}


def _id_of(key: ChartKey) -> str:
    return xxh3_64_hexdigest(ascii(key).encode())
