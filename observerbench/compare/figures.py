"""The plots of one metric: each arm's values, and its differences from the baseline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from observerbench import plots
from observerbench.compare.bootstrap import Interval
from observerbench.compare.result import Score

_MOST_DOTS = 300
_LABEL_WIDTH = 22


def values_plot(scores: Sequence[Score]) -> bytes:
    rows = [(each.values, Interval(each.mean, each.low, each.high)) for each in scores]
    return _strips(scores, rows, from_zero=False)


def differences_plot(scores: Sequence[Score]) -> bytes:
    rows = [(each.differences, Interval(each.difference, each.difference_low, each.difference_high)) for each in scores]
    return _strips(scores, [([], Interval(0, None, None)), *rows[1:]], from_zero=True)


def _strips(scores: Sequence[Score], rows: list[tuple[list[float], Interval]], *, from_zero: bool) -> bytes:
    with plots.new_figure(4.8, 0.5 + 0.5 * len(rows)) as figure:
        axes = figure.subplots()
        for index, (values, interval) in enumerate(rows):
            _strip(axes, index, values, interval)
        if from_zero:
            axes.axvline(0, color=plots.colour(0), linewidth=1.2, linestyle=(0, (3, 2)))
        axes.set_yticks(range(len(rows)), [_short(score.arm) for score in scores])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=5)
        axes.tick_params(length=0, pad=6)
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
        return plots.render(figure, "svg")


def _strip(axes: Any, row: int, values: list[float], interval: Interval) -> None:
    colour = plots.colour(row)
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
