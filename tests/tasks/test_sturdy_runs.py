"""Observer runs reset, keep their metrics, resume and spread as recordings do."""

from types import SimpleNamespace

import numpy as np
import pytest

from observerbench import InputError, Observer, ObserverLog, compare_runs, open_store, resume
from observerbench.tasks import (
    CurrentGap,
    FixedDirection,
    ProportionalController,
    ctl1_training_split,
    evaluate_atari_pong_observer,
    evaluate_ctl1_analytic_observer,
)
from tests.support.agents import Steps


def play(estimator, store="data/store", **config):
    observer = Observer("mine", estimator, FixedDirection(1.0))
    config = {"episodes": 3, "max_steps": 70, "store": store} | config
    return evaluate_atari_pong_observer(observer, config=config, outdir="out")


def logged(store):
    views = {"observer_steps": "step, estimate, truth", "episode_metrics": "metric, value"}
    queries = (f"select right(episode_id, 4), {columns} from {view} order by all" for view, columns in views.items())
    return [open_store(store).sql(query).to_pylist() for query in queries]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    store = tmp_path_factory.mktemp("unbroken")
    config = {"episodes": 3, "max_steps": 70}
    result = evaluate_atari_pong_observer(Observer("mine", Steps(), FixedDirection(1.0)), config=config, outdir=store)
    return result.metrics, logged(store / "store")


def test_a_components_state_is_reset_before_each_episode():
    play(Steps(), max_steps=3, episodes=2)
    assert open_store().sql("select estimate from observer_steps where step = 0")[0].to_pylist() == [-2, -2]


def test_a_failed_run_keeps_its_metrics_and_only_its_observer_resumes_it(unbroken, store):
    with pytest.raises(RuntimeError) as caught:
        play(Steps(fail_in=3))
    run_id = open_store().episodes()[0].run_id
    assert f'"resume": "{run_id}"' in caught.value.__notes__[-1]
    assert compare_runs(metrics="movement_effort").scores[0].n == 2
    with pytest.raises(InputError, match="only the observer can finish it"):
        resume(run_id, policy=SimpleNamespace(name="mine", act=lambda state: 0))
    with pytest.raises(InputError, match="weight was 1, and is 2"):
        play(Steps(2), resume=run_id)
    with pytest.raises(InputError, match="has max_steps 70"):
        play(Steps(), resume=run_id, max_steps=80)
    for _ in range(2):  # the second finds it finished
        np.testing.assert_equal((play(Steps(), resume=run_id).metrics, logged(store)), unbroken)
    assert open_store().sql("from metrics").num_rows == 4


def test_workers_give_the_same_measurements_and_metrics(unbroken, store):
    np.testing.assert_equal((play(Steps(), workers=2).metrics, logged(store)), unbroken)


def test_the_truth_uses_the_real_centre_of_a_paddle_under_the_top_wall():
    def up_and_back(state):
        return 50 if state["objects"][0]["bbox"][3] > 8 else -50

    play(SimpleNamespace(name="up", estimate=up_and_back), episodes=1)
    query = """select height, truth - steps.ram_51 as rest from observer_steps
        join objects using (episode_id, step)
        join (select episode_id, step + 1 as step, ('0x' || hex(ram)[103:104])::int as ram_51 from steps) steps
            using (episode_id, step)
        where object = 'player' and truth is not null"""
    rows = open_store().sql(query).to_pylist()
    assert len({row["height"] for row in rows}) > 1 and len({row["rest"] for row in rows}) == 1


def test_a_users_task_compares_by_its_episodes():
    for name, offset in (("a", 0), ("b", 2)):
        with ObserverLog("toy", Observer(name, CurrentGap(), FixedDirection(1)), ProportionalController()) as log:
            for seed in range(12)[:: 1 - offset]:
                log.start_episode(seed)
                log.end_episode({"error": seed + offset})
            assert log.finish().metrics == {"error": 5.5 + offset}
    _, score = compare_runs().scores
    assert (score.n, score.pairs, score.difference_low, score.difference_high) == (12, 12, 2, 2)


def test_a_fit_on_the_public_training_split_is_the_bundled_observers(obench):
    states, targets = ctl1_training_split({})
    bias, *weights = np.linalg.lstsq(np.c_[np.ones(len(states)), states], targets)[0]
    estimator = SimpleNamespace(name="fit", estimate=lambda state: bias + state @ weights)
    observer = Observer("fit", estimator, FixedDirection(weights))
    own = evaluate_ctl1_analytic_observer(observer, config={}, outdir="own").metrics
    obench("run", "ctl1_analytic", "--outdir", "bundled")
    query = "select metric, value from metrics where observer = 'lifted_interaction'"
    assert own == pytest.approx({row["metric"]: row["value"] for row in obench.rows(query, "--store", "bundled/store")})
