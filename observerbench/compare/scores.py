"""The parts of a comparison: its arms, their scores in each game, and their statistics across games."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Arm:
    """One side of a comparison: a run, or runs of one experiment on different seeds and tasks.

    The counts are of episodes, or of runs where those are the samples. `unfinished` includes those `cut` by a limit.
    """

    label: str
    task: str
    run_ids: list[str]
    finished: int
    unfinished: int
    cut: int


@dataclass(frozen=True)
class Score:
    """One metric of one arm in one `game`, over its samples that had the same `ending`.

    `difference` is this arm minus the first, over the `pairs` seeds or scored episodes that both have. Training runs
    are not paired, and theirs is the difference of the two means. Bounds are of 95% bootstrap intervals, and None with
    fewer than two values. `values` and `differences` are what was averaged.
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
    game: str


@dataclass(frozen=True)
class Aggregate:
    """An arm's `iqm`, `mean`, `median` or `optimality_gap`, over its normalised scores in the tasks that all have.

    The bounds are of a 95% stratified bootstrap interval, and None unless every task has two samples or more.
    """

    arm: str
    statistic: str
    value: float
    low: float | None
    high: float | None
    metric: str


@dataclass(frozen=True)
class Improvement:
    """The probability that a sample of `arm` beats one of `baseline` in a task, averaged over tasks, with bounds."""

    arm: str
    baseline: str
    value: float
    low: float | None
    high: float | None
    metric: str
