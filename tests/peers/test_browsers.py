"""Browsing in Firefox, pictures of MuJoCo and MiniGrid with no display, and pictures of SB3's stacks."""

import subprocess
import sys
from ctypes.util import find_library

import gymnasium
import minigrid  # noqa: F401
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage

from observerbench import start_run
from tests.support.browser import Tab, Viewer, chromium
from tests.support.firefox import firefox
from tests.support.pictures import Camera, play
from tests.support.server import browsing

_RIGHT, _ENTER, _END = "\ue014", "\ue007", "\ue010"
_HOPPER = """
import gymnasium, numpy
env = gymnasium.make("Hopper-v5", render_mode="rgb_array")
env.reset(seed=3)
env.action_space.seed(3)
for _ in range(5):
    env.step(env.action_space.sample())
numpy.save("hopper.npy", env.render())
"""


def test_in_firefox_from_a_chart_to_a_step(pong_run, tmp_path):
    with browsing(pong_run.store.path) as server, firefox(tmp_path / "profile") as browser:
        browser.call("Navigate", url=server.link)
        browser.call("ElementSendKeys", id=browser.find('.chart[aria-busy="false"] .plot'), text=_END + _ENTER)
        browser.call("ElementSendKeys", id=browser.find('body[data-step="0"]'), text=_RIGHT * 40)
        browser.find('body[data-step="40"]')
        assert np.array_equal(Viewer(browser).picture(), pong_run.episodes[0].frame(40))


@pytest.mark.skipif(find_library("OSMesa") is None, reason="needs libosmesa6")
def test_mujoco_and_minigrid_have_the_pictures_that_they_render_themselves(store, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    subprocess.run([sys.executable, "-c", _HOPPER], check=True)
    for name in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    hopper, _ = play(gymnasium.make("Hopper-v5"), store, 6)
    grid, pictures = play(gymnasium.make("MiniGrid-DoorKey-5x5-v0", render_mode="rgb_array"), store, 6)
    with browsing(store, "--import", "minigrid") as server, chromium() as browser:
        tab = Tab(browser, server.origin)
        server.admit(tab.page)
        tab.page.goto(f"{server.address}pair?a={hopper.episode_id}&b={grid.episode_id}#step=5")
        tab.page.wait_for_selector('body[data-step="5"]', timeout=120_000)
        left, right = map(Viewer, tab.page.frames[1:])
        assert np.array_equal(left.picture(), np.load("hopper.npy"))
        assert np.array_equal(right.picture(), pictures[5])
        assert "use the key to open the door" in right.text("#seen")
        assert tab.faults == []


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_picture_of_sb3s_stack_is_its_newest_frame(channels, transposed):
    envs = VecFrameStack(DummyVecEnv([lambda: Camera((20, 30, channels))]), 3)
    with start_run() as run:
        envs = run.wrap(VecTransposeImage(envs) if transposed else envs)
        envs.reset()
        (seen,) = envs.step(np.array([0]))[0]
    newest = (seen.transpose(1, 2, 0) if transposed else seen)[..., -channels:]
    assert np.array_equal(run.episodes[0].frame(1), np.broadcast_to(newest, (20, 30, 3)))
