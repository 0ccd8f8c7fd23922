"""Every statistic of `compare` equals rliable's, and every interval does to within resampling error."""

from unittest import mock

import numpy as np
import pytest
from rliable import metrics

from observerbench import compare_runs
from observerbench.compare.aggregates import aggregates, performance_profile, probability_of_improvement
from tests.support.suites import train_suite

# rliable needs arch 7, which decorates one plotting method in a way that pandas 3 refuses.
with mock.patch("pandas.util._decorators.deprecate_kwarg", lambda *names: lambda method: method):
    from rliable import library

ORACLES = {
    "iqm": metrics.aggregate_iqm,
    "mean": metrics.aggregate_mean,
    "median": metrics.aggregate_median,
    "optimality_gap": metrics.aggregate_optimality_gap,
}
# At 2,000 resamples a bound's standard error is about 1.5% of the interval's width.
RESAMPLES, ERROR = 2000, 0.06


def random_table(seed, runs, tasks):
    """Skewed scores on both sides of 0 and 1, with ties for every other seed."""
    chance = np.random.default_rng(seed)
    table = chance.lognormal(chance.normal(-0.3, 0.5, tasks), 0.7, (runs, tasks)) - 0.2
    return table.round(1) if seed % 2 else table


def their_interval(statistic, scores, resamples=RESAMPLES):
    np.random.seed(0)
    return library.get_interval_estimates({"arm": scores}, statistic, reps=resamples)[1]["arm"]


def their_aggregates(table):
    return np.array([oracle(table) for oracle in ORACLES.values()])


def assert_near(ours, theirs, error=ERROR):
    assert (np.abs(np.array(ours) - theirs) <= error * (theirs[1] - theirs[0])).all(), (ours, theirs)


@pytest.mark.parametrize("runs", [1, 2, 3, 5, 10])
def test_every_statistic_is_equal(runs):
    thresholds = np.linspace(-0.5, 3, 36).round(1)
    for seed, tasks in enumerate([1, 2, 3, 4, 7, 26]):
        table, other = random_table(seed, runs, tasks), random_table(seed + 10, runs + seed % 3, tasks)
        found = aggregates(list(table.T))
        assert [found[name].value for name in ORACLES] == pytest.approx(their_aggregates(table), abs=1e-12)
        improvement = probability_of_improvement(list(table.T), list(other.T)).value
        assert improvement == pytest.approx(metrics.probability_of_improvement(table, other), abs=1e-12)
        profile = performance_profile(list(table.T), thresholds).share
        assert profile == pytest.approx(library.score_distributions(table, thresholds), abs=1e-12)


@pytest.mark.parametrize(("seed", "runs", "tasks"), [(0, 10, 57), (1, 5, 26), (2, 3, 8), (4, 20, 1)])
def test_the_intervals_of_the_aggregates_agree(seed, runs, tasks):
    table = random_table(seed, runs, tasks)
    found = aggregates(list(table.T))
    ours = [[found[name].low for name in ORACLES], [found[name].high for name in ORACLES]]
    assert_near(ours, their_interval(their_aggregates, table))


def test_the_interval_of_the_probability_of_improvement_agrees():
    table, other = random_table(1, 8, 3), random_table(3, 6, 3)
    _, low, high = probability_of_improvement(list(table.T), list(other.T))
    assert_near([[low], [high]], their_interval(metrics.probability_of_improvement, [table, other]))


def test_the_band_of_the_profile_agrees():
    table, thresholds = random_table(0, 10, 57), np.linspace(0.2, 2, 7)
    np.random.seed(0)
    _, bands = library.create_performance_profile({"arm": table}, thresholds, reps=RESAMPLES)
    assert_near(performance_profile(list(table.T), thresholds)[1:], bands["arm"], 2 * ERROR)  # ours has as few


def test_a_store_of_runs_gives_the_same():
    ranges = {"A-v0": (-5, 20), "B-v0": (100, 1000), "C-v0": (0, 0.5)}
    low, high = np.array(list(ranges.values())).T
    tables = {"dqn": random_table(0, 4, 3), "ppo": random_table(2, 4, 3)}
    train_suite({arm: low + table * (high - low) for arm, table in tables.items()}, ranges)
    comparison = compare_runs(normalize=ranges)
    for arm, table in tables.items():
        found = [one for one in comparison.aggregates if one.arm == arm]
        assert [one.statistic for one in found] == list(ORACLES)
        assert [one.value for one in found] == pytest.approx(their_aggregates(table))
        assert_near([[one.low for one in found], [one.high for one in found]], their_interval(their_aggregates, table))
    (improvement,) = comparison.improvements
    assert improvement.value == pytest.approx(metrics.probability_of_improvement(tables["ppo"], tables["dqn"]))
