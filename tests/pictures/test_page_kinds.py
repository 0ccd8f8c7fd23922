"""Pages of episodes that are diverged, unfinished, empty or not Pong, in Chromium."""

import re
from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from observerbench import RecordEpisodes, open_store, record
from observerbench.pictures.page import save_page
from tests.support.environments import Counter
from tests.support.pictures import Camera, play, spoiled, stock_atari
from tests.support.stores import alter


@pytest.mark.parametrize("verified", ["never", "before the change", "after the change"])
def test_a_diverged_episode_opens_with_a_jump_and_no_picture_past_it(obench, open_page, store, verified):
    (episode,) = record("atari_pong", max_steps=40).episodes
    last_exact = episode.frame(30)
    if verified == "before the change":
        obench("replay", "--verify")
    alter(store, "atari_steps", lambda row: row.update(screen_digest=1), step=30)
    if verified == "after the change":
        obench("replay", "--verify", status=1)
    assert "diverged from its recording at step 30" in obench("view", episode.episode_id, "--out", "page.html").err
    viewer = open_page("page.html")
    assert viewer.text("#badge") == "Diverged at step 30"
    assert ("screen_digest was recorded as 1" in viewer.text("#divergence")) == (verified == "after the change")
    viewer.page.click("#divergence button")
    viewer.reaches(30)
    assert np.array_equal(viewer.picture(), last_exact)
    viewer.seek(31)
    assert viewer.picture() is None
    assert "nothing exact can be shown" in viewer.text("#no-picture")


def test_a_divergence_outside_the_screen_keeps_the_pictures(obench, open_page, pong_run, store):
    episode_id = spoiled(pong_run, store, 20, reward=5.0)
    obench("replay", episode_id, "--verify", status=1)
    obench("view", episode_id, "--out", "page.html", "--step", 25)
    viewer = open_page("page.html")
    assert (viewer.step, viewer.text("#badge")) == (25, "Diverged at step 20")
    assert np.array_equal(viewer.picture(), pong_run.episodes[0].frame(25))


def test_a_match_of_some_steps_is_not_shown_as_verified(obench, open_page):
    run = record("atari_pong", max_steps=20)
    obench("replay", "--verify", "--steps", ":5")
    obench("view", run.run_id, "--out", "page.html")
    assert open_page("page.html").text("#badge") == "5 of 20 steps verified"


def test_an_empty_episode_shows_its_first_screen_and_its_error(open_page):
    class Broken:
        name = "broken"

        def act(self, observation):
            raise RuntimeError("no weights")

    with pytest.raises(RuntimeError):
        record("atari_pong", policy=Broken())
    (episode,) = open_store().episodes()
    save_page(episode, "page.html")
    viewer = open_page("page.html")
    viewer.page.click("#play")
    assert np.array_equal(viewer.picture(), episode.frame(0))
    assert "unfinished (error) Error RuntimeError: no weights" in viewer.text("#action")
    assert viewer.text("#badge") == "Not verified yet"


def test_an_episode_can_be_viewed_while_it_is_recorded(open_page, store):
    env = RecordEpisodes(Camera(), store=store)
    env.reset(seed=2**64 - 1)
    observation, *_ = env.step(0)
    save_page(open_store(store).episode(env.run_id), "page.html", step=1)
    env.close()
    viewer = open_page("page.html")
    assert f"seed {2**64 - 1} 1 step return 0 still being recorded" in viewer.text("#summary")
    assert np.array_equal(viewer.picture(), observation)


def test_an_episode_from_a_snapshot_names_its_parent(open_page, pong_run):
    parent = pong_run.episodes[0]
    parent.snapshot(100).save("root.msgpack")
    save_page(record(from_snapshot="root.msgpack", max_steps=5).episodes[0], "page.html")
    viewer = open_page("page.html")
    assert np.array_equal(viewer.picture(), parent.frame(100))
    assert f"{parent.episode_id}, step 100" in viewer.text("#provenance")


def test_an_observer_run_shows_its_estimate(obench, open_page, tmp_path):
    (tmp_path / "run.yaml").write_text("task: atari_pong\nepisodes: 1\nmax_steps: 80\n")
    obench("run", "atari_pong", "--config", "run.yaml", "--store", "data/store")
    (row,) = obench.rows("from observer_steps where estimate > 1 and estimate % 0.5 = 0 order by step limit 1")
    obench("view", row["episode_id"], "--step", row["step"], "--out", "page.html")
    viewer = open_page("page.html")
    assert f"Estimate {row['estimate']:g} " in viewer.text("#timeline")
    assert viewer.text("#observer td >> nth=0") == f"{row['estimate']:g}"
    assert viewer.text("#observer td >> nth=4") == f"−{row['estimate']:g}"


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: stock_atari("Pacman"),
        lambda: Camera((200, 250, 3)),
        lambda: gymnasium.make("Pendulum-v1", render_mode="rgb_array"),
    ],
    ids=["wrapped PAL game", "stored noise", "rendered"],
)
def test_wrapped_environments_have_exact_pictures(open_page, store, make_env):
    episode, pictures = play(make_env(), store, 16)
    save_page(episode, "page.html")
    viewer = open_page("page.html")
    for step in (0, 8, 16):
        viewer.seek(step)
        assert np.array_equal(viewer.picture(), pictures[step])
    assert not viewer.page.is_visible("#boxes")


def test_an_environment_without_pictures_still_shows_its_steps(obench, open_page, store):
    episode, _ = play(Counter(), store, 10)
    assert "lacks pictures" in obench("view", episode.episode_id, "--out", "page.html").err
    viewer = open_page("page.html", "#step=7")
    assert "Cannot rebuild Counter" in viewer.text("#no-picture")
    assert "--make-env MODULE:NAME" in viewer.text("#no-picture")
    assert viewer.text("#seen") == "7"
    assert "Score 70" in viewer.text("#timeline")


def unregistered_cartpole():
    return CartPoleEnv(render_mode="rgb_array")


def test_the_advice_under_no_picture_gives_pictures(obench, open_page, store):
    episode, pictures = play(unregistered_cartpole(), store, 3)
    arguments = "view", episode.episode_id, "--out", "page.html"
    assert 'make it with render_mode="rgb_array"' in obench(*arguments).err
    obench(*arguments, "--make-env", f"{__name__}:unregistered_cartpole", "--step", 3)
    assert np.array_equal(open_page("page.html").picture(), pictures[3])


def contrast(*colours):
    """As WCAG defines it."""
    channels = np.array([re.findall(r"\d+", colour)[:3] for colour in colours], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    dark, light = sorted(linear @ [0.2126, 0.7152, 0.0722] + 0.05)
    return light / dark


@pytest.mark.slow
def test_the_badge_is_legible_and_not_green_once_branches_are_added(obench, open_page):
    (episode,) = record("atari_pong", max_steps=62).episodes
    episode.verify()
    obench("branch", "--warmup", 60, "--samples", 1, "--workers", 1)
    arguments = "view", episode.episode_id, "--steps", "60:", "--out", "page.html"
    obench(*arguments)
    assert open_page("page.html").text("#badge:not(.good)") == "Steps verified, but not all branches"
    obench("replay", "--verify")
    obench(*arguments)
    viewer = open_page("page.html")
    assert viewer.text("#badge.good") == "✓ Verified by replay"
    colours = """(badge, tone) => {
        badge.className = tone;
        return [getComputedStyle(badge).color, getComputedStyle(badge).backgroundColor];
    }"""
    for scheme, tone in product(("light", "dark"), ("good", "warn", "bad", "faint")):
        viewer.page.emulate_media(color_scheme=scheme)
        assert contrast(*viewer.page.locator("#badge").evaluate(colours, tone)) >= 4.5


@pytest.mark.parametrize(("metadata", "steps"), [({}, 31), ({"render_fps": 4}, 4)])
def test_a_page_plays_at_the_environments_own_rate(open_page, store, metadata, steps):
    env = Camera()
    env.metadata = metadata
    save_page(play(env, store, 40)[0], "page.html")
    viewer = open_page("page.html")
    viewer.page.clock.install(time=0)
    viewer.page.clock.pause_at(60)
    viewer.page.keyboard.press("Space")
    viewer.page.clock.run_for(1060)
    viewer.page.keyboard.press("Space")
    viewer.reaches(steps)
