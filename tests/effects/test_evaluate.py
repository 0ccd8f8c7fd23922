import json
from dataclasses import replace

import pytest

from observerbench import branch_episodes, make_pong_effect_task, open_store, record
from observerbench.effects.pong.baselines import Ridge
from observerbench.effects.pong.roots import Root
from observerbench.effects.pong.scores import outcome_scores, regret_scores
from tests.effects.jev_server import GOOD, MODEL, edited

# In an episode of track, the requested action is the tracking rule's.
EFFECTS = """
    with means as (select root_id, episode_id, step, split, action, avg(outcome) as mean from branches group by all)
    select a.root_id || '-a' || a.action as id, a.split, a.action, s.observation, a.mean - b.mean as effect
    from means a join steps s using (episode_id, step)
    join means b on b.root_id = a.root_id and b.action = s.requested_action
"""


def effects(store, split):
    return {row["id"]: row for row in store.sql(EFFECTS).to_pylist() if row["split"] == split}


def test_measurements_are_from_training_and_queries_from_the_held_out_split(branched):
    task = make_pong_effect_task(branched)
    train, test = effects(branched, "train"), effects(branched, "test")
    assert any(row["effect"] for row in train.values()) and any(row["effect"] for row in test.values())
    assert {m.measurement_id: m.observed_effect for m in task.measurements} == {
        k: r["effect"] for k, r in train.items()
    }
    assert {t.query_id: t.observed_effect for t in task.targets} == {k: r["effect"] for k, r in test.items()}
    for query in task.queries:
        assert query.features == {key: test[query.query_id][key] for key in ("observation", "action")}
        assert query.metadata.keys() == {"root_id", "reference_action"}
    assert make_pong_effect_task(branched, budget=7).measurements == task.measurements[:7]


def test_a_state_in_two_splits_is_left_out_of_scoring(obench):
    for seed, steps in ((0, 10), (8, 20)):
        run = record("atari_pong", seed=seed, sticky=0, noop_max=0, max_steps=steps)
        branch_episodes(run.episodes, warmup=5, stride=1000, horizon=8)
    assert "all 1 of its roots are states of another split" in obench("evaluate", status=2).err
    branch_episodes(run.episodes, warmup=15, horizon=8)
    done = obench("evaluate", "--json")
    assert (done.json()["n_queries"], done.json()["shared_roots"]) == (6, [f"{run.run_id}-0000-s5-h8"])
    assert "Left out 1 held-out root" in done.err


def test_a_baseline_reaches_metrics_and_predictions_as_a_run_of_its_own(obench, branched):
    targets = [row["effect"] for row in effects(branched, "test").values()]
    report = obench("evaluate", "--predictor", "zero", "--json").json()
    assert report["metrics"]["mae"] == pytest.approx(sum(map(abs, targets)) / 18)
    logged = obench.rows("select metric, value from metrics where task = 'pong_effects' and observer = 'zero'")
    assert {row["metric"]: row["value"] for row in logged} == report["metrics"]
    query = "select run_id, kind, value, status, count(*) as n from predictions join runs using (run_id) group by all"
    assert obench.rows(query) == [
        {"run_id": report["run_id"], "kind": "effect", "value": 0, "status": "finished", "n": 18}
    ]
    obench("replay", "--verify", "--steps", "0:5")  # the latest run with episodes is still the default


def test_ridge_recovers_an_effect_that_is_linear_in_the_move(branched):
    task = make_pong_effect_task(branched)

    def effect(item):
        return (item.features["action"] in (2, 4)) - (item.metadata["reference_action"] == 2)

    ridge = Ridge()
    ridge.fit([replace(item, observed_effect=effect(item)) for item in task.measurements] * 200)
    assert ridge.predict(task.measurements) == pytest.approx(list(map(effect, task.measurements)), abs=0.02)


def test_a_method_elsewhere_gets_no_target_and_its_csv_is_scored(obench, branched, tmp_path):
    obench("evaluate", "--write-task", "task", "--budget", 10)
    files = {path.name: path.read_text() for path in (tmp_path / "task").iterdir()}
    assert files.keys() == {"measurements.jsonl", "queries.jsonl", "task_card.json", "predictions_template.csv"}
    measured, asked = (
        list(map(json.loads, files[f"{name}.jsonl"].splitlines())) for name in ("measurements", "queries")
    )
    assert len(measured) == 10 and {row["measurement_id"] for row in measured} < effects(branched, "train").keys()
    assert [row.keys() for row in asked] == [{"query_id", "features", "metadata"}] * 18
    assert "row 2: predicted_effect" in obench("evaluate", "--csv", "task/predictions_template.csv", status=2).err
    assert len(obench.rows("from runs")) == 2

    header, *lines = files["predictions_template.csv"].splitlines()
    known = effects(branched, "test")
    lines = [f"{line}{known[line.split(',')[1]]['effect']},0,1,0" for line in reversed(lines)]
    (tmp_path / "oracle.csv").write_text("\n".join([f"{header},p_lost,p_none,p_scored", *lines]))
    report = obench("evaluate", "--csv", "oracle.csv", "--json").json()
    (points,) = obench.rows("select avg(abs(outcome)) as share from branches where split = 'test'")
    assert (report["observer_name"], report["metrics"]["max_absolute_error"]) == ("oracle", 0)
    assert report["metrics"]["brier"] == pytest.approx(2 * points["share"])


def root(name, *outcomes):
    nothing = {"objects": [{"bbox": None}] * 3}  # so the tracking rule's action is 0
    return Root(name, "episode", 0, "", nothing, list(outcomes))


def test_scores_average_over_actions_and_then_roots_without_the_censored():
    roots = [root("a", [-1, 0, 1, None, None, None]), root("b", [0] * 6, [0] * 6)]
    keys = [(name, action) for name in "ab" for action in range(6)]
    assert outcome_scores(roots, dict.fromkeys(keys, (0.5, 0.5, 0))) == pytest.approx(
        {"brier": ((0.5 + 0.5 + 1.5) / 3 + 0.5) / 2, "outcome_mae": ((0.5 + 0.5 + 1.5) / 3 + 0.5) / 2}
    )
    assert outcome_scores(roots, dict.fromkeys(keys, (0, 1, 0))) == pytest.approx(
        {"brier": 2 / 3, "outcome_mae": 1 / 3}
    )
    assert regret_scores(roots, {key: {1: 0.5, 5: 1}.get(key[1], 0) for key in keys}) == {
        "roots": 2,
        "differing_roots": 1,
        "sampled_regret": 0.5,
        "tracking_regret": 1,
        "sampled_regret_differing": 1,
        "tracking_regret_differing": 2,
    }


def test_an_effect_has_the_standard_error_of_its_paired_differences():
    found = root("a", [0, 1, 0, 0, 0, 0], [-1, 0, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0])
    assert (found.effect(1), found.standard_error(1), found.standard_error(0)) == pytest.approx((2 / 3, 1 / 3, 0))


def test_jev_is_asked_once_for_each_root_across_a_resume(obench, branched, jev):
    stopped = obench("evaluate", "--predictor", "jev", "--max-requests", 2, status=1)
    ((run_id,),) = (row.values() for row in obench.rows("select run_id from runs where status = 'error'"))
    assert f"obench evaluate --resume {run_id}" in stopped.err and obench.rows("from metrics") == []
    jev.replies = [edited(lambda body: body.update(model="jev-1.14.0")), GOOD]
    assert "model changed" in obench("evaluate", "--resume", run_id, "--max-requests", 1, status=1).err
    report = obench("evaluate", "--resume", run_id, "--max-requests", 1, "--json").json()
    assert "is finished" in obench("evaluate", "--resume", run_id, "--max-requests", 1, status=2).err
    assert (len(jev.requests), report["observer_version"]) == (4, MODEL)
    (expected,) = obench.rows("""
        select avg(list_sum([probabilities[i] ** 2 for i in [1, 2, 3]]) - 2 * probabilities[outcome + 2] + 1) as brier,
            avg(abs(value - outcome)) as outcome_mae, count(*) / 2 as n_queries
        from predictions join branches using (root_id, action)""")
    assert {name: report["metrics"][name] for name in expected} == pytest.approx(expected)
    seen = [row["observation"] for row in effects(branched, "test").values()]
    for request in jev.requests:
        assert request["state"].keys() == {"observation", "task_contract"} and request["state"]["observation"] in seen
        assert request["state"]["task_contract"]["outcome_horizon_raw_frames"] == 150


def test_branches_and_predictions_survive_an_archive_round_trip(obench, branched, jev):
    obench("evaluate", "--predictor", "jev", "--max-requests", 3)
    obench("evaluate")
    record("atari_pong", policy="jev-action", max_steps=2, max_requests=2)
    obench("export", "--all", "--format", "archive", "--out", "out")
    obench("import", "out", "--store", "other")
    for view, count in (("branches", 72), ("predictions", 48)):
        before = branched.sql(f"from {view} order by all")
        assert len(before) == count
        assert before == open_store("other").sql(f"from {view} order by all")
    obench("replay", "--where", "seed = 9", "--verify", "--store", "other")
    archived = obench("evaluate", "--store", "out", "--json")
    assert archived.json()["metrics"] == obench("evaluate", "--json").json()["metrics"]
    assert "Nothing was saved" in archived.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--predictor", "rige"], "Did you mean 'ridge'?"),
        (["--split", "train"], "Unknown split"),
        (["--split", "development"], "seeds end in 6 or 7"),
        (["--horizon", 240], "stored branches: 150"),
        (["--budget", 0], "ridge needs measurements"),
        (["--csv", "a.csv", "--predictor", "zero"], "Leave out --predictor"),
        (["--csv", ""], "--csv needs a value"),
        (["--predictor", "jev"], "set --max-requests"),
    ],
)
def test_bad_input_is_named_and_leaves_no_run(obench, branched, jev, flags, message):
    assert message in obench("evaluate", *flags, status=2).err
    assert len(list(branched.path.glob("runs/*"))) == 2
