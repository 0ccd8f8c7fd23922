"""The two questions that a page asks of any source of charts: which charts there are, and what one of them draws."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Protocol

from xxhash import xxh3_64_hexdigest

from observerbench.browser.chart_tasks import ChartKey
from observerbench.browser.curves import RunValues, chart_of
from observerbench.browser.queries import ChartQuery, OfRuns
from observerbench.pictures.wire import to_json


class Charted(Protocol):
    """What is kept of one run: the `summaries` of its charts, and the values of any of those."""

    @property
    def summaries(self) -> Mapping[ChartKey, dict[str, Any]]: ...

    def values(self, key: ChartKey) -> RunValues: ...


class RunCharts:
    """A run whose charts are all at hand."""

    def __init__(self, charts: dict[ChartKey, RunValues]) -> None:
        self.charts = charts

    @cached_property
    def summaries(self) -> dict[ChartKey, dict[str, Any]]:
        return {key: values.summary for key, values in self.charts.items()}

    def values(self, key: ChartKey) -> RunValues:
        return self.charts[key]


class ChartIndex(Protocol):
    """What has been read of each run. `unreadable` says why a run is left out, and `waiting` counts the unread."""

    unreadable: dict[str, str]
    waiting: int

    @property
    def runs(self) -> Mapping[str, Charted]: ...

    def refresh(self, wanted: Collection[str] = ()) -> None: ...


_NO_CHART = ChartKey("", "")


class ChartSource:
    """Answers from an index of the runs, which it brings up to date whenever it is asked for the list."""

    def __init__(self, index: ChartIndex) -> None:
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
            {run_id: runs[run_id].values(key) for run_id in line if run_id in runs and key in runs[run_id].summaries}
            for line in query.run_lines
        ]
        return to_json(chart_of(lines, query.axis, query.window))

    def _catalog(self, query: OfRuns) -> dict[str, Any]:
        index, wanted = self._index, query.names
        index.refresh(wanted)
        members: defaultdict[ChartKey, dict[str, Any]] = defaultdict(dict)
        for run_id, run in sorted(index.runs.items()):
            if not wanted or run_id in wanted:
                for key, summary in run.summaries.items():
                    members[key][run_id] = summary
        self._keys |= {_id_of(key): key for key in members}
        charts = [
            {"id": _id_of(key), **key._asdict(), "task": key.task._asdict(), "runs": runs}
            for key, runs in sorted(members.items())
        ]
        return {"charts": charts, "unreadable": index.unreadable, "waiting": index.waiting}


def _id_of(key: ChartKey) -> str:
    return xxh3_64_hexdigest(ascii(key).encode())
