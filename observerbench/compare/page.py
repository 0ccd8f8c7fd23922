"""A comparison as one HTML file that needs no network and runs no script. All users' text is escaped."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from string import Template

from observerbench import plots
from observerbench.compare import figures
from observerbench.compare.aggregates import AGGREGATE_RESAMPLES
from observerbench.compare.bootstrap import ENOUGH_VALUES, RESAMPLES
from observerbench.compare.curves import RunCurve
from observerbench.compare.result import Comparison
from observerbench.compare.runs import ComparisonReport
from observerbench.compare.scores import Score
from observerbench.compare.tables import WideRow, by_ending, game_rows, score_cells, spans_games, statistic_rows
from observerbench.compare.wording import STATISTIC_NAMES
from observerbench.storage.disk import write_whole

_RUNS_SHOWN = 4
_CHECKED = "The runs record no difference in the task's settings, or in the seeds that are paired."


def save_comparison(report: ComparisonReport, path: Path) -> None:
    comparison = report.comparison
    assets, arms = files("observerbench.compare") / "assets", comparison.arms
    names = [arm.label for arm in arms]
    others = ", ".join(names[1:]) if len(names) <= 4 else f"{len(names) - 1} others"
    sections = [_across(report, names), _curves(report, names)]
    for heading, scores in by_ending(comparison.scores).items():
        sections.append(_scores(heading, scores, names, by_game=spans_games(comparison.scores)))
    page = Template((assets / "compare.html").read_text("utf-8")).substitute(
        style=(assets / "compare.css").read_text("utf-8"),
        title=escape(f"{others} against {names[0]}" if others else names[0]),
        tasks=escape(", ".join(dict.fromkeys(arm.task for arm in arms))),
        verdict=_verdict(comparison),
        arms=_arms(comparison),
        sections="\n".join(sections),
        resamples=f"{RESAMPLES:,}",
        aggregate_resamples=f"{AGGREGATE_RESAMPLES:,}",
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
        rows.append(_row(_swatch(index, arm.label), [arm.task, runs, f"{arm.finished:,}", f"{arm.unfinished:,}"]))
    return _table(["arm", "task", "runs", "finished", "unfinished"], rows)


def _across(report: ComparisonReport, arms: list[str]) -> str:
    """Return the statistics across games of each metric that has any, with their plots."""
    comparison, cards = report.comparison, []
    for metric in report.headline_metrics:
        aggregates = [one for one in comparison.aggregates if one.metric == metric]
        improvements = [one for one in comparison.improvements if one.metric == metric]
        drawn = [
            _figure(figures.estimates_plot(own, arms), name)
            for statistic, name in STATISTIC_NAMES.items()
            if (own := [one for one in aggregates if one.statistic == statistic])
        ]
        for table in report.normalised:
            if table.metric == metric:
                drawn.append(_figure(figures.profile_plot(table, arms), "Performance profile"))
        if improvements:
            caption = f"Probability of improvement on {arms[0]}"
            drawn.append(_figure(figures.estimates_plot(improvements, arms, mark=0.5), caption))
        if drawn:
            cards.append(_card(metric, drawn, _wide_table("statistic", statistic_rows(aggregates, improvements), arms)))
    return _section("Across tasks, on normalised scores" if report.normalised else "Run against run", cards)


def _curves(report: ComparisonReport, arms: list[str]) -> str:
    """Return a learning curve over seeds for each game of the training runs."""
    cards = []
    for metric in report.headline_metrics:
        games: defaultdict[str, defaultdict[str, list[RunCurve]]] = defaultdict(lambda: defaultdict(list))
        for arm in (arm for in_game in report.per_game for arm in in_game.arms):
            for run in arm.runs:
                if run.training is not None and metric in run.training.curves:
                    games[f"{run.game} ({run.training.split})"][arm.label].append(run.training.curves[metric])
        if drawn := [_figure(figures.curves_plot(runs, arms), title) for title, runs in games.items()]:
            cards.append(_card(metric, drawn, "", before=f"<p>{' '.join(map(_swatch, range(len(arms)), arms))}</p>"))
    return _section("Learning curves over seeds", cards)


def _scores(heading: str, scores: list[Score], arms: list[str], *, by_game: bool) -> str:
    cards = []
    for metric, group in groupby(scores, lambda score: score.metric):
        own = list(group)
        cards.append(_card(metric, [], _wide_table("game", game_rows(own), arms)) if by_game else _one_game(own, arms))
    return _section(heading, cards)


def _one_game(scores: list[Score], arms: list[str]) -> str:
    drawn = [_figure(figures.values_plot(scores, arms), "Each value, with the mean and its interval")]
    if any(score.difference is not None for score in scores):
        paired = f"Each seed or scored episode, minus the same of {arms[0]}"
        caption = paired if any(score.pairs for score in scores) else f"The mean, minus that of {arms[0]}"
        drawn.append(_figure(figures.differences_plot(scores, arms), caption))
    cells = score_cells(scores)
    rows = [_row(_swatch(arms.index(one.arm), one.arm), own.values()) for one, own in zip(scores, cells, strict=True)]
    findings = "".join(f'<p class="finding">{escape(text)}</p>' for text in _findings(scores))
    return _card(scores[0].metric, drawn, _table(["arm", *cells[0]], rows), before=findings)


def _section(heading: str, cards: list[str]) -> str:
    return f"<h2>{heading}</h2>\n{''.join(cards)}" if cards else ""


def _card(metric: str, drawn: list[str], table: str, before: str = "") -> str:
    return f'<section><h3>{escape(metric)}</h3>{before}<div class="plots">{"".join(drawn)}</div>{table}</section>\n'


def _findings(scores: list[Score]) -> Iterable[str]:
    for score in scores:
        low, high = score.difference_low, score.difference_high
        enough = (score.pairs or min(score.n, scores[0].n)) >= ENOUGH_VALUES
        if enough and low is not None and high is not None and (low > 0 or high < 0):
            direction = "higher" if low > 0 else "lower"
            yield f"{score.arm} is {direction} than {scores[0].arm}: the interval of the difference excludes zero."


def _figure(svg: bytes, caption: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return f'<figure><figcaption>{escape(caption)}</figcaption><img src="{source}" alt="{escape(caption)}"></figure>'


def _wide_table(title: str, rows: Sequence[WideRow], arms: list[str]) -> str:
    body = [_row(escape(row.title), [row.cells.get(arm, "") for arm in arms]) for row in rows]
    return _table([title, *map(_swatch, range(len(arms)), arms)], body)


def _table(head: Sequence[str], rows: Sequence[str]) -> str:
    """Return a table, from the markup of its heading's cells and of its rows."""
    cells = "".join(f"<th>{name}</th>" for name in head)
    return f'<div class="scroll"><table><thead><tr>{cells}</tr></thead><tbody>{"".join(rows)}</tbody></table></div>'


def _row(head: str, cells: Iterable[str]) -> str:
    """Return a row, from the markup of its first cell and the text of the others."""
    return f"<tr><th>{head}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"


def _swatch(index: int, label: str) -> str:
    """Return an arm's label after a dot of its colour."""
    baseline = "" if index else " <small>baseline</small>"
    return f'<i style="background:{plots.colour(index)}"></i>{escape(label)}{baseline}'


def _items(texts: Sequence[str]) -> str:
    return "".join(f"<li>{escape(text)}</li>" for text in texts)
