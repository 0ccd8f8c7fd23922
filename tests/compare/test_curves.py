"""A curve over seeds counts each run equally."""

import numpy as np
import pytest

from observerbench.compare.curves import RunCurve, curve_over_seeds


def run(episodes, last_step=0):
    return RunCurve(np.array(list(episodes)), np.array(list(episodes.values()), float), last_step)


def test_a_run_with_long_episodes_counts_as_much_as_one_with_many():
    poor, good = run(dict.fromkeys(range(1, 40), 0)), run({5: 100, 25: 200}, last_step=39)
    curve = curve_over_seeds([poor, good], 10)
    assert curve.mean.tolist() == [50, 50, 100, 100] and curve.runs.tolist() == [2] * 4
    assert curve.low.tolist() == [0] * 4 and curve.high.tolist() == [100, 100, 200, 200]
    assert curve.steps.tolist() == [5, 15, 25, 34.5]


def test_the_curve_waits_for_every_run_and_carries_none_beyond_its_end():
    curve = curve_over_seeds([run({1: 1, 2: 3, 31: 7}), run({15: 10})], 10)
    assert (curve.mean.tolist(), curve.runs.tolist()) == ([6, 2, 7], [2, 1, 1])
    assert np.isnan(curve.low).tolist() == np.isnan(curve.high).tolist() == [False, True, True]


def test_the_band_is_near_the_normal_interval_in_any_order_of_the_runs():
    values = np.random.default_rng(0).normal(5, 2, (60, 3))
    runs = [run(dict(zip((1, 11, 21), row, strict=True))) for row in values]
    curve, margin = curve_over_seeds(runs, 10), 1.96 * values.std(axis=0) / np.sqrt(60)
    assert curve.mean == pytest.approx(values.mean(axis=0))
    assert (curve.high - curve.low) / 2 == pytest.approx(margin, rel=0.1)
    assert np.array_equal(curve, curve_over_seeds(runs[::-1], 10))


def test_a_window_is_a_part_of_the_whole_curve():
    runs = [run({1: 1, 12: 2, 13: 4, 45: 8, 70: 9}), run({5: 10, 25: 20, 55: 30}), run({3: 7})]
    whole, part = curve_over_seeds(runs, 10), curve_over_seeds(runs, 10, range(20, 51))
    assert part.mean[:3].tolist() == whole.mean[2:5].tolist() == [11.5, 11.5, 14]
    assert part.steps.tolist() == [25, 35, 45, 50]
    assert not len(curve_over_seeds(runs, 10, range(100, 200)).steps)
