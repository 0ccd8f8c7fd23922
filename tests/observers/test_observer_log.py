import json
import math
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from observerbench import ControlRequest, InputError, Observation, Observer, ObserverLog, open_store
from observerbench.tasks import FixedDirection, ProportionalController

OBSERVER = Observer("mine", SimpleNamespace(name="same", estimate=float), FixedDirection(1))


def new_log(observer=OBSERVER, **options):
    return ObserverLog("my_task", observer, ProportionalController(), **options)


def measure(log, target=1, estimate=0.5, direction=1, step=0):
    log.step(ControlRequest(None, target, estimate, step), Observation(estimate, direction), np.float32(0.25))


def rows(query, store=None):
    return open_store(store).sql(query).to_pylist()


def test_a_run_is_visible_while_it_is_logged_and_finished_afterwards():
    with new_log(config={"seed": 3}) as log:
        measure(log)
        assert rows("select status from runs") == [{"status": "running"}]
        assert rows("select target, estimate, direction, action from observer_steps") == [
            {"target": 1, "estimate": 0.5, "direction": [1], "action": 0.25}
        ]
        log.finish({"error": np.float32(2), "ratio": math.nan})
    assert rows("select run_id, policy, status, settings->>'seed' as seed from runs") == [
        {"run_id": log.run_id, "policy": "mine", "status": "finished", "seed": "3"}
    ]
    assert [list(row.values())[1:] for row in rows("from metrics")] == [
        ["my_task", "mine", "error", 2.0],
        ["my_task", "mine", "ratio", None],
    ]


def test_vector_and_structured_values_are_kept_as_json():
    @dataclass
    class Pose:
        x: float

    with new_log(outdir="out") as log:
        measure(log, target=np.arange(300), estimate=Pose(2.5), direction={"axis": "x"})
    (row,) = rows("from observer_steps", "out/store")
    assert (row["target"], row["estimate"], row["direction"]) == (None, None, None)
    assert json.loads(row["target_json"]) == list(range(300))
    assert (json.loads(row["estimate_json"])["x"], json.loads(row["direction_json"])) == (2.5, {"axis": "x"})


def test_an_exception_keeps_the_measurements_and_marks_the_run():
    with pytest.raises(ZeroDivisionError), new_log() as log:
        measure(log)
        raise ZeroDivisionError
    assert rows("select status, step from runs join observer_steps using (run_id)") == [{"status": "error", "step": 0}]


def test_what_does_not_fit_is_refused_and_the_log_stays_sound():
    with new_log() as log:
        for step in (-1, 2**63, 0.5):
            with pytest.raises(InputError, match="A step must be"):
                measure(log, step=step)
        with pytest.raises(InputError, match="A metric needs"):
            log.finish({"good": 1, "bad": "high"})
        log.finish({"good": 1})
        with pytest.raises(InputError, match="already has its metrics"):
            log.finish({"good": 2})
    with pytest.raises(InputError, match="only inside its block"):
        measure(log)
    assert rows("select metric, value from metrics") == [{"metric": "good", "value": 1}]


def test_parameters_that_json_cannot_hold_are_described():
    class Awkward:
        name = "awkward"

        def __init__(self):
            self.link, self.big, self.limit, self.me = np.tanh, np.zeros((100, 100)), math.inf, self
            self.loop = []
            self.loop.append(self.loop)
            self.client = SimpleNamespace(token="hidden")
            self.odd = {(1, 2): 1j, "text": "\ud800", "huge": 10**5000, "when": np.datetime64("2020"), "set": {2, 1}}
            self._private = "hidden"

        def estimate(self, state):
            return 0

    with new_log(Observer("o", Awkward(), FixedDirection(1), {"fit": lambda: 0}), outdir="out") as log:
        log.finish({})
    text = Path("out/run_metadata.json").read_text()
    metadata = json.loads(text, parse_constant=pytest.fail)
    parameters = metadata["estimator"]["parameters"]
    assert parameters["link"] == {"type": "function", "name": "numpy.tanh"}
    assert (parameters["big"]["shape"], parameters["limit"], parameters["odd"]["set"]) == ([100, 100], "inf", [1, 2])
    assert metadata["observer_provenance"]["fit"]["type"] == "function"
    assert "hidden" not in text and " at 0x" not in text
    stored = rows("select settings->>'$.observer_metadata.estimator.name' as name from runs", "out/store")
    assert stored == [{"name": "awkward"}]
