"""A comparison's numbers and headings as text, for the terminal and the page alike."""

from itertools import groupby

from observerbench.compare.result import Comparison, Score

HEADINGS = {"finished": "Finished", "cut": "Unfinished: cut by a step or frame limit"}


def by_ending(comparison: Comparison) -> dict[str, list[Score]]:
    """Return the scores under each heading."""
    return {HEADINGS[ending]: list(group) for ending, group in groupby(comparison.scores, lambda each: each.ending)}


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return ""
    sign = "+" if signed else ""
    return format(value, sign + (",.0f" if 1e4 <= abs(value) < 1e12 else ".4g"))


def interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    return "" if low is None else f"[{number(low, signed=signed)}, {number(high, signed=signed)}]"


def score_cells(score: Score) -> dict[str, str]:
    return {
        "n": f"{score.n:,}",
        "mean": number(score.mean),
        "95% interval": interval(score.low, score.high),
        "pairs": f"{score.pairs:,}" if score.pairs else "",
        "difference": number(score.difference, signed=True),
        "its 95% interval": interval(score.difference_low, score.difference_high, signed=True),
    }
