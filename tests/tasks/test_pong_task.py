import json
from pathlib import Path
from types import SimpleNamespace

import ale_py
import gymnasium
import numpy as np
import pytest

from observerbench import InputError, Observer, compare_runs, open_store, record, run_observer_task
from observerbench.tasks import (
    CurrentGap,
    FixedDirection,
    InterceptGap,
    ProportionalController,
    evaluate_atari_pong_observer,
    make_observer_task,
)
from tests.support.cli import ROOT
from tests.support.stores import steps_of

CONFIG = {"seed": 36, "max_steps": 500, "store": "data/store"}


def play(estimator, direction=1.0, **config):
    observer = Observer(estimator.name, estimator, FixedDirection(direction))
    return evaluate_atari_pong_observer(observer, config=CONFIG | config, outdir="out")


def column(result, name, view="observer_steps"):
    query = f"select {name} from {view} where starts_with(episode_id, '{result.metadata['run_id']}') order by step"
    return open_store().sql(query).column(0).to_pylist()


def test_the_current_gap_observer_takes_exactly_tracks_actions_and_verifies(store):
    result = play(CurrentGap())
    run_id = result.metadata["run_id"]
    assert steps_of(store, run_id) == steps_of(store, record("atari_pong", seed=36, max_steps=500).run_id)
    assert result.metrics["return"] == -7  # the published score for this seed
    assert open_store().episode(run_id).verify().ok
    assert column(result, "step") == list(range(500))
    assert column(result, "action") == [-estimate for estimate in column(result, "estimate")]


def test_the_intercept_observer_takes_the_intercept_policys_actions_and_errs_less(store):
    result, current = play(InterceptGap(), deadband=5), play(CurrentGap(), deadband=5)
    policy_run = record("atari_pong", policy="intercept", seed=36, max_steps=500)
    assert steps_of(store, result.metadata["run_id"]) == steps_of(store, policy_run.run_id)
    assert result.metrics["estimate_error"] < current.metrics["estimate_error"] / 2
    assert result.metrics["return"] > current.metrics["return"]


def test_reversing_the_direction_reverses_the_moves_and_nothing_before_them():
    down, up = play(CurrentGap(), 1.0, max_steps=60), play(CurrentGap(), -1.0, max_steps=60)
    moves = [column(result, "requested_action", "steps") for result in (down, up)]
    first = next(step for step, move in enumerate(moves[0]) if move)
    for name in ("target", "estimate", "action"):
        assert column(down, name)[: first + 1] == column(up, name)[: first + 1]
    assert moves[1][: first + 1] == [0] * first + [5 - moves[0][first]]
    assert moves[1] == [2 if action > 2 else 3 if action < -2 else 0 for action in column(up, "action")]


def test_the_metrics_agree_with_stock_gymnasium_frame_by_frame():
    result = play(CurrentGap(), noop_max=0, seed=2)
    gymnasium.register_envs(ale_py)
    env = gymnasium.make("ALE/Pong-v5", obs_type="ram", frameskip=1)
    rams, lost = [env.reset(seed=2)[0]], 0
    moves = column(result, "requested_action", "steps")
    for action in np.repeat(moves, 4):
        ram, reward, *_ = env.step(action)
        rams.append(ram)
        lost += reward < 0
    x, y = np.array(rams, int)[:, 49] - 49, np.array(rams, int)[:, 54] - 12
    arrivals = np.flatnonzero((x[1:] >= 138) & (x[:-1] < 138) & (x[:-1] > 130)) + 1
    path = x[1:][np.diff(x) != 0]
    turns = path[1:-1][(path[:-2] < path[1:-1]) & (path[1:-1] > path[2:])]
    returned = np.sum((turns > 130) & (turns < 150))  # the others are serves
    assert returned > 0 and lost > 0
    assert result.metrics["returned_share"] == returned / (returned + lost)
    assert result.metrics["movement_effort"] == np.count_nonzero(moves) / 500
    paddle = np.array(rams, int)[::4, 51] - 5.5
    boxes = open_store().sql("select step, y + height / 2, height from objects where object = 'player'").to_pydict()
    assert {centre == paddle[step] for step, centre, height in zip(*boxes.values(), strict=True) if height == 15} == {
        True
    }
    assert min(boxes["height"]) < 15  # a wall clipped it
    truths = {step: truth for step, truth in enumerate(column(result, "truth")) if truth is not None}
    assert len(truths) > 100
    assert truths == {step: paddle[step] - y[arrivals[arrivals > 4 * step][0]] for step in truths}
    errors = [error for error in column(result, "abs(estimate - truth)") if error is not None]
    assert result.metrics["estimate_error"] == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("settings", [{"observation": "vision"}, {"hold": 1}, {"hold": 60}, {"max_steps": 1}])
def test_the_task_runs_under_other_settings(settings):
    result = play(InterceptGap(), **{"max_steps": 40} | settings)
    assert len(column(result, "estimate")) == len(open_store().episode(result.metadata["run_id"]))
    assert json.loads(Path("out/observer_result.json").read_text())["metrics"]["return"] == result.metrics["return"]


def test_the_observer_sees_the_recorded_observation_and_nothing_else():
    seen = []
    result = play(SimpleNamespace(name="spy", estimate=lambda state: seen.append(state) or 0), max_steps=30)
    assert seen == [json.loads(text) for text in column(result, "to_json(observation)", "steps")]


def test_a_bad_estimate_ends_the_episode_and_keeps_its_steps():
    answers = iter([0, 0, 0, [1, 2]])
    with pytest.raises(InputError, match="estimate from 'odd' at step 3"):
        play(SimpleNamespace(name="odd", estimate=lambda state: next(answers)))
    (episode,) = open_store().episodes()
    assert (len(episode), episode.end_reason, episode.verify().ok) == (3, "error", True)


def test_a_custom_controller_is_marked_and_used():
    observer, task = Observer("o", CurrentGap(), FixedDirection(1)), make_observer_task("atari_pong")
    result = run_observer_task(task, observer, ProportionalController(0), config={"max_steps": 40}, outdir="out")
    assert (result.metadata["comparison_mode"], result.metrics["movement_effort"]) == ("custom_controller", 0)


def test_run_takes_a_recordings_config_and_its_means_are_those_of_compare(obench):
    done = obench("run", "atari_pong", "--config", ROOT / "configs/atari_pong.yaml", "--outdir", "out")
    assert "in place of the config's policy" in done.err
    comparison = compare_runs(store="out/store")
    assert comparison.comparable and len(comparison.scores) == 2 * 4
    for score in comparison.scores:
        written = json.loads(Path("out", score.arm, "observer_result.json").read_text())
        assert score.mean == pytest.approx(written["metrics"][score.metric])


@pytest.mark.sweep
def test_intercept_beats_track_and_wins_on_twenty_test_seeds():
    for policy in ("track", "intercept"):
        for seed in range(8, 100, 10):
            record("atari_pong", policy=policy, seed=seed, episodes=2, workers=2)
    _, intercept = compare_runs(where="split = 'test'").scores
    assert (intercept.arm, intercept.ending, intercept.pairs) == ("intercept", "finished", 20)
    assert intercept.difference_low > 0 and intercept.low > 0
