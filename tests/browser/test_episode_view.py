"""One episode in `obench browse`, and two side by side, in Chromium."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RescaleAction, TransformObservation, TransformReward
from playwright.sync_api import expect

from observerbench import diff_runs, open_store, start_run
from tests.support.browser import PHONE, Viewer
from tests.support.server import browsing

SCREENS = {"laptop": {"width": 1280, "height": 800}, "phone": PHONE | {"height": 720}}
Q_VALUES = [2.50035, 2.50078]

_DRIFTING = """
import itertools, gymnasium, numpy, observerbench

class Drift(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
    observation_space, action_space = gymnasium.spaces.Discrete(2000), gymnasium.spaces.Discrete(1)

    def __init__(self, render_mode=None):
        self.render_mode, self.clock = render_mode, itertools.count(1)  # which no recorder can save

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        with open("steps", "a") as steps:
            steps.write(".")
        self.place = next(self.clock)
        return self.place, 0.0, self.place % 200 == 0, False, {}

    def render(self):
        return numpy.full((16, 16, 3), self.place % 256, numpy.uint8)

gymnasium.register("Drift-v0", Drift)

if __name__ == "__main__":
    with observerbench.start_run() as run:
        env = run.wrap(gymnasium.make("Drift-v0"))
        for seed in range(5):
            env.reset(seed=seed)
            while not env.step(0)[2]:
                pass
    assert run.episodes[-1].verify().ok
"""
_WATCH_THE_BADGE = """
window.tones = new Set();
new MutationObserver((changes) => changes.forEach(({ target }) => target.id === "badge" && tones.add(target.className)))
    .observe(document, { subtree: true, attributeFilter: ["class"] });
"""


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    """A Pendulum whose agent sees other actions, observations and rewards than the environment has."""
    env = RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    env = TransformReward(TransformObservation(env, lambda seen: 10 * seen, None), lambda reward: reward / 100)
    with start_run(store=tmp_path_factory.mktemp("pendulum")) as run:
        env = run.wrap(env)
        env.reset(seed=0)
        for step in range(40):
            run.log(q=Q_VALUES)
            env.step(np.array([step / 64], np.float32))
    with browsing(run.store.path) as server:
        yield SimpleNamespace(server=server, episode=run.episodes[0])


def test_the_environments_values_stand_beside_the_agents_and_are_exact_on_demand(visit, pendulum):
    bare = gymnasium.make("Pendulum-v1")
    bare.reset(seed=0)
    results = [bare.step(np.array([step / 32], np.float32)) for step in range(17)]
    seen, reward = results[15][0], results[16][1]
    viewer = visit(pendulum.server, f"episode/{pendulum.episode.episode_id}#step=16")
    viewer.reaches(16)
    assert "Requested [0.25] The environment got [0.5]" in viewer.text("#action")
    assert "2.5 2.501" in viewer.text("#extras") and viewer.text("#extras .greatest") == "2.501"

    def numbers(selector):
        return [float(text.replace("−", "-")) for text in viewer.page.locator(selector).all_text_contents()]

    viewer.page.keyboard.press("x")
    expect(viewer.page.locator("#extras .greatest")).to_have_text("2.50078")
    assert numbers("#seen td:nth-child(2)") == (10 * seen).tolist()
    assert numbers("#seen td:nth-child(3)") == seen.tolist()
    for lane, value in (("Reward", reward), ("Agent’s reward", reward / 100), ("action[0]", 0.25)):
        assert numbers(f'.lane:has(b:text-is("{lane}")) p span') == [value]


def test_a_picture_that_failed_while_the_server_was_down_is_fetched_again(visit, pendulum):
    viewer = visit(pendulum.server, f"episode/{pendulum.episode.episode_id}")
    viewer.reaches(0)
    viewer.page.route("**/data/**", lambda route: route.abort())
    viewer.page.fill("#scrubber", "35")
    expect(viewer.page.locator("#failure")).to_contain_text("The server does not answer")
    viewer.page.unroute("**/data/**")
    viewer.reaches(35)
    assert np.array_equal(viewer.picture(), pendulum.episode.frame(35))
    assert not viewer.page.is_visible("#failure")


@pytest.fixture
def drifted(store):
    """The last of five episodes, whose clock runs on from one to the next. It has been verified."""
    Path("drifting.py").write_text(_DRIFTING)
    subprocess.run([sys.executable, "-B", "drifting.py"], check=True)
    Path("steps").write_text("")
    return open_store(store).episodes()[-1]


def test_an_episode_that_needs_those_before_it_waits_for_them_once(visit, drifted, store):
    with browsing(store, "--import", "drifting") as server:
        viewer = visit(server, f"episode/{drifted.episode_id}")
        viewer.reaches(0)
        waited = len(Path("steps").read_text())
        viewer.page.select_option("#speed", "16")
        viewer.press("Space", reaching=200)
        for step in (199, 120, 119, 7):
            viewer.seek(step)
            assert viewer.picture()[0, 0, 0] == (800 + step) % 256
    assert waited >= 800 and len(Path("steps").read_text()) - waited <= 200


def test_a_changed_environment_is_never_called_verified(visit, drifted, store):
    Path("drifting.py").write_text(_DRIFTING.replace("next(self.clock)", "next(self.clock) + (self.place == 805)"))
    with browsing(store, "--import", "drifting") as server:
        viewer = visit(server, "nowhere")
        viewer.page.add_init_script(_WATCH_THE_BADGE)
        viewer.page.goto(f"{server.address}episode/{drifted.episode_id}#step=10")
        viewer.reaches(10)
        assert "Diverged" in viewer.text("#badge") and "Replay differs" in viewer.text("#divergence")
        assert set(viewer.page.evaluate("[...tones]")) == {"faint", "bad"}


@pytest.mark.parametrize("name", ["aec", "parallel"])
def test_each_agent_of_a_game_has_its_action_its_reward_and_its_score(visit, mixed, name):
    episode = mixed.store.episodes(name)[1]
    steps = mixed.store.sql(f"from agent_steps where episode_id = '{episode.episode_id}'").to_pylist()
    step = max(row["step"] for row in steps if row["reward"])
    viewer = visit(mixed.server, f"episode/{episode.episode_id}#step={step}")
    viewer.reaches(step)
    now = [row for row in steps if row["step"] == step]
    assert len(now) == 2
    for row in now:
        agent, action = row["agent"], "–" if row["action_vector"] is None else f"{row['action_vector'][0]:g}"
        assert f"{agent} {action} {row['reward']:+g}".replace("-", "−") in viewer.text("#action")
        own = [other for other in steps if other["agent"] == agent]
        score = sum(other["reward"] for other in own if other["step"] < step)
        assert f"Score of {agent} {score:g} ".replace("-", "−") in viewer.text("#lanes")
        assert f"{'Action of ' if name == 'aec' else 'action.'}{agent} {action.strip('–')}" in viewer.text("#lanes")
        assert f"{abs(sum(other['reward'] for other in own)):g} to {agent}" in viewer.text("#summary")


def test_an_episode_lists_its_branches_and_opens_beside_any_of_them(visit, store):
    with start_run() as run:
        env = run.wrap(gymnasium.make("CartPole-v1"))
        env.reset(seed=0)
        for step in range(12):
            env.step(step % 2)
    (parent,) = run.episodes
    children = [parent.branch(step, lambda observation: 1).episodes[0] for step in (3, 6)]
    with browsing(store) as server:
        viewer = visit(server, f"episode/{parent.episode_id}", **SCREENS["laptop"])
        page, rows = viewer.page, viewer.page.locator("#children tr:has(td)")
        expect(page.locator("#children p")).to_have_text(
            [f"From step {at} this episode got +{12 - at}" for at in (3, 6)]
        )
        expect(rows.locator("td:nth-child(4)")).to_have_text([f"{child.total_reward:+g}" for child in children])
        expect(rows.locator("td:nth-child(2) a")).to_have_text([f"{child.run_id[:4]}-0" for child in children])
        expect(rows.last).to_be_in_viewport(ratio=0.99, timeout=1000)
        rows.last.get_by_text("Side by side").click()
        viewer.reaches(6)
        assert f"{children[1].episode_id} branches off at step 6." in viewer.text("#diff")
        assert f"their returns are +6 and {children[1].total_reward:+g}." in viewer.text("#diff")
        viewer.press("ArrowRight", reaching=7)
        cursor = "document.getElementById('cursor').getBoundingClientRect().left"
        assert page.frames[1].evaluate(cursor) == pytest.approx(page.frames[2].evaluate(cursor), abs=1)
        for frame, episode, step in zip(page.frames[1:], (parent, children[1]), (7, 1), strict=True):
            assert np.array_equal(Viewer(frame).picture(), episode.frame(step))
        page.goto(server.address)
        expect(page.locator(".chart")).to_contain_text(["2 episodes played on from a step of another"])


def test_two_runs_open_where_diff_says_that_they_part(visit, mixed):
    names = ["ppo-lr0.0003-s0", "ppo-lr0.01-s0"]
    found = diff_runs(*names, store=mixed.store.path)
    viewer = visit(mixed.server, f"?runs={','.join(names)}")
    viewer.page.click("#to-diff")
    viewer.reaches(found.step)
    said = viewer.text("#diff")
    assert f"part at global step {found.global_step}, in copy {found.env_index}. The agent moved first." in said
    assert f"differs is loss, at global step {found.scalar.global_step}: {found.scalar.a} and {found.scalar.b}" in said
    sides = [Viewer(frame) for frame in viewer.page.frames[1:]]
    assert [side.text("#summary code") for side in sides] == [found.episode_a.episode_id, found.episode_b.episode_id]
    assert len({side.text("#action") for side in sides}) == 2
    assert all(f"clock {found.global_step}" in side.text("#extras") for side in sides)
    viewer.page.goto(f"{mixed.server.address}pair?a=resumed&b=resumed")
    expect(viewer.page.locator("#diff")).to_have_text("Runs resumed and resumed played the same episodes.")


@pytest.mark.parametrize("screen", SCREENS)
def test_the_picture_the_controls_and_what_was_logged_are_in_view_together(visit, server, sweep, screen):
    viewer = visit(server, f"episode/{sweep.pongs[0].episode_id}#step=20", **SCREENS[screen])
    page = viewer.page
    viewer.reaches(20)
    for part in ("#picture", "#play", "#next-event", "#step", "#speed", "#action", "#extras pre"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99, timeout=1000)
    page.locator("#predictions").evaluate("(panel) => panel.scrollIntoView({ block: 'end' })")
    for part in ("#picture", "#play", "#predictions"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99, timeout=1000)
    assert viewer.fits()

    page.goto(f"{server.address}pair?a={sweep.pongs[0].episode_id}&b={sweep.pongs[1].episode_id}#step=20")
    viewer.reaches(20)
    for side in page.frames[1:]:
        side.locator("#predictions").evaluate("(panel) => panel.scrollIntoView({ block: 'end' })")
        expect(side.locator("#picture")).to_be_in_viewport(ratio=0.99, timeout=1000)
    expect(page.locator("#play")).to_be_in_viewport(ratio=0.99, timeout=1000)
    assert viewer.fits()
