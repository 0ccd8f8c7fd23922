"""Percentile bootstrap intervals: drawing the resamples, and reading the bounds from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.95
RESAMPLES = 10_000
BAND_RESAMPLES = 2_000
"""The resamples behind the band round a curve, which is only drawn."""
ENOUGH_VALUES = 10
"""With fewer, the interval is too narrow to be trusted."""
_DRAWS_AT_ONCE = 1_000_000


class Interval(NamedTuple):
    mean: float | None
    low: float | None
    high: float | None


def mean_interval(values: Sequence[float]) -> Interval:
    """Return the mean and its interval, which one value alone does not have.

    The draws are seeded, so the same values in any order give the same interval.
    """
    if len(values) < 2:
        return Interval(values[0] if values else None, None, None)
    data = np.sort(values)
    return Interval(float(data.mean()), *bounds(_resampled_means(data, np.random.default_rng(0))).tolist())


def difference_interval(values: Sequence[float], others: Sequence[float]) -> Interval:
    """Return one mean minus another, with the interval that comes of resampling the two sets apart."""
    if not values or not others:
        return Interval(None, None, None)
    own, other, generator = np.sort(values), np.sort(others), np.random.default_rng(0)
    difference = float(own.mean() - other.mean())
    if min(len(own), len(other)) < 2:
        return Interval(difference, None, None)
    return Interval(difference, *bounds(_resampled_means(own, generator) - _resampled_means(other, generator)).tolist())


def bounds(resampled: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the lower and the upper bound of a statistic, from its value in each resample along the first axis."""
    return np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)


def resample_counts(generator: np.random.Generator, size: int, resamples: int) -> NDArray[np.float64]:
    """Draw `size` items with replacement, and return how often each was drawn, with a row for each resample."""
    drawn = generator.integers(size, size=(resamples, size)) + np.arange(resamples)[:, None] * size
    return np.bincount(drawn.ravel(), minlength=resamples * size).reshape(resamples, size).astype(np.float64)


def _resampled_means(data: NDArray[np.float64], generator: np.random.Generator) -> NDArray[np.float64]:
    batch = max(1, _DRAWS_AT_ONCE // len(data))
    sizes = (min(batch, RESAMPLES - done) for done in range(0, RESAMPLES, batch))
    return np.concatenate([generator.choice(data, (size, len(data))).mean(axis=1) for size in sizes])
