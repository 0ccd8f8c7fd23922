"""A comparison, as users hold it. `obench compare --json` prints the same fields."""

from dataclasses import dataclass, field

from observerbench.compare.notebook import comparison_html
from observerbench.compare.scores import Aggregate, Arm, Improvement, Score
from observerbench.compare.tables import ComparisonTable, TableFormat


@dataclass(frozen=True)
class Comparison:
    """Runs side by side, with the first arm as the baseline.

    `reasons` say why the arms are not `comparable`, and `notes` are cautions.
    """

    arms: list[Arm]
    scores: list[Score]
    comparable: bool
    reasons: list[str]
    notes: list[str]
    aggregates: list[Aggregate] = field(default_factory=list)
    improvements: list[Improvement] = field(default_factory=list)

    def table(self, format: TableFormat = "markdown") -> str:
        """Return the means, aggregates and intervals as a table in `markdown`, `csv` or `latex`."""
        parts = self.arms, self.scores, self.aggregates, self.improvements, self.reasons, self.notes
        return ComparisonTable(*parts).text(format)

    def _repr_html_(self) -> str:
        return comparison_html(self)
