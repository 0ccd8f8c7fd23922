import subprocess
import sys
from dataclasses import FrozenInstanceError
from pathlib import Path
from types import SimpleNamespace

import pytest

import observerbench
from observerbench import (
    ActuationDirectionProvider,
    Controller,
    ControlRequest,
    InputError,
    Observation,
    Observer,
    ObserverTask,
    StateEstimator,
    run_observer_task,
    tasks,
)

ESTIMATOR = SimpleNamespace(name="double", estimate=lambda state: 2 * state)
PROVIDER = SimpleNamespace(name="back", direction=lambda state: -1)
CONTROLLER = SimpleNamespace(name="gap", action=lambda request: request.target - request.estimate)


def test_the_contract_has_its_version():
    assert observerbench.API_CONTRACT_VERSION == "observerbench.api.v0"


def test_components_are_recognised_by_their_shape():
    kinds = StateEstimator, ActuationDirectionProvider, Controller
    found = [[isinstance(part, kind) for kind in kinds] for part in (ESTIMATOR, PROVIDER, CONTROLLER)]
    assert found == [[True, False, False], [False, True, False], [False, False, True]]


def test_the_direction_is_resolved_before_the_estimate_and_from_the_state_alone():
    calls = []
    estimator = SimpleNamespace(name="e", estimate=lambda *given: calls.append(("estimate", given)) or 3)
    provider = SimpleNamespace(name="d", direction=lambda *given: calls.append(("direction", given)) or 4)
    assert Observer("o", estimator, provider).observe("state") == Observation(estimate=3, direction=4)
    assert calls == [("direction", ("state",)), ("estimate", ("state",))]


def test_the_records_are_generic_and_frozen():
    request = ControlRequest[str, float](state="s", target=1.0, estimate=0.5, step=0)
    assert Observer[int, int, int]("o", ESTIMATOR, PROVIDER).observe(2) == Observation[int, int](4, -1)
    with pytest.raises(FrozenInstanceError):
        request.target = 2.0


def test_a_runner_gets_its_arguments_and_an_output_folder_and_decides_the_result():
    observer = Observer("o", ESTIMATOR, PROVIDER)
    task = ObserverTask("echo", "Returns what it is given.", lambda **given: given)
    given = run_observer_task(task, observer, CONTROLLER, config={"a": 1}, outdir="deep/out")
    assert given == {"observer": observer, "controller": CONTROLLER, "config": {"a": 1}, "outdir": Path("deep/out")}
    assert list(Path("deep/out").iterdir()) == []


def test_swapped_components_are_refused_by_name():
    with pytest.raises(InputError, match=r"An estimator is .* estimate\(state\)"):
        Observer("o", PROVIDER, ESTIMATOR)
    task = ObserverTask("t", "", lambda **given: None)
    with pytest.raises(InputError, match=r"A controller is .* action\(request\)"):
        run_observer_task(task, Observer("o", ESTIMATOR, PROVIDER), ESTIMATOR, config={}, outdir="out")


def test_the_registry_is_sorted_and_closed():
    assert tasks.task_names() == ("atari_pong", "ctl1_analytic", "ctl1_sweep")
    assert tuple(spec.name for spec in tasks.task_specs()) == tasks.task_names()
    assert tasks.observer_task_names() == ("atari_pong", "ctl1_analytic")
    assert [tasks.make_observer_task(name).name for name in tasks.observer_task_names()] == [*tasks.task_names()[:2]]
    with pytest.raises(TypeError):
        tasks.TASKS["mine"] = tasks.get_task_spec("ctl1_sweep")


def test_an_unknown_task_is_a_key_error_and_the_sweep_takes_no_observer(obench):
    for look_up in (tasks.get_task_spec, tasks.make_observer_task):
        with pytest.raises(KeyError, match="Did you mean 'ctl1_analytic'"):
            look_up("ctl1_analytc")
    with pytest.raises(InputError, match="takes no outside observer"):
        tasks.make_observer_task("ctl1_sweep")
    assert obench("run", "ctl1_analytc", status=2).err.startswith("Error: Unknown task")
    assert not Path("runs").exists()


def test_every_public_name_of_tasks_exists():
    assert all(getattr(tasks, name) is not None for name in tasks.__all__)


def test_list_tasks_prints_the_registry(obench):
    assert [line.split()[0] for line in obench("list-tasks").out.splitlines()] == list(tasks.task_names())
    assert [task["supports_external_observer"] for task in obench("list-tasks", "--json").json()] == [True, True, False]


def test_the_contract_and_list_tasks_import_nothing_heavy():
    code = """
import sys
from observerbench import Observer, run_observer_task
from observerbench.cli.main import program
program(["list-tasks"], standalone_mode=False)
sys.exit(" ".join({"numpy", "pyarrow", "duckdb", "gymnasium", "ale_py"} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
