import json
from dataclasses import replace

import numpy as np
import pytest

from observerbench import (
    EffectObserverCard,
    EffectTaskCard,
    FiniteEffectMeasurement,
    FiniteEffectPredictionTask,
    FiniteEffectQuery,
    FiniteEffectTarget,
    InputError,
    evaluate_effect_prediction_csv,
    run_effect_prediction_task,
)

SCHEMA = "observerbench.effect_predictions.v0"
CARD = EffectObserverCard("mine", "2", *"abcde", metadata={"weights": np.arange(2), "loss": float("nan")})
TASK = FiniteEffectPredictionTask(
    "doubling",
    "1",
    [FiniteEffectMeasurement("m", 1.0, 2.0)],
    [FiniteEffectQuery("q1", 1.0), FiniteEffectQuery("=q2", 2.0)],
    [FiniteEffectTarget("=q2", 4.0), FiniteEffectTarget("q1", 2.0)],
    EffectTaskCard("doubling", "1", *"abcdefghi"),
)
METRICS = {"mae": 3.5, "rmse": 12.5**0.5, "mean_error": -0.5, "max_absolute_error": 4}  # errors of 3 and -4
HEADER = "schema_version,query_id,predicted_effect\n"


class Giving:
    name = "giving"

    def __init__(self, answer):
        self.answer, self.given = answer, []

    def fit(self, measurements):
        self.given += measurements

    def predict(self, queries):
        self.given += queries
        return self.answer


def scored(tmp_path, text):
    data = text if isinstance(text, bytes) else text.replace("S", SCHEMA, -1).encode()
    (tmp_path / "in.csv").write_bytes(data)
    return evaluate_effect_prediction_csv(TASK, "in.csv", CARD).metrics


def test_a_predictor_is_scored_without_seeing_a_target_and_its_files_read_back(tmp_path):
    predictor = Giving(np.array([5, 0], np.float32))
    result = run_effect_prediction_task(TASK, predictor, CARD, outdir="a/b")
    assert predictor.given == [*TASK.measurements, *TASK.queries]
    assert result.metrics == pytest.approx(METRICS)
    files = {path.name: path.read_text() for path in (tmp_path / "a/b").iterdir()}
    assert json.loads(files.pop("effect_evaluation.json")) == {
        "task_name": "doubling",
        "task_version": "1",
        "observer_name": "mine",
        "observer_version": "2",
        "measurement_budget": 1,
        "n_queries": 2,
        "metrics": result.metrics,
        "contract_version": "observerbench.effect_prediction.v0",
    }
    assert json.loads(files.pop("observer_card.json"))["metadata"] == {"weights": [0, 1], "loss": None}
    assert json.loads(files.pop("task_card.json"))["evaluation_split"] == "i"
    assert files == {"effect_predictions.csv": f"{HEADER}{SCHEMA},q1,5.0\n{SCHEMA},'=q2,0.0\n"}
    assert evaluate_effect_prediction_csv(TASK, "a/b/effect_predictions.csv", CARD) == result


@pytest.mark.parametrize(
    "answer", [[1], [1, 2, 3], [1, float("inf")], [1, None], [1, "2"], None, {0: 1, 1: 1}, np.ones((2, 1))], ids=repr
)
def test_a_bad_answer_is_refused_and_writes_nothing(tmp_path, answer):
    with pytest.raises(InputError, match=r"must give 2 numbers|'=q2' must be a finite number"):
        run_effect_prediction_task(TASK, Giving(answer), CARD, outdir="out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"queries": [], "targets": []}, "no queries"),
        ({"queries": TASK.queries * 2}, "'q1' is a duplicate"),
        ({"measurements": TASK.measurements * 2}, "'m' is a duplicate"),
        ({"targets": TASK.targets[:1]}, "'q1' has a query and no target"),
        ({"queries": TASK.queries[:1]}, "'=q2' has a target and no query"),
    ],
)
def test_a_task_that_does_not_add_up_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        replace(TASK, **change)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "S,=q2,0\nS,q1,5",
        "\ufeff" + (HEADER + "S,q1,5.0\nS,=q2,0.0\n").replace("\n", "\r\n"),
        "schema_version;query_id;predicted_effect\nS;q1;5,000\nS;=q2;0,0E+00\n",
        "sep=;\nschema_version;query_id;predicted_effect;;\nS;q1;5.000;;\n;;;;\nS;=q2;−0;;\n",
        ' Predicted Effect ,note,QUERY_ID,schema_version\n"5,0","a, b", q1 ,S\n\n+.0,,=q2,S\n',
        "My results, final,,\n,,\n" + HEADER + "S,q1,5\n\n,,\nS,=q2,0\n",
        "schema_version;query_id;predicted_effect;note (a, b, c, d, e)\nS;q1;5\nS;=q2;0\n",
        "," + HEADER + "0,S,q1,5\n1,S,=q2,0\n",
        (HEADER + f"{SCHEMA},q1,5\n{SCHEMA},=q2,0\n").replace(",", "\t").encode("utf-16"),
    ],
)
def test_a_csv_as_spreadsheets_save_it_gives_the_clean_result(tmp_path, text):
    assert scored(tmp_path, text) == pytest.approx(METRICS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "v9,q1,5\nS,=q2,0", "row 2: unknown schema_version 'v9'"),
        ("Title\n\n" + HEADER + "S,q1,5\n\nS,q1,0", "row 6: duplicate query_id 'q1', which row 4"),
        (HEADER + "S,q1,5\nS,q3,0", "row 3: unexpected query_id 'q3'"),
        (HEADER + "S,q1,5", "missing 1 of 2 query ids, such as '=q2'"),
        *(
            (HEADER + f"S,q1,5\nS,=q2,{cell}", f"row 3: predicted_effect must be a finite number, found '{cell}'")
            for cell in ("nan", "-inf", "1e999", "", "#N/A", "5%", "1_0")
        ),
        (HEADER + "S,q1,5,5\nS,=q2,0", "row 2: it has more cells"),
        (HEADER + 'S,q1,"5,000"\nS,=q2,0.5', "row 2: .* could be thousands"),
        ("schema_version;query_id;predicted_effect\nS;q1;5.000\nS;=q2;0,5", "row 2: .* could be thousands"),
        ("query_id,predicted_effect\nq1,5", "row 1: the header is missing the column schema_version"),
        ("query_id," + HEADER, "row 1: the column query_id is repeated"),
        ("", "no header row"),
    ],
)
def test_a_bad_csv_gets_the_row_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        scored(tmp_path, text)
