import csv
import json
import math
import re
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from observerbench import InputError, Observer, open_store, run_observer_task
from observerbench.tasks import (
    FixedDirection,
    ProportionalController,
    evaluate_ctl1_analytic_observer,
    make_ctl1_analytic_task,
)
from tests.support.cli import ROOT

READOUT = np.array([0.35, 0.25, 1.15])
SMALL = {"n_train": 50, "n_test": 60}


def observer(estimate=READOUT.dot, direction=lambda state: READOUT, name="outside"):
    return Observer(name, SimpleNamespace(name="e", estimate=estimate), SimpleNamespace(name="d", direction=direction))


def evaluate(subject, **config):
    return evaluate_ctl1_analytic_observer(subject, config=SMALL | config, outdir="out")


def strict_json(path):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


@pytest.mark.slow
def test_the_sweep_gives_the_published_values_to_six_decimals(obench):
    Path("sweep.yaml").write_text("gammas: [0, 1.15]\nnuisance_interaction_weights: 0\n")
    obench("run", "ctl1_sweep", "--config", "sweep.yaml", "--outdir", "out")
    with open("out/sweep_summary.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["observer"] == "first_order"]
    found = [[f"{float(row[key]):.6f}" for key in ("gamma", "collateral_ratio", "target_mse_ratio")] for row in rows]
    assert found == [["0.000000", "1.000124", "1.000000"], ["1.150000", "6.199906", "1.827439"]]
    assert Path("out/sweep.png").read_bytes().startswith(b"\x89PNG")
    logged = open_store("out/store").sql("select distinct run_id from metrics")["run_id"].to_pylist()
    assert sorted(logged) == sorted(strict_json("out/run_metadata.json")["run_ids"])
    assert len(logged) == 2 * 10 * 2


def test_without_matplotlib_the_sweep_still_gives_its_table(obench, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    Path("sweep.yaml").write_text("gammas: 1\nnuisance_interaction_weights: 0\nseeds: 3\nn_test: 20\n")
    done = obench("run", "ctl1_sweep", "--config", "sweep.yaml", "--outdir", "out")
    assert 'pip install ".[view]"' in done.err
    assert {path.name for path in Path("out").iterdir()} == {"sweep_summary.csv", "run_metadata.json", "store"}


def test_every_metric_follows_its_definition():
    generator = np.random.default_rng(4)
    for size in (50, 60):
        x1, x2 = generator.binomial(1, 0.35, size), generator.binomial(1, 0.35, size)
        noise, _ = generator.normal(0, 0.03, size), generator.normal(0, 0.03, size)
    y, estimate = 0.35 * x1 + 0.25 * x2 + 1.15 * x1 * x2 + noise, 4.0 * x1 - 0.2 * x2
    u = np.clip(0.8 * (1 - estimate), -2, 2)
    d = np.array([1, -2, 1]) * 0.85 / 1.0
    collateral = np.array([0.9 * 0.75, -0.25 * 0.75, 0.25]) @ d
    expected = {
        "observer_r2": 1 - ((y - estimate) ** 2).sum() / ((y - y.mean()) ** 2).sum(),
        "observer_mae": abs(y - estimate).mean(),
        "baseline_target_mse": ((1 - y) ** 2).mean(),
        "control_target_mse": ((1 - y - 0.85 * u) ** 2).mean(),
        "target_improvement_mse": ((1 - y) ** 2 - (1 - y - 0.85 * u) ** 2).mean(),
        "collateral_abs_delta": abs(u * collateral).mean(),
        "actuation_energy_l1": abs(np.outer(u, d)).sum(axis=1).mean(),
        "mean_strength": u.mean(),
        "mean_abs_strength": abs(u).mean(),
        "raw_target_gain": 1.0,
        "direction_scale": 0.85,
        "effective_target_gain": 0.85,
        "effective_collateral_gain": collateral,
        "collateral_per_target_gain": collateral / 0.85,
    }
    subject = observer(lambda state: 4 * state[0] - 0.2 * state[1], lambda state: [1, -2, 1])
    assert evaluate(subject, seed=4, nuisance_interaction_weight=0.25).metrics == pytest.approx(expected)
    logged = open_store("out/store").sql("select estimate, action, truth from observer_steps order by step")
    np.testing.assert_allclose([column.to_numpy() for column in logged.columns], [estimate, u, y])


def test_swapping_the_direction_leaves_the_estimate_and_the_target_alone():
    first, second = (evaluate(observer(direction=lambda state, d=d: d)).metrics for d in (READOUT, [1, 0, 0]))
    changed = {name for name in first if first[name] != pytest.approx(second[name])}
    assert changed == {
        "collateral_abs_delta",
        "actuation_energy_l1",
        "raw_target_gain",
        "direction_scale",
        "effective_collateral_gain",
        "collateral_per_target_gain",
    }


def test_a_direction_without_target_gain_becomes_zero_and_its_ratio_is_null_in_json():
    result = evaluate(observer(direction=lambda state: [0.25, -0.35, 0]))
    assert result.metrics["actuation_energy_l1"] == result.metrics["target_improvement_mse"] == 0
    assert math.isnan(result.metrics["collateral_per_target_gain"])
    assert strict_json("out/observer_result.json")["metrics"]["collateral_per_target_gain"] is None


def test_normalisation_can_be_switched_off():
    metrics = evaluate(observer(), normalize_direction_to_target_gain=False).metrics
    assert (metrics["direction_scale"], metrics["effective_target_gain"]) == (1, pytest.approx(READOUT @ READOUT))


def drifting_in_place():
    vector, calls = np.ones(3), count()
    return lambda state: np.add(vector, next(calls) == 5, out=vector)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"direction": drifting_in_place()}, "direction from 'd' at step 5 must be fixed"),
        ({"direction": lambda state: [1, 2]}, r"three finite numbers, found \[1.0, 2.0\] of shape \(2,\)"),
        ({"direction": lambda state: [1, np.nan, 0]}, "three finite numbers"),
        ({"direction": lambda state: ["1", "2", "3"]}, "three finite numbers"),
        ({"estimate": lambda state: state}, r"estimate from 'e' at step 0 must be one finite number, .* shape \(3,\)"),
        ({"estimate": lambda state: math.inf}, "found inf"),
        ({"estimate": lambda state: "0.5"}, "found '0.5'"),
        ({"estimate": lambda state: None}, "found None"),
    ],
)
def test_a_bad_answer_is_a_clear_error_and_leaves_no_result(parts, message):
    with pytest.raises(InputError, match=message):
        evaluate(observer(**parts))
    assert not Path("out/observer_result.json").exists()
    assert open_store("out/store").sql("select status from runs")["status"].to_pylist() == ["error"]


def test_a_bad_action_is_a_clear_error():
    controller = SimpleNamespace(name="wild", action=lambda request: math.nan)
    with pytest.raises(InputError, match="action from 'wild' at step 0"):
        run_observer_task(make_ctl1_analytic_task(), observer(), controller, config=SMALL, outdir="out")


def test_the_state_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        evaluate(observer(estimate=lambda state: state.fill(0)))


@pytest.mark.parametrize(
    ("controller", "mode"),
    [
        (ProportionalController(0.8, 2.0), "benchmark_fixed_controller"),
        (ProportionalController(0.5, 2.0), "custom_controller"),
        (SimpleNamespace(name="proportional", gain=0.8, max_strength=2.0, action=lambda _: 0), "custom_controller"),
    ],
)
def test_only_the_benchmarks_controller_is_comparable(controller, mode):
    run_observer_task(make_ctl1_analytic_task(), observer(), controller, config=SMALL, outdir="out")
    metadata = strict_json("out/run_metadata.json")
    assert metadata["comparison_mode"] == mode
    assert metadata["benchmark_comparable_controller"] == (mode != "custom_controller")


def test_the_files_hold_the_result_and_its_provenance():
    estimator = SimpleNamespace(name="e", estimate=READOUT.dot, weights=READOUT)
    result = evaluate(Observer("mine", estimator, FixedDirection(READOUT), {"version": "1"}), seed=7)
    assert strict_json("out/observer_result.json") == vars(result)
    metadata = strict_json("out/run_metadata.json")
    assert metadata == {"task": "ctl1_analytic", "observer": "mine", **result.metadata}
    assert metadata["estimator"]["parameters"]["weights"] == READOUT.tolist()
    assert metadata["direction_provider"]["class"].endswith(".FixedDirection")
    assert (metadata["observer_provenance"], metadata["config"]["seed"]) == ({"version": "1"}, 7)
    assert {"api_contract_version", "result_schema_version", "package_version", "git_revision"} <= set(metadata)


def test_the_documented_ranking_equals_the_json_results(obench):
    obench("run", "ctl1_analytic", "--config", ROOT / "configs/ctl1_analytic.yaml", "--outdir", "runs/ctl1")
    evaluate_ctl1_analytic_observer(observer(), config={}, outdir="runs/outside")
    query = re.search(r"## Rank .*?```sql\n(.*?)```", (ROOT / "docs/observers.md").read_text(), re.DOTALL)[1]
    rows = obench.rows(query, "--store", "runs/ctl1/store", "--store", "runs/outside/store")
    results = [strict_json(path) for path in Path("runs").rglob("observer_result.json")]
    results.sort(key=lambda result: result["metrics"]["control_target_mse"])
    assert len(results) == 3
    assert [(row["observer"], row["target_mse"], row["collateral"]) for row in rows] == [
        (each["observer"], each["metrics"]["control_target_mse"], each["metrics"]["collateral_abs_delta"])
        for each in results
    ]


def test_the_flag_then_the_config_then_outdir_choose_the_store(obench, monkeypatch):
    monkeypatch.setenv("OBENCH_STORE", "ignored")
    Path("plain.yaml").write_text("n_test: 5\ninclude_interaction_only: yes\n")
    Path("named.yaml").write_text("n_test: 5\nstore: named\n")
    obench("run", "ctl1_analytic", "--config", "plain.yaml", "--outdir", "a")
    obench("run", "ctl1_analytic", "--config", "named.yaml", "--outdir", "b")
    obench("run", "ctl1_analytic", "--config", "named.yaml", "--outdir", "c", "--store", "flag")
    runs = {str(path.parent): len(list(path.iterdir())) for path in Path().rglob("runs")}
    assert runs == {"a/store": 3, "named": 2, "flag": 2}
    assert Path("a/interaction_only/observer_result.json").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama: 1", "Did you mean 'gamma'"),
        ("nuisance_interaction_weight: 2", "from 0 to 1"),
        ("task: atari_pong\nepisodes: 2", "is for the task 'atari_pong'"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(text, message, obench):
    Path("bad.yaml").write_text(text)
    assert message in obench("run", "ctl1_analytic", "--config", "bad.yaml", "--outdir", "out", status=2).err
    assert not Path("out").exists()
