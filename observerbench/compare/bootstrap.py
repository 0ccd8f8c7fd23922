"""The mean of some values, with its percentile bootstrap interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
RESAMPLES = 10_000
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
    data, generator = np.sort(values), np.random.default_rng(0)
    batch = max(1, _DRAWS_AT_ONCE // len(data))
    means = [
        generator.choice(data, (min(batch, RESAMPLES - done), len(data))).mean(axis=1)
        for done in range(0, RESAMPLES, batch)
    ]
    low, high = np.quantile(np.concatenate(means), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Interval(float(data.mean()), float(low), float(high))
