"""What a chart keeps of far more values than it can draw."""

import numpy as np
import pytest

from observerbench.browser.curves import RunValues, chart_of

VALUES = 50_000


@pytest.mark.parametrize(("lines", "runs"), [(1, 1), (60, 1), (2, 30)])
@pytest.mark.parametrize("spike", [25.0, -25.0])
def test_one_spike_and_one_nan_among_many_values_keep_their_run_and_their_step(lines, runs, spike):
    steps = np.arange(VALUES)
    values = np.linspace(3, 0, VALUES) + np.random.default_rng(0).normal(size=(lines, runs, VALUES))
    values[-1, -1, [31_337, 40_001]] = spike, np.nan
    given = [{f"run{place}": RunValues(steps, steps, one) for place, one in enumerate(line)} for line in values]
    *_, last = drawn = chart_of(given, "step", range(VALUES))["lines"]
    assert {"x": 31_337, "y": spike, "step": 31_337, "run": f"run{runs - 1}"} in last["dots"]
    assert [(mark["step"], mark["run"]) for mark in last["not_finite"]] == [(40_001, f"run{runs - 1}")]
    assert sum(len(line["dots"]) + len(range(*line["x"])) for line in drawn) < 4000
