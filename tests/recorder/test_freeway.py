"""Freeway's objects, against the published scores and stock Gymnasium's pixels."""

import random

import gymnasium
import numpy as np
import pytest

from observerbench import Decision, record, run_doctor
from observerbench.recorder.games.freeway import FreewayObjects
from observerbench.replay.doctor import freeway
from observerbench.replay.doctor.checks import CheckFailedError

CHICKEN = 252, 252, 84


class AlwaysUp:
    """After the published prefix of no-ops."""

    name = "always-up"

    def __init__(self, seed):
        self.waiting = 128 + random.Random(seed).randrange(128)

    def act(self, observation):
        hold = min(self.waiting, 60)
        self.waiting -= hold
        return Decision(0, hold) if hold else 1


def play(seed, store):
    return record("atari_freeway", policy=AlwaysUp(seed), seed=seed, hold=16, noop_max=0, store=store)


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    return play(410, tmp_path_factory.mktemp("freeway"))


@pytest.mark.slow
def test_the_published_always_up_scores(game, store):
    found = [(run.episodes[0].total_reward, run.episodes[0].end_reason) for run in (game, play(411, store))]
    assert found == [(27, "terminated"), (22, "terminated")]
    assert game.store.sql("from events where event = 'point_scored'").num_rows == 27


def test_the_boxes_agree_with_stock_gymnasiums_pixels_over_a_whole_game(game):
    """Whatever in a lane has none of the road's colours, nor a chicken's, is its car."""
    steps = game.store.sql("select executed_actions, reward from steps order by step").to_pylist()
    query = "select list([x, y, width, height] order by object) from objects group by step order by step"
    env = gymnasium.make("ALE/Freeway-v5", frameskip=1, repeat_action_probability=0).unwrapped
    env.reset(seed=410)
    compared = 0
    for step, (*cars, player) in zip(steps, game.store.sql(query)[0].to_pylist()[1:], strict=False):
        for action in step["executed_actions"]:
            env.ale.act(env.ale.getMinimalActionSet()[action])
        rgb = env.ale.getScreenRGB()
        yellow = (rgb == CHICKEN).all(-1)
        coloured = (rgb[..., 0] != rgb[..., 2]) & ~yellow
        for x, y, width, height in cars:
            rows, columns = np.nonzero(coloured[y - 2 : y + height + 2])
            assert ((columns - x + 1) % 160 < width + 2).all() and (abs(rows - 6.5) < height / 2).all()
            compared += len(rows) > 0
        yellow[[102, 104]] = False  # the centre line
        rows, columns = np.nonzero(yellow[15:195, :80])
        if not step["reward"]:  # RAM then has it at the bottom a frame before the screen does
            assert len(rows) and (abs(columns - 46.5) < 4).all() and (abs(rows + 15 - player[1] - 3.5) < 5).all()
    assert compared > 9.5 * len(steps) > 4500


def test_a_car_that_wraps_round_keeps_its_speed_and_a_crossing_is_no_speed(game):
    query = "select max(abs(vx)) as fastest, max(x) - min(x) as reach from objects where object like 'car%'"
    assert game.store.sql(query).to_pylist() == [{"fastest": 1, "reach": 159}]
    query = "select vy from objects o join events e on o.step = e.step + 1 where object = 'player'"
    assert set(game.store.sql(query)[0].to_pylist()) == {None}


@pytest.mark.slow
def test_the_doctor_checks_the_boxes_and_notices_wrong_ones(monkeypatch):
    checks = {check.check_name: check.outcome for check in run_doctor("freeway")}
    assert set(checks.values()) == {"pass"} and {"movement_aliases", "ram_observation"} <= checks.keys()
    right = FreewayObjects.extract
    monkeypatch.setattr(FreewayObjects, "extract", lambda *given: [(n, x + 3, *rest) for n, x, *rest in right(*given)])
    with pytest.raises(CheckFailedError, match="it is drawn"):
        freeway.ram_observation()
