"""`obench browse` in Chromium."""

import re

import gymnasium
import numpy as np
import pytest
from playwright.sync_api import expect

from observerbench import diff_episodes, remove_runs, score_policy, start_run
from tests.support.browser import HOSTILE, PHONE, Viewer
from tests.support.environments import Counter
from tests.support.loops import single_loop
from tests.support.pictures import play, stock_frames
from tests.support.policies import Constant
from tests.support.server import browsing
from tests.support.stores import flip_bit
from tests.support.workspace import Workspace


def column(viewer, place):
    return viewer.page.locator(f".listing td:nth-child({place})")


@pytest.mark.parametrize("hand", ["mouse", "finger"])
def test_from_the_runs_through_the_lowest_dot_to_a_step(visit, server, sweep, hand):
    viewer = visit(server, "runs?find=lr=0.02", **(PHONE if hand == "finger" else {}))
    page, run_id, title = viewer.page, sweep.poles[2], "return · CartPole-v1"
    press = page.tap if hand == "finger" else page.click
    page.wait_for_selector(".listing")
    assert viewer.fits()
    press("text=Charts of 1 run")
    workspace = Workspace(page)
    dots = workspace.layer(title, "dots")
    lowest, at = min(zip(dots["y"], dots["x"], strict=True))
    press(".plot", position=workspace.place(title, at, lowest))
    if hand == "finger":
        assert viewer.fits()
        press("#readout a")
    viewer.reaches(0)
    episode = sweep.store.episode(viewer.text("#summary code"))
    assert episode.total_reward == min(one.total_reward for one in sweep.store.episodes(run_id, where="finished"))
    press("#next")
    viewer.reaches(1)
    assert np.array_equal(viewer.picture(), episode.frame(1))
    assert f"pole angle {episode.arrays()['observations'][1][2]:.3g} ".replace("-", "−") in viewer.text("#seen")
    assert f"value {episode.extras()['value'][1]:,.0f}" in viewer.text("#extras")
    assert viewer.text("#labels") == f"note {HOSTILE}"
    assert viewer.fits()


def test_by_keys_alone_to_a_steps_picture_and_predictions(visit, server, sweep):
    viewer, episode = visit(server), sweep.pongs[1]
    page = viewer.page
    page.locator("#find").press_sequentially("doubter " + episode.episode_id[:10])
    Workspace(page).chart("return · pong · cut at 100 steps").locator(".plot").press("ArrowRight")
    reading = f"Global step 100 {episode.total_reward:g} · episode {episode.episode_id}"
    assert reading.replace(" -", " −") in viewer.text("#readout")
    page.keyboard.press("Enter")
    viewer.reaches(0)
    frames = stock_frames("Pong", sweep.store, episode)
    for key, step in (("End", 100), ("ArrowLeft", 99)):
        viewer.press(key, reaching=step)
        assert np.array_equal(viewer.picture(), frames[step - 1][-1])
    assert "expected outcome action probabilities value RIGHT ↑ 0.25 · 0.25 · 0.5 0.25" in viewer.text("#predictions")
    assert f"reasoning {HOSTILE}" in viewer.text("#extras")
    viewer.press("Home", reaching=0)
    page.select_option("#speed", "16")
    viewer.press("Space", reaching=100)
    page.wait_for_url("**#step=100")
    page.reload()
    viewer.reaches(100)
    assert np.array_equal(viewer.picture(), frames[-1][-1])


def test_runs_sort_and_filter_and_their_text_stays_text(visit, server, sweep):
    viewer = visit(server, "runs?find=cartpole")
    page = viewer.page
    page.click("#sort-config\\.lr")
    assert column(viewer, 1).all_inner_texts()[0] == sweep.poles[2]
    assert page.locator(".listing .chip").all_inner_texts() == [HOSTILE] * 3
    page.fill("#find", "lr=1e-1 net.width=8")
    page.reload()
    page.click("#sort-run_name")
    assert sorted(column(viewer, 1).all_inner_texts()) == sorted(sweep.poles[:2])
    page.click("#to-episodes")
    expect(column(viewer, 2)).to_have_count(50)
    assert HOSTILE in viewer.text(".listing .labels >> nth=1")
    assert page.locator("img").count() == 0


def test_episodes_page_sort_and_filter(visit, server, sweep):
    episodes = sweep.store.episodes(sweep.poles[0])
    ids = [episode.episode_id for episode in episodes]
    viewer = visit(server, f"episodes?runs={sweep.poles[0]}")
    page = viewer.page
    page.click("#next")
    expect(column(viewer, 2)).to_have_text(ids[50:100])
    expect(page.locator(".pager :focus")).to_have_count(1)
    page.go_back()
    expect(column(viewer, 2)).to_have_text(ids[:50])
    page.click("#sort-total_reward")
    returns = sorted(episode.total_reward for episode in sweep.store.episodes(sweep.poles[0], where="finished"))
    assert episodes[-1].total_reward < returns[49], "the one that was open at the end would be listed"
    expect(column(viewer, 3)).to_have_text([f"{value:g}" for value in returns[:50]])
    for where, part, words, count in (
        ("stepz", "#failure", "stepz", ""),
        ("steps < 0", "#view", "No episode passes", "0 found, searching 1 run"),
    ):
        page.fill("#where", where)
        page.keyboard.press("Enter")
        expect(page.locator(part)).to_contain_text(words)
        expect(page.locator("#count")).to_have_text(count)
    assert not page.is_visible("#failure")
    page.goto(f"{server.address}episodes?runs={sweep.poles[0]}&page=9")
    expect(page.locator("#count")).to_have_text(f"{len(ids)} in 1 run")
    page.click("text=Go to the last")
    expect(column(viewer, 2)).to_have_text(ids[50:])


def test_back_finds_a_list_as_it_was_left(visit, server, sweep):
    viewer = visit(server, "episodes?where=steps>12")
    page, link = viewer.page, column(viewer, 2).nth(45).locator("a")
    page.locator(".tick input").nth(44).check()
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    link.click()
    viewer.reaches(0)
    page.go_back()
    expect(page.locator(".tick input").nth(44)).to_be_checked()
    page.wait_for_function(f"() => scrollY === {top}")
    assert top > 0 and page.input_value("#where") == "steps>12"


def test_a_pair_that_lacks_a_side_asks_for_it(visit, server, sweep):
    viewer = visit(server, f"pair?a={sweep.pongs[0].episode_id}")
    page = viewer.page
    for name in ("nothing", sweep.pongs[1].episode_id):
        expect(page.locator("input[name=b]")).to_be_focused()
        assert page.is_visible("#failure") == (name != "nothing")
        page.fill("input[name=b]", name)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    viewer.reaches(diff_episodes(*sweep.pongs).step)


def test_two_episodes_open_where_they_part_and_move_in_step(visit, server, sweep):
    viewer = visit(server, "episodes?where=game='pong'&sort=steps")
    page, parting = viewer.page, diff_episodes(*sweep.pongs).step
    expect(page.locator(".listing td:last-child")).to_have_text(["✓ Verified by replay", "Not verified yet"])
    for episode in sweep.pongs:
        page.click(f"#tick-{episode.episode_id}")
    page.click("#to-pair")
    viewer.reaches(parting)
    assert f"They part at step {parting}, in the action" in viewer.text("#diff") and parting > 0
    sides = [Viewer(frame) for frame in page.frames[1:]]
    sides[0].page.click("#picture", force=True)
    for key, steps in (("ArrowRight", [parting + 1] * 2), ("End", [80, 100])):
        viewer.press(key, reaching=steps[1])
        for side, episode, step in zip(sides, sweep.pongs, steps, strict=True):
            assert side.step == step
            assert np.array_equal(side.picture(), episode.frame(step))


def test_a_store_from_empty_through_live_to_damaged(visit, store):
    store.mkdir(parents=True)
    with browsing(store) as server:
        page, charts = visit(server, "runs").page, visit(server).page
        for one in (page, charts):
            expect(one.locator("#view")).to_contain_text(re.compile(f"No runs yet.*obench record .* --store {store}"))
        status_and_steps = page.locator(".listing td:is(:nth-child(2), :nth-child(8))")
        with start_run() as run:
            env = run.wrap(gymnasium.make("CartPole-v1"))
            env.reset(seed=0)
            env.step(0)
            expect(status_and_steps).to_have_text(["running", "1"])
            assert "still being recorded" in visit(server, f"episode/{run.run_id}").text("#summary:has(span)")
            page.focus(f"#run-{run.run_id}")
            env.step(0)
            run.log_metrics({"loss": 0.5})
            expect(charts.locator("#section-scalar .legend")).to_have_text(run.run_id)
        expect(status_and_steps).to_have_text(["finished", "2"])
        expect(page.locator(f"#run-{run.run_id}")).to_be_focused()

        episode, _ = play(Counter(), store, 10)
        lost = visit(server, f"episode/{episode.episode_id}#step=7")
        lost.reaches(7)
        assert re.search("Cannot rebuild Counter.*--make-env", lost.text("#no-picture"))
        assert lost.text("#seen") == "7"

        scored = score_policy(Constant(0), run.episodes).run_id
        expect(page.locator("tr", has_text=scored)).to_contain_text("score_policy")
        expect(visit(server, f"episodes?runs={scored}").page.locator("#view")).to_contain_text(f"compare {scored}")

        remove_runs(episode.episode_id[:10], scored)
        flip_bit(next(store.rglob("episode_starts.parquet")))
        expect(page.locator("#faults")).to_contain_text(re.compile(f"{run.run_id}.*damaged.*--salvage"))
        expect(page.locator("#count")).to_have_text("0")
        refusal = visit(server, f"episode/{run.run_id}-0000").text("#refusal")
        assert re.search(f"damaged.*--salvage --out sound.zip --store {store}", refusal)
    expect(page.locator("#failure")).to_contain_text("Start it again: obench browse")


@pytest.mark.parametrize(
    ("view", "source", "part"), [("", "runs", "#run-list"), ("runs", "runs", "#view"), ("episodes", "episodes", "#run")]
)
def test_selected_text_survives_a_live_update_which_then_follows(visit, store, view, source, part):
    with start_run(name="chosen") as run, browsing(store) as server:
        env = run.wrap(gymnasium.make("CartPole-v1"))
        env.reset(seed=0)
        env.step(0)
        page = visit(server, view).page
        page.clock.install()
        page.reload()
        page.locator(part).get_by_text("chosen").first.select_text()
        selected = page.evaluate("`${getSelection()}`")
        with start_run(name="later") as other:
            single_loop(other.wrap(gymnasium.make("CartPole-v1")), 1, other.log, 0)

        def poll():
            with page.expect_response(lambda response: response.url.partition("?")[0].endswith(f"/{source}")) as polled:
                while not polled.is_done():
                    page.clock.fast_forward(3000)
            return polled.value.text()

        assert any(other.run_id in poll() for _ in range(200))
        poll()  # which is asked for only once the answer before it has been dealt with
        assert page.evaluate("`${getSelection()}`") == selected and "chosen" in selected
        page.evaluate("getSelection().removeAllRanges()")
        expect(page.locator("body")).to_contain_text("later")


@pytest.mark.parametrize("late", ["rows", "pictures/a"])
def test_the_picture_is_shown_whichever_answer_is_late(visit, server, sweep, late):
    viewer, held = visit(server, "nowhere"), []
    page, episode = viewer.page, sweep.pongs[0]
    page.route(f"**/data/{late}?*", lambda route: held.append((route, route.fetch())))
    with page.expect_response("**/data/pictures/*" if late == "rows" else "**/data/rows?*"):
        page.goto(f"{server.address}episode/{episode.episode_id}#step=20")
    page.wait_for_selector(".lane")
    page.wait_for_timeout(600)  # until the player has lost patience
    if late != "rows":
        expect(page.locator("#no-picture")).to_contain_text("Replaying…")
        assert viewer.boxes() == {}
    while not held:
        page.wait_for_timeout(20)
    held[0][0].fulfill(response=held[0][1])
    viewer.reaches(20)
    assert np.array_equal(viewer.picture(), episode.frame(20))
    assert not page.is_visible("#no-picture")
