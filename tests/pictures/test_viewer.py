"""The page of a Pong episode, in Chromium."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from observerbench import Decision, Prediction, record
from observerbench.pictures.page import save_page
from observerbench.policies.pong.track import Track
from tests.support.browser import PHONE
from tests.support.cli import Obench
from tests.support.pictures import stock_frames

NAME = "</script><b>x"
NAMES = ["NOOP", "FIRE", "RIGHT ↑", "LEFT ↓"]


class Guesser:
    name = NAME

    def act(self, observation):
        guesses = [Prediction(2, 0.25, (0.25, 0.25, 0.5), model="<img src=x>"), Prediction(3, -0.5)]
        return Decision(Track().act(observation), predictions=guesses)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = record("atari_pong", policy=Guesser(), seed=5, max_steps=300, store=tmp_path_factory.mktemp("viewed"))
    Obench()("branch", "--warmup", 60, "--stride", 200, "--samples", 2, "--workers", 1, "--store", run.store.path)
    run.episodes[0].verify()
    return run


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "page.html"
    save_page(run.episodes[0], path)
    return path


@pytest.fixture(scope="module")
def steps(run):
    return run.store.sql("from steps order by step").to_pylist()


def boxes_in(observation):
    return {item["id"]: item["bbox"] for item in observation["objects"] if item["present"]}


def test_the_picture_and_the_overlay_are_of_the_same_frame(open_page, page, run, steps):
    viewer, (episode,) = open_page(page), run.episodes
    screens = [episode.frame(0), *(frames[-1] for frames in stock_frames("Pong", run.store, episode))]
    seen = [row["observation"] for row in steps] + run.store.sql("select final_observation from episodes")[
        0
    ].to_pylist()
    for step in (0, 150, 299, 300, 256, 255):
        viewer.seek(step)
        assert np.array_equal(viewer.picture(), screens[step])
        assert viewer.boxes() == boxes_in(seen[step])


def test_on_screen_the_ball_is_inside_its_outline_until_boxes_are_switched_off(open_page, page):
    viewer = open_page(page, "#step=40")
    outline = viewer.page.locator("#overlay .ball rect")
    around = outline.bounding_box()
    viewer.page.keyboard.press("b")
    assert not outline.is_visible()
    bare = np.array(Image.open(io.BytesIO(viewer.page.screenshot(clip=around))).convert("RGB"))
    assert (bare == 236).all(axis=2).sum() == 2 * 4 * 3 * 3  # the whole ball, three times its size and not blurred


def test_keys_and_buttons_move_by_a_step_an_event_or_a_root(open_page, page, run):
    viewer = open_page(page)
    first, second, *_ = run.store.sql("select step from events order by step")[0].to_pylist()
    assert first < 60 < second
    for key, step in [
        ("ArrowRight", 1),
        ("Shift+ArrowRight", first),
        ("Shift+ArrowRight", second),
        ("ArrowLeft", second - 1),
        ("Shift+ArrowLeft", first),
        ("End", 300),
        ("[", 260),
        ("Home", 0),
        ("]", 60),
    ]:
        viewer.press(key, reaching=step)
    for button, step in [("#next", 61), ("#previous", 60), ("#previous-event", first), ("#next-event", second)]:
        viewer.page.click(button)
        viewer.reaches(step)
    lanes = viewer.page.locator("#lanes")
    lanes.click(position={"x": lanes.bounding_box()["width"] / 3, "y": 40})
    viewer.reaches(100)


def test_it_plays_at_the_games_speed_pauses_and_stops_at_the_end(open_page, page, run, steps):
    viewer = open_page(page, "#step=230")
    viewer.page.clock.install(time=0)
    viewer.page.clock.pause_at(60)
    viewer.page.keyboard.press("Space")
    viewer.page.clock.run_for(1040)  # 15 steps of four frames, and a little
    viewer.page.keyboard.press("Space")
    viewer.reaches(245)
    viewer.page.clock.run_for(1000)
    assert (viewer.step, viewer.boxes()) == (245, boxes_in(steps[245]["observation"]))
    assert np.array_equal(viewer.picture(), run.episodes[0].frame(245))
    viewer.page.clock.resume()
    viewer.page.select_option("#speed", "16")
    viewer.page.click("#play")
    viewer.reaches(300)
    viewer.page.wait_for_selector("#play[aria-label=Play]")


def test_a_link_opens_its_step_and_the_address_follows(open_page, page):
    viewer = open_page(page, "#step=212")
    assert viewer.step == 212
    viewer.press("ArrowRight", reaching=213)
    viewer.page.wait_for_url("**/page.html#step=213")
    viewer.page.evaluate("location.hash = '#step=99999'")
    viewer.reaches(300)
    viewer.page.fill("#step", "17")
    viewer.press("Enter", reaching=17)


def test_names_appear_as_text(open_page, page):
    viewer = open_page(page)
    assert viewer.text("#policy") == NAME
    assert NAME in viewer.page.title()
    assert f"{NAME} (<img src=x>)" in viewer.text("#predictions")
    assert viewer.page.locator("img, b:text-is('x')").count() == 0


def test_the_panels_give_the_steps_actions_and_changed_ram(open_page, page, steps):
    row = next(row for row in steps if row["step"] and row["sticky_frames"] == 1)
    viewer = open_page(page, f"#step={row['step']}")
    stuck, asked = NAMES[row["executed_actions"][0]], NAMES[row["requested_action"]]
    assert f"Requested {asked} ×4 Executed {stuck} ×1 {asked} ×3 1 sticky" in viewer.text("#action")
    pairs = enumerate(zip(steps[row["step"] - 1]["ram"], row["ram"], strict=True))
    assert viewer.text("#ram .changes") == " ".join(f"[{at}] {old}→{new}" for at, (old, new) in pairs if old != new)
    viewer.page.click("#whole summary")
    assert json.loads(viewer.text("#whole pre")) == row["observation"]


def test_branch_outcomes_and_predictions_are_shown_where_there_are_some(open_page, page, run):
    viewer = open_page(page, "#step=60")
    counts = "count_if(outcome = -1), count_if(outcome = 0), count_if(outcome = 1)"
    expected = run.store.sql(f"select {counts} from branches where step = 60 group by action order by action")
    rows = viewer.page.locator("#branches tr:has(td)").all()
    shown = [[int(cell) for cell in row.locator("td").all_inner_texts()[2:5]] for row in rows]
    assert shown == [list(row.values()) for row in expected.to_pylist()]
    assert "0.25 · 0.25 · 0.5 0.25" in viewer.text("#predictions")
    assert "Predicted values −0.5 to 0.25" in viewer.text("#timeline")
    viewer.seek(61)
    assert not viewer.page.is_visible("#branches")


def test_the_timeline_and_provenance_agree_with_sql(open_page, page, run, steps):
    viewer = open_page(page, "#step=300")
    scored, lost = (sum(row["reward"] == sign for row in steps) for sign in (1, -1))
    timeline = viewer.text("#timeline")
    assert f"({scored} scored, {lost} lost)" in timeline
    assert f"{scored + lost} events" in timeline
    assert f"{sum(row['sticky_frames'] for row in steps)} of 1,200 frames" in timeline
    assert viewer.text("#badge") == "✓ Verified by replay"
    for value in run.store.sql("select rom_sha256, ale_py_version from runs").to_pylist()[0].values():
        assert value in viewer.text("#provenance")


def test_on_a_phone_the_picture_and_the_action_are_both_in_view(open_page, page):
    viewer = open_page(page, "#step=60", **PHONE)
    assert viewer.page.evaluate("document.documentElement.scrollWidth") == 390
    picture, action = (viewer.page.locator(part).bounding_box() for part in ("#picture", "#action"))
    assert picture["width"] >= 300
    assert picture["y"] + picture["height"] <= action["y"] <= 844 - action["height"]


@pytest.mark.parametrize(("options", "miss"), [({}, 5), (PHONE, 12)], ids=["mouse", "finger"])
def test_a_press_near_a_root_snaps_to_it_and_buttons_lead_there(open_page, page, options, miss):
    viewer = open_page(page, **options)
    lane = viewer.page.locator(".lane:has-text('Branch roots') svg")
    press = lane.tap if options else lane.click
    for root, away in ((260, miss), (60, -miss)):
        press(position={"x": lane.bounding_box()["width"] * root / 300 + away, "y": 6})
        viewer.reaches(root)
    viewer.page.click("#next-root")
    viewer.reaches(260)
    viewer.press("Control+Alt+[", reaching=60)  # as AltGr arrives


def test_the_keys_work_after_choosing_a_speed_or_typing_a_step(open_page, page):
    viewer = open_page(page)
    viewer.page.focus("#speed")
    viewer.page.select_option("#speed", "16")
    viewer.press("ArrowRight", reaching=1)
    viewer.page.fill("#step", "250")
    viewer.press("Enter", reaching=250)
    viewer.press("ArrowLeft", reaching=249)
    viewer.press("Space", reaching=300)
    assert viewer.page.input_value("#speed") == "16"


def test_a_page_of_some_steps_keeps_their_numbers_and_the_score_so_far(obench, open_page, run, steps):
    episode = run.episodes[0]
    arguments = "view", episode.episode_id, "--steps", "270:280", "--out", "part.html", "--store", run.store.path
    assert "from 270 to 280" in obench(*arguments, "--step", 5, status=2).err
    obench(*arguments)
    viewer = open_page("part.html")
    assert viewer.step == 270
    assert np.array_equal(viewer.picture(), episode.frame(270))
    assert f"Score {sum(row['reward'] for row in steps[:270]):g} ".replace("-", "−") in viewer.text("#timeline")
    viewer.press("End", reaching=280)
    assert np.array_equal(viewer.picture(), episode.frame(280))
