"""A comparison, as users hold it. `obench compare --json` prints the same fields."""

from dataclasses import dataclass
from typing import Literal

from observerbench.compare.notebook import comparison_html


@dataclass(frozen=True)
class Arm:
    """One side of a comparison: a run, or runs of one policy or observer that differ only in their seeds.

    The counts are of episodes or, where runs have none, of runs. `unfinished` includes those `cut` by a limit.
    """

    label: str
    task: str
    run_ids: list[str]
    finished: int
    unfinished: int
    cut: int


@dataclass(frozen=True)
class Score:
    """One metric of one arm, over its samples that had the same `ending`.

    `difference` is this arm minus the first, over the `pairs` seeds or scored episodes that both have. Bounds are of
    95% bootstrap intervals, and None with fewer than two values.
    `values` and `differences` are what was averaged.
    """

    metric: str
    ending: Literal["finished", "cut"]
    arm: str
    n: int
    mean: float | None
    low: float | None
    high: float | None
    pairs: int
    difference: float | None
    difference_low: float | None
    difference_high: float | None
    values: list[float]
    differences: list[float]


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

    def _repr_html_(self) -> str:
        return comparison_html(self)
