"""A store with every kind of run, and the charts of `obench browse` as a test sees them."""

import csv
import math
from collections import defaultdict
from pathlib import Path
from statistics import mean

import gymnasium
import numpy as np
import pytest

from observerbench import import_arrays, open_store, record, start_run
from observerbench.recorder.atari.emulator import ale_py
from tests.support.browser import HOSTILE
from tests.support.multi_agent import make_game, play

COPIES, CALLS = 4, 250
SPIKED_RUN, SPIKE_STEP, SPIKE, NAN_STEP = "ppo-lr0.01-s1", 612, 900.0, 804

_READY = """() => document.querySelector('#view[data-read="true"]') && [...document.querySelectorAll(".chart")].every(
    (chart, _, __, { top, bottom } = chart.getBoundingClientRect()) =>
        bottom < 0 || top > innerHeight || chart.ariaBusy === "false")"""
_CANVAS = """(chart) => [...Bokeh.index].find((view) => chart.contains(view.el))"""
_LAYER = f"""(chart, name) => ({_CANVAS})(chart).model.renderers.find(
    (renderer) => renderer.data_source.name === name).data_source.data"""
_SPAN = f"""(chart, _, {{ start, end }} = ({_CANVAS})(chart).model.x_range) => [start, end]"""
_PLACE = f"""(chart, [x, y]) => {{
    const {{ x_scale, y_scale }} = ({_CANVAS})(chart).frame;
    return {{ x: x_scale.compute(x), y: y_scale.compute(y) }};
}}"""


class Tilt(gymnasium.Wrapper):
    """Adds the pole's angle to the info, and a flag one level down."""

    def step(self, action):
        observation, *result, _ = self.env.step(action)
        return observation, *result, {"tilt": float(observation[2]), "cart": {"right": bool(observation[0] > 0)}}


def train(run, seed, skill, calls=CALLS, first_step=0):
    """Balance four poles ever better. The extra `clock` is the global step to which each step brought the run."""
    envs = run.wrap(gymnasium.make_vec("CartPole-v1", COPIES, "sync", wrappers=[Tilt]))
    trial = run.wrap(gymnasium.make("CartPole-v1"), split="development")
    chance, (observations, _) = np.random.default_rng(seed), envs.reset(seed=100 * seed)
    for step in range(first_step + COPIES, first_step + COPIES * calls + 1, COPIES):
        wise = chance.random(COPIES) < skill * step / (COPIES * CALLS)
        run.log(envs, clock=np.full(COPIES, step))
        observations = envs.step(np.where(wise, observations[:, 3] > 0, chance.integers(2, size=COPIES)))[0]
        yield step, chance
        if step % 200 == 0:
            trial.reset(seed=seed + step)
            while not any(trial.step(0)[2:4]):
                pass


def mixed_store(path):
    """Record a sweep with evaluation, a resumed run, cut and whole games, an unverified run, PettingZoo and imports."""
    for lr, seed in ((lr, seed) for lr in (0.0003, 0.01) for seed in range(3)):
        name, labels = f"ppo-lr{lr}-s{seed}", {"note": "lr too high" if lr > 0.001 else HOSTILE}
        with start_run(name=name, policy="ppo", config={"lr": lr, "seed": seed}, labels=labels, store=path) as run:
            for step, chance in train(run, seed, 0.9 if lr < 0.001 else 0.3):
                odd = {SPIKE_STEP: SPIKE, NAN_STEP: math.nan} if name == SPIKED_RUN else {}
                run.log_metrics({"loss": odd.get(step, chance.lognormal() / (1 + step * lr))})
    for seed, first_step, calls in ((7, 0, 150), (8, 400, 100)):
        with start_run(name="resumed", resume=True, step=first_step, store=path) as run:
            for _ in train(run, seed, 0.5, calls, first_step):
                run.log_metrics({"loss": seed})
    with start_run(name="two-envs", store=path) as run:
        for gravity in (5.0, 10.0):
            pendulum = gymnasium.make("Pendulum-v1", max_episode_steps=10, g=gravity)
            env = run.wrap(gymnasium.wrappers.ClipReward(pendulum, -1, 0))
            for seed in range(3):
                env.reset(seed=seed)
                while not env.step(np.ones(1, np.float32))[3]:
                    pass
    for max_steps in (None, 100):
        record("atari_pong", policy="random", seed=0, max_steps=max_steps, store=path)
    for mode in (None, 4):
        record("atari", game="breakout", mode=mode, policy="random", seed=0, store=path)
    ale_py()
    with start_run(name="unverified", store=path) as run:
        envs = run.wrap(gymnasium.make_vec("ALE/Breakout-v5", 1))
        envs.reset(seed=0)
        while not envs.step(np.ones(1, np.int64))[2][0]:
            pass
    for interface, name in (("aec", "classic/tictactoe-v3"), ("parallel", "classic/rps-v2")):
        with start_run(name=interface, store=path) as run:
            game = run.wrap(make_game(interface, name))
            for seed in range(4):
                play(game, seed, chance=seed)
    for reward in (1.0, 50.0):
        ends = {"terminations": np.arange(5) == 4, "truncations": np.zeros(5, bool)}
        episode = {"observations": np.zeros((6, 2)), "actions": np.zeros(5, int), "rewards": np.full(5, reward), **ends}
        import_arrays([episode] * 2, path)
    return open_store(path)


class Workspace:
    def __init__(self, page):
        self.page = page
        self.settle()

    def settle(self):
        """Wait until the store is read and every chart in view is drawn."""
        self.page.wait_for_function(_READY)

    def read_steps(self):
        """Bring the last section into view, which is when the extras and infos are read."""
        self.page.locator("#section-steps").scroll_into_view_if_needed()
        self.page.wait_for_selector("#steps-state:empty", state="attached")

    def titles(self):
        return self.page.locator(".chart").evaluate_all("(charts) => charts.map((chart) => chart.dataset.title)")

    def chart(self, title):
        found = self.page.locator(f'.chart[data-title="{title}"]')
        found.evaluate("(chart) => chart.scrollIntoView({ block: 'center' })")
        self.settle()
        return found

    def layer(self, title, name):
        """Return the columns that the canvas has for its `lines`, `bands`, `dots` or `marks`."""
        return self.chart(title).evaluate(_LAYER, name)

    def place(self, title, x, y):
        return self.chart(title).evaluate(_PLACE, [x, y])

    def span(self, title):
        """Return the two ends of the chart's x axis."""
        return self.chart(title).evaluate(_SPAN)

    def drag(self, title, first, last):
        lefts = [self.place(title, x, 1)["x"] for x in (first, last)]
        box, mouse = self.chart(title).locator(".plot").bounding_box(), self.page.mouse
        mouse.move(box["x"] + lefts[0], box["y"] + 50)
        mouse.down()
        self.page.wait_for_timeout(400)  # as a hand may
        mouse.move(box["x"] + lefts[1], box["y"] + 60, steps=3)
        mouse.up()

    def lines(self, title):
        """Return each line on the canvas as pairs of x and y, by its name in the legend."""
        drawn = self.layer(title, "lines")
        names = self.chart(title).locator(".legend > span").all_text_contents()
        pairs = (list(zip(xs, ys, strict=True)) for xs, ys in zip(drawn["xs"], drawn["ys"], strict=True))
        return dict(zip(names, pairs, strict=True))

    def download(self, title):
        button = self.chart(title).locator(".download")
        with self.page.expect_download() as download:
            button.click()
        return list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))


def binned(rows, width):
    """Return the mean x and the mean value in each bin that has rows."""
    bins = defaultdict(list)
    for x, value in sorted(rows):
        bins[x // width].append((x, value))
    return {number: tuple(map(mean, zip(*some, strict=True))) for number, some in bins.items()}


def assert_lines_are_means(lines, table):
    """Hold a chart's lines against rows of name, x and value. One round width of bins must explain them all."""
    rows = defaultdict(list)
    for name, x, value in zip(*table.to_pydict().values(), strict=True):
        rows[name].append((x, value))
    assert lines.keys() == rows.keys() and rows
    drawn = [number for name in rows for point in lines[name] for number in point]
    widths = (factor * 10**power for power in range(4) for factor in (1, 2, 5))
    expected = ([n for name in rows for point in binned(rows[name], width).values() for n in point] for width in widths)
    assert any(drawn == pytest.approx(numbers) for numbers in expected), lines
