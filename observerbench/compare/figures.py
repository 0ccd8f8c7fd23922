"""The plots on a comparison's page, each as SVG. An arm has one colour throughout, that of its place in `arms`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from observerbench import plots
from observerbench.compare.across import ScoreTable
from observerbench.compare.aggregates import performance_profile
from observerbench.compare.bootstrap import Interval
from observerbench.compare.curves import RunCurve, curve_over_seeds
from observerbench.compare.scores import Aggregate, Improvement, Score

_MOST_DOTS = 300
_LABEL_WIDTH = 22
_THRESHOLDS = 201
_BINS = 60
_SIZE = 4.8, 3.0


class _Strip(NamedTuple):
    """One arm's row in a plot: its values as dots, and an estimate with its interval."""

    arm: str
    values: list[float]
    interval: Interval


def values_plot(scores: Sequence[Score], arms: list[str]) -> bytes:
    """Plot each arm's values of one metric."""
    return _strips([_Strip(one.arm, one.values, Interval(one.mean, one.low, one.high)) for one in scores], arms)


def differences_plot(scores: Sequence[Score], arms: list[str]) -> bytes:
    """Plot each arm's differences from the baseline in one metric."""
    strips = [
        _Strip(one.arm, one.differences, Interval(one.difference, one.difference_low, one.difference_high))
        for one in scores[1:]
    ]
    return _strips([_Strip(scores[0].arm, [], Interval(0, None, None)), *strips], arms, mark=0)


def estimates_plot(estimates: Sequence[Aggregate | Improvement], arms: list[str], mark: float | None = None) -> bytes:
    """Plot one statistic of each arm with its interval, and a line at `mark`."""
    return _strips([_Strip(one.arm, [], Interval(one.value, one.low, one.high)) for one in estimates], arms, mark)


def profile_plot(table: ScoreTable, arms: list[str]) -> bytes:
    """Plot the share of each arm's runs above each normalised score.

    The axis ends before the highest twentieth of the scores, as a few Atari games have scores of many times a human's.
    """
    scores = np.concatenate([task for tasks in table.scores.values() for task in tasks])
    thresholds = np.linspace(min(0, scores.min()), max(1, np.quantile(scores, 0.95, method="higher")), _THRESHOLDS)
    with plots.new_figure(*_SIZE) as figure:
        axes = figure.subplots()
        for arm, tasks in table.scores.items():
            _band(axes, thresholds, *performance_profile(tasks, thresholds), plots.colour(arms.index(arm)))
        axes.set(xlabel="normalised score", ylabel="share of runs above it", ylim=(-0.02, 1.02))
        axes.grid()
        return plots.render(figure, "svg")


def curves_plot(runs: Mapping[str, Sequence[RunCurve]], arms: list[str]) -> bytes:
    """Plot each arm's learning curve over its seeds in one game."""
    width = max(run.last_step for own in runs.values() for run in own) // _BINS + 1
    with plots.new_figure(*_SIZE) as figure:
        axes = figure.subplots()
        for arm, own in runs.items():
            curve = curve_over_seeds(own, width)
            _band(axes, curve.steps, curve.mean, curve.low, curve.high, plots.colour(arms.index(arm)))
        axes.set(xlabel="global step")
        axes.locator_params(nbins=5)
        axes.grid()
        return plots.render(figure, "svg")


def _band(axes: Any, x: Any, y: Any, low: Any, high: Any, colour: str) -> None:
    if low is not None:
        axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.plot(x, y, color=colour, linewidth=1.8, marker="o" if len(x) == 1 else None)


def _strips(strips: Sequence[_Strip], arms: list[str], mark: float | None = None) -> bytes:
    with plots.new_figure(_SIZE[0], 0.5 + 0.5 * len(strips)) as figure:
        axes = figure.subplots()
        for row, strip in enumerate(strips):
            _strip(axes, row, strip.values, strip.interval, plots.colour(arms.index(strip.arm)))
        if mark is not None:
            axes.axvline(mark, color=plots.colour(0), linewidth=1.2, linestyle=(0, (3, 2)))
        axes.set_yticks(range(len(strips)), [_short(strip.arm) for strip in strips])
        axes.set_ylim(len(strips) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=5)
        axes.tick_params(length=0, pad=6)
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
        return plots.render(figure, "svg")


def _strip(axes: Any, row: int, values: list[float], interval: Interval, colour: str) -> None:
    # Evenly spaced ranks keep the spread of a long run, and keep the page small.
    dots = np.sort(values)[np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).astype(int)]
    jitter = np.random.default_rng(row).uniform(-0.27, 0.27, len(dots))
    if len(dots) > 1:
        axes.scatter(dots, row + jitter, s=16, color=colour, alpha=0.35, linewidths=0)
    if interval.low is not None:
        axes.plot([interval.low, interval.high], [row, row], color=colour, linewidth=3, solid_capstyle="round")
    if interval.mean is not None:
        axes.plot(interval.mean, row, "o", color=colour, markersize=8, markeredgecolor="white", markeredgewidth=1.4)


def _short(label: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in label)  # XML has no control characters
    half = _LABEL_WIDTH // 2
    return text if len(text) <= _LABEL_WIDTH else f"{text[: half - 1]}…{text[-half:]}"
