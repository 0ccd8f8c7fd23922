"""A comparison as one HTML file that needs no network and runs no script. All users' text is escaped."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from observerbench import plots
from observerbench.compare.bootstrap import ENOUGH_VALUES, RESAMPLES, Interval
from observerbench.compare.result import Comparison, Score
from observerbench.compare.wording import by_ending, score_cells
from observerbench.storage.disk import write_whole

_RUNS_SHOWN = 4
_CHECKED = "Of the task's settings and the seeds that the runs record, none differs between the arms."


def save_comparison(comparison: Comparison, path: Path) -> None:
    assets, arms = files("observerbench.compare") / "assets", comparison.arms
    names = [arm.label for arm in arms]
    others = ", ".join(names[1:]) if len(names) <= 4 else f"{len(names) - 1} others"
    page = Template((assets / "compare.html").read_text("utf-8")).substitute(
        style=(assets / "compare.css").read_text("utf-8"),
        title=escape(f"{others} against {names[0]}" if others else names[0]),
        tasks=escape(", ".join(dict.fromkeys(arm.task for arm in arms))),
        verdict=_verdict(comparison),
        arms=_arms(comparison),
        sections="\n".join(_section(heading, scores) for heading, scores in by_ending(comparison).items()),
        resamples=f"{RESAMPLES:,}",
    )
    write_whole(path, page.encode())


def _verdict(comparison: Comparison) -> str:
    notes = f'<ul class="notes">{_items(comparison.notes)}</ul>' if comparison.notes else ""
    if not comparison.comparable:
        reasons = _items(comparison.reasons)
        return f'<div class="verdict no"><strong>Not comparable.</strong><ul>{reasons}</ul></div>{notes}'
    if len(comparison.arms) == 1:
        return notes
    return f'<p class="verdict yes"><strong>Comparable.</strong> {_CHECKED}</p>{notes}'


def _arms(comparison: Comparison) -> str:
    rows = []
    for index, arm in enumerate(comparison.arms):
        more = len(arm.run_ids) - _RUNS_SHOWN
        runs = ", ".join(arm.run_ids[:_RUNS_SHOWN]) + (f" and {more} more" if more > 0 else "")
        rows.append(_row(index, arm.label, [arm.task, runs, f"{arm.finished:,}", f"{arm.unfinished:,}"]))
    return _table(["task", "runs", "finished", "unfinished"], rows)


def _section(heading: str, scores: list[Score]) -> str:
    cards = (_card(metric, list(group)) for metric, group in groupby(scores, lambda score: score.metric))
    return f"<h2>{heading}</h2>\n{''.join(cards)}"


def _card(metric: str, scores: list[Score]) -> str:
    figures = _figure(values_plot(scores), "Each value, with the mean and its interval")
    if any(score.pairs for score in scores):
        figures += _figure(differences_plot(scores), f"Each seed or scored episode, minus the same of {scores[0].arm}")
    rows = [_row(index, score.arm, score_cells(score).values()) for index, score in enumerate(scores)]
    findings = "".join(f'<p class="finding">{escape(text)}</p>' for text in _findings(scores))
    table = _table(list(score_cells(scores[0])), rows)
    return f'<section><h3>{escape(metric)}</h3>{findings}<div class="plots">{figures}</div>{table}</section>\n'


def _findings(scores: list[Score]) -> Iterable[str]:
    for score in scores:
        low, high = score.difference_low, score.difference_high
        if score.pairs >= ENOUGH_VALUES and low is not None and high is not None and (low > 0 or high < 0):
            side = "higher" if low > 0 else "lower"
            yield f"{score.arm} is {side} than {scores[0].arm}: the interval of the difference excludes zero."


def _figure(svg: bytes, caption: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return f'<figure><figcaption>{escape(caption)}</figcaption><img src="{source}" alt="{escape(caption)}"></figure>'


def _table(columns: Sequence[str], rows: Sequence[str]) -> str:
    head = "".join(f"<th>{name}</th>" for name in ["arm", *columns])
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table></div>'


def _row(index: int, label: str, cells: Iterable[str]) -> str:
    name = (
        f'<i style="background:{plots.colour(index)}"></i>{escape(label)}{"" if index else " <small>baseline</small>"}'
    )
    return f"<tr><th>{name}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"


def _items(texts: Sequence[str]) -> str:
    return "".join(f"<li>{escape(text)}</li>" for text in texts)


_MOST_DOTS = 300
_LABEL_WIDTH = 22


def values_plot(scores: Sequence[Score]) -> bytes:
    """Plot each arm's values of one metric, as SVG."""
    rows = [(each.values, Interval(each.mean, each.low, each.high)) for each in scores]
    return _strips(scores, rows, from_zero=False)


def differences_plot(scores: Sequence[Score]) -> bytes:
    """Plot each arm's differences from the baseline in one metric, as SVG."""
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
