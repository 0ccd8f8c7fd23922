"""Statistics over tasks and runs, as Agarwal and others (2021) define them, with stratified bootstrap intervals.

Each takes `TaskScores`. A resample draws, within each task, as many runs as that task has.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.compare.bootstrap import BAND_RESAMPLES, bounds, resample_counts

Floats = NDArray[np.float64]
TaskScores = Sequence[Floats]
"""One arm's scores: an array for each task, with an item for each run. No array is empty."""

STATISTICS = ("iqm", "mean", "median", "optimality_gap")
AGGREGATE_RESAMPLES = 50_000
_DRAWS_AT_ONCE = 500_000


class Statistic(NamedTuple):
    """A statistic with its 95% interval. There is no interval unless every task has two runs or more."""

    value: float
    low: float | None
    high: float | None


class Profile(NamedTuple):
    """The share of runs that score above each of some thresholds, with its band if every task has several runs."""

    share: Floats
    low: Floats | None
    high: Floats | None


def aggregates(tasks: TaskScores) -> dict[str, Statistic]:
    """Return each of `STATISTICS`, from normalised scores."""
    sizes = np.array([len(scores) for scores in tasks])
    scores = np.concatenate([np.sort(scores) for scores in tasks])
    values = _statistics(scores[None], sizes)[0].tolist()
    if sizes.min() < 2:
        return {name: Statistic(value, None, None) for name, value in zip(STATISTICS, values, strict=True)}
    resampled = [_statistics(drawn, sizes) for drawn in _resamples(scores, sizes)]
    lows, highs = bounds(np.concatenate(resampled)).tolist()
    return dict(zip(STATISTICS, map(Statistic, values, lows, highs), strict=True))


def probability_of_improvement(tasks: TaskScores, baseline: TaskScores) -> Statistic:
    """Return the chance that a run beats one of the baseline's on a task, averaged over tasks. A tie counts half."""
    wins = [
        (np.sign(np.subtract.outer(np.sort(own), np.sort(other))) + 1) / (2 * len(own) * len(other) * len(tasks))
        for own, other in zip(tasks, baseline, strict=True)
    ]
    value = float(sum(table.sum() for table in wins))
    if min(min(table.shape) for table in wins) < 2:
        return Statistic(value, None, None)
    generator, resampled = np.random.default_rng(0), np.zeros(AGGREGATE_RESAMPLES)
    for table in wins:
        for batch in _batches(max(table.shape)):
            own, other = (resample_counts(generator, size, batch.stop - batch.start) for size in table.shape)
            resampled[batch] += np.einsum("ij,ij->i", own @ table, other)
    return Statistic(value, *bounds(resampled).tolist())


def performance_profile(tasks: TaskScores, thresholds: Floats) -> Profile:
    """Return the share of all runs, in all tasks, whose normalised score is above each threshold."""
    total = sum(map(len, tasks))
    above = [(np.sort(scores)[:, None] > thresholds) / total for scores in tasks]
    share = np.concatenate(above).sum(axis=0)
    if min(map(len, tasks)) < 2:
        return Profile(share, None, None)
    generator = np.random.default_rng(0)
    resampled = np.zeros((BAND_RESAMPLES, len(thresholds)))
    for table in above:
        resampled += resample_counts(generator, len(table), BAND_RESAMPLES) @ table
    return Profile(share, *bounds(resampled))


def _statistics(scores: Floats, sizes: NDArray[np.int64]) -> Floats:
    """Return the `STATISTICS` of each row of scores, in which the tasks lie end to end."""
    task_means = np.sort(np.add.reduceat(scores, sizes.cumsum() - sizes, axis=1) / sizes, axis=1)
    median = (task_means[:, (len(sizes) - 1) // 2] + task_means[:, len(sizes) // 2]) / 2
    quarter = scores.shape[1] // 4
    iqm = np.sort(scores, axis=1)[:, quarter : scores.shape[1] - quarter].mean(axis=1)
    return np.column_stack([iqm, task_means.mean(axis=1), median, 1 - np.minimum(scores, 1).mean(axis=1)])


def _resamples(scores: Floats, sizes: NDArray[np.int64]) -> Iterator[Floats]:
    """Yield all the resamples of the scores, as rows, a batch at a time. The draws are seeded."""
    generator = np.random.default_rng(0)
    firsts, counts = np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes, sizes)
    for batch in _batches(len(scores)):
        # Integers with a bound for each column take several times as long to draw.
        drawn = (generator.random((batch.stop - batch.start, len(scores))) * counts).astype(np.intp)
        yield scores.take(drawn + firsts)


def _batches(width: int) -> Iterator[slice]:
    """Cut the resamples into batches that are small in memory, when each draws `width` runs."""
    size = max(1, _DRAWS_AT_ONCE // width)
    return (slice(first, min(first + size, AGGREGATE_RESAMPLES)) for first in range(0, AGGREGATE_RESAMPLES, size))
