"""A learning curve over seeds: the mean of several runs at each stretch of steps, with its interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.compare.bootstrap import BAND_RESAMPLES, bounds, resample_counts


class RunCurve(NamedTuple):
    """One run's episodes: the global step at which each ended, and its finite value.

    `last_step` is how far the run got, which is beyond its last whole episode if it stopped in the middle of one.
    """

    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    last_step: int


class MeanCurve(NamedTuple):
    """The mean of some runs at each of `steps`, with its 95% bootstrap interval over runs.

    `runs` counts those that got so far. Where it is 1, `low` and `high` are NaN.
    """

    steps: NDArray[np.float64]
    mean: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    runs: NDArray[np.int64]


def curve_over_seeds(runs: Sequence[RunCurve], width: int, window: range | None = None) -> MeanCurve:
    """Average runs in bins of `width` steps, so that each run counts equally in every bin that it reached.

    A run's value in a bin is the mean of the episodes that ended there. If none did, it keeps its value from the bin
    before: otherwise good runs, whose episodes are long, would drop out of the mean. For the same reason the curve
    begins only when every run that is still going has ended an episode. Each run must have an episode.

    With a `window` of steps, the bins begin at its start and cover it, and runs carry their values into it.
    """
    last_steps = np.array([max(run.last_step, run.steps.max()) for run in runs])
    start, end = (0, last_steps.max()) if window is None else (window.start, min(window.stop - 1, last_steps.max()))
    bins = np.arange((end - start) // width + 1)
    values = np.array([_binned((run.steps - start) // width, run.values, len(bins)) for run in runs])
    reached = bins <= (last_steps[:, None] - start) // width
    drawn = ~(reached & np.isnan(values)).any(axis=0)
    values, reached, bins = values[:, drawn], reached[:, drawn], bins[drawn]

    counts = reached.sum(axis=0)
    mean, low, high = np.full((3, len(bins)), np.nan)
    for count in np.unique(counts):  # runs only ever drop out, so bins with as many runs have the same runs
        columns = counts == count
        table = np.sort(values[reached[:, columns.argmax()]][:, columns], axis=0)
        mean[columns] = table.mean(axis=0)
        if count > 1:
            weights = resample_counts(np.random.default_rng(0), count, BAND_RESAMPLES)
            low[columns], high[columns] = bounds(weights @ table / count)
    middles = start + (bins * width + np.minimum((bins + 1) * width, end - start)) / 2
    return MeanCurve(middles, mean, low, high, counts)


def _binned(places: NDArray[np.int64], values: NDArray[np.float64], bins: int) -> NDArray[np.float64]:
    """Return a run's value in each bin, from the bin of each of its episodes. It is NaN until the first has ended."""
    carried_in = places[places < 0].max(initial=places.min())
    kept = (places >= carried_in) & (places < bins)
    places = np.maximum(places[kept] + 1, 0)  # place 0 is for the last bin with an episode before the window
    episodes = np.bincount(places, minlength=bins + 1)
    means = np.where(episodes > 0, np.bincount(places, values[kept], bins + 1) / np.maximum(episodes, 1), np.nan)
    latest = np.maximum.accumulate(np.where(episodes > 0, np.arange(bins + 1), 0))
    return means[latest[1:]]
