"""How a comparison looks in a notebook."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from observerbench.compare.scores import Score
from observerbench.compare.tables import spans_games, statistic_rows, worth_showing
from observerbench.inspection import cards
from observerbench.inspection.cards import Html

_MOST_ROWS = 60
_ENDINGS = {"finished": "", "cut": ", cut by a limit"}


def comparison_html(comparison: Any) -> str:
    """Show whether the arms of a `Comparison` are comparable, and each score with its interval drawn."""
    arms, shown = comparison.arms, worth_showing(comparison.scores)
    scores = shown[:_MOST_ROWS]
    parts = [cards.remark(f"Not comparable: {reason}") for reason in comparison.reasons]
    labels, by_game = [arm.label for arm in arms], spans_games(comparison.scores)
    if across := statistic_rows(comparison.aggregates, comparison.improvements):
        cells = ([row.metric, row.title, *(row.cells.get(label) for label in labels)] for row in across)
        parts.append(cards.table(["metric", "statistic", *labels], cells))
    for title, group in groupby(scores, partial(_title, by_game=by_game)):
        of_metric, columns = list(group), [title, "n", "mean", "95% interval", ""]
        if any(score.difference is not None for score in of_metric):
            columns += ["minus the baseline", "95% interval"]
        rows = _rows(of_metric, labels)
        parts.append(cards.table(columns, (row[: len(columns)] for row in rows)))
    if more := len(shown) - len(scores):
        parts.append(cards.remark(f"{more:,} more scores are in its attribute scores."))
    parts += map(cards.remark, comparison.notes)
    return cards.card("Comparison", f"with the baseline {arms[0].label}" if len(arms) > 1 else "", parts)


def _title(score: Score, *, by_game: bool) -> str:
    return score.metric + (f" in {score.game}" if by_game else "") + _ENDINGS[score.ending]


def _rows(scores: Sequence[Score], labels: list[str]) -> Iterator[list[str | float | Html | None]]:
    values = (value for score in scores for value in (score.mean, score.low, score.high))
    known = [value for value in values if value is not None and cards.is_finite(value)]
    scale = min(known, default=0.0), max(known, default=0.0)
    for score in scores:
        bar = cards.interval_bar(labels.index(score.arm), score.mean, (score.low, score.high), scale)
        difference = [score.difference, _interval(score.difference_low, score.difference_high)]
        yield [score.arm, score.n, score.mean, _interval(score.low, score.high), bar, *difference]


def _interval(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"[{cards.number(low)}, {cards.number(high)}]"
