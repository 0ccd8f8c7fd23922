"""A chart's lines, thinned to what it can draw without losing the values that stand out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from operator import itemgetter
from statistics import median_high
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.compare.curves import RunCurve, curve_over_seeds
from observerbench.schemas.events.episodes import episode_id_of

Axis = Literal["step", "time"]
NO_TIME = np.iinfo(np.int64).min

_MOST_BINS, _FEWEST_BINS = 300, 40
_BINS_IN_ALL = 1000
_MOST_BINS_WITH_A_BAND = 120  # each takes a bootstrap
_EPISODES_IN_A_BIN = 4
_DOTS_IN_ALL, _FEWEST_DOTS = 600, 4
_FEW_LINES = 4
_SPIKE_DEVIATIONS = 6


class _OnAxis(NamedTuple):
    """Some of a run's values in the order of `x`. `rows` has their places in the whole, unless they are all of it."""

    x: NDArray[np.int64]
    values: NDArray[np.float64]
    rows: NDArray[np.intp] | None

    def row(self, place: int) -> int:
        return place if self.rows is None else int(self.rows[place])


class _FiniteAndOthers(NamedTuple):
    finite: _OnAxis
    others: _OnAxis


@dataclass(frozen=True)
class RunValues:
    """What one run has for one chart: values, each with its global step and its milliseconds since the run began.

    `episodes` has the number of each value's episode, if it is of one. `last_step` is how far the run got, where that
    may be beyond its last value. `left_out` counts the values that belong to the chart and cannot be drawn, by reason.
    """

    steps: NDArray[np.int64]
    times: NDArray[np.int64]
    values: NDArray[np.float64]
    episodes: NDArray[np.int64] | None = None
    last_step: int = 0
    left_out: Mapping[str, int] = field(default_factory=dict)

    def on(self, axis: Axis) -> _FiniteAndOthers:
        return self._by_step if axis == "step" else self._by_time

    @property
    def summary(self) -> dict[str, Any]:
        last_step, last_time = int(self.steps.max(initial=0)), int(self.times.max(initial=0))
        untimed = int(np.count_nonzero(self.times == NO_TIME))
        return summary_of(len(self.values), last_step, last_time, untimed, self.left_out)

    @cached_property
    def _by_step(self) -> _FiniteAndOthers:
        return self._ordered(self.steps)

    @cached_property
    def _by_time(self) -> _FiniteAndOthers:
        return self._ordered(self.times)

    def _ordered(self, x: NDArray[np.int64]) -> _FiniteAndOthers:
        def part(chosen: NDArray[np.bool_]) -> _OnAxis:
            if chosen.all() and (x[1:] >= x[:-1]).all():  # as most scalars are, and they are too many to copy
                return _OnAxis(x, self.values, None)
            rows = np.flatnonzero(chosen)
            rows = rows[x[rows].argsort(kind="stable")]
            return _OnAxis(x[rows], self.values[rows], rows)

        placed, finite = x != NO_TIME, np.isfinite(self.values)
        return _FiniteAndOthers(part(placed & finite), part(placed & ~finite))


def summary_of(count: int, step: int, time: int, untimed: int, left_out: Mapping[str, int]) -> dict[str, Any]:
    """Return what a page needs of a run before it asks for a chart. `step` and `time` are how far the axes must go."""
    reasons = {reason: some for reason, some in left_out.items() if some}
    return {"count": count, "step": step, "time": time, "untimed": untimed, "left_out": reasons}


def chart_of(lines: Sequence[Mapping[str, RunValues]], axis: Axis, window: range) -> dict[str, Any]:
    """Thin each line, given as its runs' values by their ids, over a `window` of the axis.

    A line has `x` and `y` for each bin of `width`, and for several runs also `low`, `high` and `runs`. Each is
    a first and a stop in `numbers`, the bytes of little-endian doubles. Its `dots` are single values, and `not_finite`
    has each bin's first value that is NaN or infinite.
    """
    width = _bin_width(lines, axis, window)
    edges = np.arange(window.start // width, (window.stop - 1) // width + 2) * width
    with np.errstate(all="ignore"):  # an empty bin has no mean, and values near the greatest double add up to infinity
        bins = _Bins([(run_id, run) for runs in lines for run_id, run in runs.items()], axis, edges)
        firsts = np.cumsum([0, *map(len, lines)])
        dots = _dots(bins, firsts)
        shapes = [bins.line(range(*rows)) for rows in pairwise(firsts.tolist())]
    arrays = [values for shape in shapes for values in shape.values()]
    places = pairwise(accumulate(map(len, arrays), initial=0))
    drawn = [
        {**{name: next(places) for name in shape}, "dots": own, **_not_finite(runs, axis, edges)}
        for runs, shape, own in zip(lines, shapes, dots, strict=True)
    ]
    return {"width": width, "lines": drawn, "numbers": np.concatenate(arrays, dtype="<f8").tobytes()}


def _bin_width(lines: Sequence[Mapping[str, RunValues]], axis: Axis, window: range) -> int:
    """Choose a round width. It is wider where there are many lines, or too few episodes for a mean to say much."""
    bins = _BINS_IN_ALL // max(len(lines), 1)
    if any(len(runs) > 1 for runs in lines):
        bins = min(bins, _MOST_BINS_WITH_A_BAND)
    of_episodes = [run.on(axis).finite.x for runs in lines for run in runs.values() if run.episodes is not None]
    if of_episodes:
        counts = [int(x.searchsorted(window.stop) - x.searchsorted(window.start)) for x in of_episodes]
        bins = min(bins, median_high(list(filter(None, counts)) or [0]) // _EPISODES_IN_A_BIN)
    least = len(window) / min(max(bins, _FEWEST_BINS), _MOST_BINS)
    power: int = 10 ** (len(str(int(least))) - 1)
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


class _Bins:
    """The finite values of some runs between `edges`, summed up in tables with a row for each run."""

    def __init__(self, runs: Sequence[tuple[str, RunValues]], axis: Axis, edges: NDArray[np.int64]) -> None:
        self.runs, self.axis, self.edges = runs, axis, edges
        self.finite = [run.on(axis).finite for _, run in runs]
        self.cuts = np.array([found.x.searchsorted(edges) for found in self.finite]).reshape(len(runs), len(edges))
        self.counts = np.diff(self.cuts)
        tables = np.zeros((5, *self.counts.shape))
        for row, ((x, values, _), cuts) in enumerate(zip(self.finite, self.cuts, strict=True)):
            inside, offsets = slice(cuts[0], cuts[-1]), cuts[cuts < cuts[-1]] - cuts[0]
            own, values = tables[:, row, : len(offsets)], values[inside]
            own[0] = np.add.reduceat(x[inside], offsets)
            own[1] = np.add.reduceat(values, offsets)
            own[2] = np.add.reduceat(values * values, offsets)
            own[3] = np.minimum.reduceat(values, offsets)
            own[4] = np.maximum.reduceat(values, offsets)
        x_sums, self.sums, self.squares = np.where(self.counts > 0, tables[:3], 0)
        self.extremes = np.where(self.counts > 0, [-tables[3], tables[4]], -np.inf)  # the lowest are negated
        self._middles, self._means = x_sums / self.counts, self.sums / self.counts

    def line(self, rows: range) -> dict[str, NDArray[Any]]:
        """Return the line of some runs. It goes beyond each end of the bins, so that it runs on to a chart's edges."""
        filled = [row for row in rows if len(self.finite[row].x)]
        if len(filled) < 2:
            return dict(zip("xy", self._points(filled[0]) if filled else np.empty((2, 0)), strict=True))
        width = int(self.edges[1] - self.edges[0])
        window = range(max(int(self.edges[0]) - width, 0), int(self.edges[-1]) + width)
        curve = curve_over_seeds([self._run_curve(row) for row in filled], width, window)
        return dict(zip(("x", "y", "low", "high", "runs"), curve, strict=True))

    def dot(self, row: int, place: int) -> dict[str, Any]:
        return _dot(*self.runs[row], self.axis, self.finite[row].row(place))

    def _points(self, row: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the mean x and the mean value of each bin that has any, and of the nearest such bin on each side."""
        (x, values, _), filled = self.finite[row], self.counts[row] > 0
        first, stop, width = self.cuts.item(row, 0), self.cuts.item(row, -1), self.edges.item(1) - self.edges.item(0)
        points = [np.array([self._middles[row, filled], self._means[row, filled]])]
        if first > 0:
            before = slice(x.searchsorted(x.item(first - 1) // width * width), first)
            points.insert(0, _mean_point(x[before], values[before]))
        if stop < len(x):
            after = slice(stop, x.searchsorted((x.item(stop) // width + 1) * width))
            points.append(_mean_point(x[after], values[after]))
        middles, means = np.concatenate(points, axis=1)
        return middles, means

    def _run_curve(self, row: int) -> RunCurve:
        middles, means = self._points(row)
        last_step = self.runs[row][1].last_step if self.axis == "step" else 0
        return RunCurve(middles.astype(np.int64), means, max(last_step, self.finite[row].x.item(-1)))


def _mean_point(x: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([[np.add.reduce(x) / len(x)], [np.add.reduce(values) / len(x)]])


def _dots(bins: _Bins, firsts: NDArray[np.intp]) -> list[list[dict[str, Any]]]:
    """Choose the single values to draw with each line, whose runs begin at those rows.

    They are all of them if there is room, or else those of the bins' lowest and highest that lie farthest from their
    surroundings. Where even those would crowd the chart, they are only the spikes.
    """
    lines = len(firsts) - 1
    most = max(_DOTS_IN_ALL // lines, _FEWEST_DOTS)
    with_runs = np.flatnonzero(np.diff(firsts))
    if not len(with_runs):
        return [[] for _ in range(lines)]
    counts, sums, squares = (
        np.add.reduceat(table, firsts[with_runs]) for table in (bins.counts, bins.sums, bins.squares)
    )
    means = sums / counts
    level, spread = _local_median(means), _local_median(np.sqrt(np.maximum(squares / counts - means**2, 0)))
    distances = np.maximum.reduceat(bins.extremes, firsts[with_runs], axis=1) + np.array([level, -level])
    below, above = np.where(counts > 0, distances / np.fmax(spread, 1e-9 * np.abs(level) + 1e-300), -np.inf)
    deviations = np.hstack([below, above])
    is_crowded = (np.diff(firsts)[with_runs] > 1) | (lines > _FEW_LINES)
    is_chosen = deviations > np.where(is_crowded, _SPIKE_DEVIATIONS, -np.inf)[:, None]
    chosen: list[set[tuple[int, int]]] = [set() for _ in range(lines)]
    for place in np.flatnonzero(is_chosen.any(axis=1) | (counts.sum(axis=1) <= most)).tolist():
        line = with_runs[place]
        rows = range(firsts[line], firsts[line + 1])
        if counts[place].sum() <= most:
            chosen[line] = {(row, at) for row in rows for at in range(bins.cuts[row, 0], bins.cuts[row, -1])}
            continue
        ranked = np.argsort(-deviations[place], kind="stable")[:most]
        for side, number in (divmod(one, counts.shape[1]) for one in ranked[is_chosen[place, ranked]].tolist()):
            row = rows[bins.extremes[side, rows.start : rows.stop, number].argmax()]
            values = bins.finite[row].values[(first := bins.cuts.item(row, number)) : bins.cuts[row, number + 1]]
            chosen[line].add((row, first + int(values.argmax() if side else values.argmin())))
    return [sorted((bins.dot(*one) for one in sorted(some)), key=itemgetter("x")) for some in chosen]


def _local_median(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the median of each bin's value and its two neighbours', as a spike drags its own bin's along.

    A bin that lacks one neighbour has the other twice.
    """
    padded = np.pad(table, ((0, 0), (1, 1)), constant_values=np.nan)
    before, after = padded[:, :-2], padded[:, 2:]
    median: NDArray[np.float64] = np.fmax(np.fmin(before, after), np.fmin(np.fmax(before, after), table))
    return median


def _not_finite(runs: Mapping[str, RunValues], axis: Axis, edges: NDArray[np.int64]) -> dict[str, Any]:
    marks: dict[int, dict[str, Any]] = {}
    count = 0
    for run_id, run in runs.items():
        if len((others := run.on(axis).others).x):
            cuts = others.x.searchsorted(edges)
            count += int(cuts[-1] - cuts[0])
            for number in np.flatnonzero(cuts[1:] > cuts[:-1]).tolist():
                mark = _dot(run_id, run, axis, others.row(int(cuts[number])))
                if number not in marks or mark["x"] < marks[number]["x"]:
                    marks[number] = mark
    return {"not_finite": [marks[number] for number in sorted(marks)], "not_finite_count": count}


def _dot(run_id: str, run: RunValues, axis: Axis, row: int) -> dict[str, Any]:
    step = run.steps.item(row)
    dot = {"x": step if axis == "step" else run.times.item(row), "y": run.values.item(row), "step": step, "run": run_id}
    return dot if run.episodes is None else dot | {"episode": episode_id_of(run_id, run.episodes.item(row))}
