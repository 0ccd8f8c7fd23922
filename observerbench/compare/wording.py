"""A comparison's numbers and headings as text, for the terminal, the tables and the page alike."""

from collections.abc import Sequence

HEADINGS = {"finished": "Finished", "cut": "Unfinished: cut by a step or frame limit"}
STATISTIC_NAMES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}

_MOST_LISTED = 6


def listed(items: Sequence[object], separator: str = ", ") -> str:
    """Return the first few items, and how many more there are."""
    more = len(items) - _MOST_LISTED
    return separator.join(map(str, items[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return ""
    sign = "+" if signed else ""
    return format(value, sign + (",.0f" if 1e4 <= abs(value) < 1e12 else ".4g"))


def interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    return "" if low is None else f"[{number(low, signed=signed)}, {number(high, signed=signed)}]"


def with_interval(value: float | None, low: float | None, high: float | None) -> str:
    return f"{number(value)} {interval(low, high)}".strip()
