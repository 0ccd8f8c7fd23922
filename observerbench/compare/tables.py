"""A comparison as tables: rows of text for the terminal and the page, and Markdown, CSV or LaTeX for a paper."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, get_args

from observerbench.compare.scores import Aggregate, Arm, Improvement, Score
from observerbench.compare.wording import HEADINGS, STATISTIC_NAMES, interval, number, with_interval
from observerbench.query.formats import printable, write_csv
from observerbench.schemas.errors import InputError, suggestion

TableFormat = Literal["markdown", "csv", "latex"]

_CSV_COLUMNS = ("metric", "ending", "game", "statistic", "arm", "n", "value", "low", "high", "comparable")
_MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_MARKS = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {mark: "{" + mark + "}" for mark in "[*"}  # the \\ that ends a row would take either for its own
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class WideRow(NamedTuple):
    """A row with a column for each arm. `cells` has the text of each arm that has a value."""

    metric: str
    title: str
    cells: dict[str, str]


def worth_showing(scores: Sequence[Score]) -> list[Score]:
    """Leave out `agent_return` if it only repeats `return`, as it does where no wrapper changes rewards."""
    own, agents = ([one.values for one in scores if one.metric == name] for name in ("return", "agent_return"))
    return [one for one in scores if one.metric != "agent_return" or own != agents]


def by_ending(scores: Sequence[Score]) -> dict[str, list[Score]]:
    """Return the scores under each heading."""
    shown = worth_showing(scores)
    return {HEADINGS[ending]: list(group) for ending, group in groupby(shown, lambda each: each.ending)}


def spans_games(scores: Sequence[Score]) -> bool:
    """Return whether some arm has scores in several games."""
    return len({(score.arm, score.game) for score in scores}) > len({score.arm for score in scores})


def score_cells(scores: Sequence[Score]) -> list[dict[str, str]]:
    """Return each score's numbers by their columns. There is a column of pairs only if some score has any."""
    is_paired = any(score.pairs for score in scores)
    return [
        {
            "n": f"{score.n:,}",
            "mean": number(score.mean),
            "95% interval": interval(score.low, score.high),
            **({"pairs": f"{score.pairs:,}" if score.pairs else ""} if is_paired else {}),
            "difference": number(score.difference, signed=True),
            "its 95% interval": interval(score.difference_low, score.difference_high, signed=True),
        }
        for score in scores
    ]


def game_rows(scores: Sequence[Score]) -> list[WideRow]:
    """Return a row for each metric in each game, with each arm's mean and interval."""
    cells: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for score in worth_showing(scores):
        title = score.game + (" (cut by a limit)" if score.ending == "cut" else "")
        cells[score.metric, title][score.arm] = with_interval(score.mean, score.low, score.high)
    return [WideRow(*key, own) for key, own in cells.items()]


def statistic_rows(aggregates: Sequence[Aggregate], improvements: Sequence[Improvement]) -> list[WideRow]:
    """Return a row for each statistic across games."""
    cells: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    titled: list[tuple[str, Aggregate | Improvement]] = [(STATISTIC_NAMES[one.statistic], one) for one in aggregates]
    titled += [(f"Probability of improvement on {one.baseline}", one) for one in improvements]
    for title, one in titled:
        cells[one.metric, title][one.arm] = with_interval(one.value, one.low, one.high)
    return [WideRow(*key, own) for key, own in cells.items()]


class ComparisonTable(NamedTuple):
    """All that a comparison found, to be written as one table. Each form keeps the verdict, and users' text as text."""

    arms: Sequence[Arm]
    scores: Sequence[Score]
    aggregates: Sequence[Aggregate]
    improvements: Sequence[Improvement]
    reasons: Sequence[str]
    notes: Sequence[str]

    def text(self, form: TableFormat) -> str:
        if form not in get_args(TableFormat):
            raise InputError(f"Unknown format {form!r}. {suggestion(str(form), get_args(TableFormat))}")
        if form == "csv":
            write_csv(out := io.StringIO(), _CSV_COLUMNS, ([*row, not self.reasons] for row in self._long_rows()))
            return out.getvalue()
        return "\n".join(self._markdown() if form == "markdown" else self._latex()) + "\n"

    def _long_rows(self) -> Iterator[tuple[object, ...]]:
        """Yield a row for each number, with all of its digits."""
        for score in self.scores:
            place = score.metric, score.ending, score.game
            yield *place, "mean", score.arm, score.n, score.mean, score.low, score.high
            if score.difference is not None:
                difference = score.difference, score.difference_low, score.difference_high
                yield *place, "difference", score.arm, score.pairs or score.n, *difference
        across: list[Aggregate | Improvement] = [*self.aggregates, *self.improvements]
        for one in across:
            statistic = one.statistic if isinstance(one, Aggregate) else "probability_of_improvement"
            yield one.metric, "finished", None, statistic, one.arm, None, one.value, one.low, one.high

    def _markdown(self) -> Iterator[str]:
        def escaped(text: str) -> str:
            return _MARKDOWN_MARKS.sub(r"\\\g<0>", printable(text))

        labels = [arm.label for arm in self.arms]
        yield f"| metric | game | {' | '.join(map(escaped, labels))} |"
        yield "|---|---|" + "--:|" * len(labels)
        for row in [*game_rows(self.scores), *statistic_rows(self.aggregates, self.improvements)]:
            cells = [escaped(row.metric), escaped(row.title), *(row.cells.get(label, "") for label in labels)]
            yield f"| {' | '.join(cells)} |"
        if remarks := self._remarks():
            yield ""
            yield from (f"- {escaped(remark)}" for remark in remarks)

    def _latex(self) -> Iterator[str]:
        def escaped(text: str) -> str:
            return printable(text).translate(_LATEX_MARKS)

        labels = [arm.label for arm in self.arms]
        yield from (f"% {printable(remark).replace('^^', '^ ^')}" for remark in self._remarks())
        yield rf"\begin{{tabular}}{{ll{'r' * len(labels)}}}"
        yield r"\hline"
        yield " & ".join(["metric", "game", *map(escaped, labels)]) + r" \\"
        for rows in filter(None, [game_rows(self.scores), statistic_rows(self.aggregates, self.improvements)]):
            yield r"\hline"
            for row in rows:
                numbers = (row.cells.get(label, "").replace("-", "$-$") for label in labels)
                yield " & ".join([escaped(row.metric), escaped(row.title), *numbers]) + r" \\"
        yield r"\hline"
        yield r"\end{tabular}"

    def _remarks(self) -> list[str]:
        return [*(f"Not comparable: {reason}" for reason in self.reasons), *self.notes]
