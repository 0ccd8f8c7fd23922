"""What pages show of training runs: extras, vectors, lives, boxes and the agent's own frames, in Chromium."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from observerbench import extract_objects, record, save_page, start_run
from tests.support.browser import HOSTILE
from tests.support.environments import Counter
from tests.support.loops import single_loop
from tests.support.pictures import play, stock_atari


def test_extras_and_vectors_are_plotted_named_and_rounded(open_page):
    with start_run(labels={"note": HOSTILE}) as run:
        env = run.wrap(gymnasium.make("CartPole-v1"))
        seen = [env.reset(seed=0)[0]]
        for step in range(6):
            run.log(value=step / 4, logits=np.array([step, -1.0]), reasoning=f"{HOSTILE} {step}")
            seen.append(env.step(1)[0])
    save_page(run.episodes[0], "page.html", step=3)
    viewer = open_page("page.html")
    assert f"pole angle {seen[3][2]:.3g} ".replace("-", "−") in viewer.text("#seen")
    assert "value 0.75 0 to 1.25 logits[0] 3 0 to 5" in viewer.text("#timeline")
    assert f"reasoning {HOSTILE} 3" in viewer.text("#extras")
    assert viewer.text("#labels") == f"note {HOSTILE}"
    assert viewer.page.locator("img").count() == 0
    assert not viewer.page.is_visible("#next-event")
    viewer.page.click("#more-lanes")
    spin = [f"{value:.3g}".replace("-", "−") for value in (seen[3][3], seen[6][3], seen[0][3])]
    assert "pole angular velocity {} {} to {}".format(*spin) in viewer.text("#timeline")


@pytest.mark.parametrize(("reward", "shown"), [(math.nan, "NaN"), (-math.inf, "−∞")])
def test_a_reward_that_is_not_finite_is_shown_and_is_an_event(open_page, store, reward, shown):
    class Spoiled(Counter):
        def step(self, action):
            observation, usual, *rest = super().step(action)
            return observation, reward if observation == 4 else usual, *rest

    save_page(play(Spoiled(), store, 6)[0], "page.html")
    viewer = open_page("page.html")
    viewer.press("Shift+ArrowRight", reaching=3)
    assert f"Reward {shown}" in viewer.text("#action")
    assert "Score 30 " in viewer.text("#timeline")
    viewer.seek(5)
    assert f"Score {shown} " in viewer.text("#timeline")
    assert f"return {shown} " in viewer.text("#summary")


def test_the_agents_own_frame_is_beside_the_screen(open_page):
    env = wrappers.AtariPreprocessing(stock_atari("Breakout", frameskip=1), noop_max=0)
    with start_run() as run:
        (kept,) = single_loop(run.wrap(wrappers.FrameStackObservation(env, 4)), 40).of(0)
    for steps in (slice(0, 3), slice(30, 40)):
        save_page(run.episodes[0], "page.html", steps=steps)
        viewer = open_page("page.html")
        for step in (steps.start, steps.stop):
            viewer.seek(step)
            assert np.array_equal(viewer.picture("agent-picture")[..., 0], kept["observations"][step][-1])
            assert np.array_equal(viewer.picture(), run.episodes[0].frame(step))


class Paddle:
    name = "paddle-1"

    def extract(self, frame):
        return [(HOSTILE, int(frame.ram[72]), 189, 16, 4)]


@pytest.mark.slow
def test_lost_lives_and_an_extractors_boxes_are_shown(open_page):
    run = record("atari", game="breakout", max_steps=80)
    extract_objects(run.episodes, Paddle())
    lost = run.store.sql("select step from events where event = 'life_lost' order by step")[0].to_pylist()
    (x,) = run.store.sql(f"select x from objects where step = {lost[0]}")[0].to_pylist()
    save_page(run.episodes[0], "page.html")
    viewer = open_page("page.html")
    viewer.press("Shift+ArrowRight", reaching=lost[0])
    assert "life lost" in viewer.text("#action")
    assert f"Lives lost 0 {len(lost)} in all" in viewer.text("#timeline")
    assert viewer.boxes() == {"found": [x, 189, 16, 4]}
    assert f"Found by paddle-1 object x y size {HOSTILE} {x} 189 16×4" in viewer.text("#found")
