"""The workspace of `obench browse` in Chromium, held against SQL on a store with every kind of run."""

import math
import os
import re
from statistics import mean
from urllib.parse import parse_qs, urlsplit

import gymnasium
import numpy as np
import pytest
from playwright.sync_api import expect

from observerbench import remove_runs, start_run, sync_store
from tests.support.browser import HOSTILE, PHONE
from tests.support.loops import single_loop
from tests.support.server import browsing
from tests.support.services import S3, serving
from tests.support.workspace import (
    COPIES,
    NAN_STEP,
    SPIKE,
    SPIKE_STEP,
    SPIKED_RUN,
    Workspace,
    assert_lines_are_means,
)

RETURN, LOSS = "return · CartPole-v1 · train", "loss · CartPole-v1"
SWEEP = [f"ppo-lr{lr}-s{seed}" for lr in (0.0003, 0.01) for seed in range(3)]

_EPISODES = """
    select coalesce(run_name, run_id), coalesce(e.global_step, sum(e.steps) over in_order)::bigint, {value}
    from episodes e join runs using (run_id) where not e.superseded and {where}
    window in_order as (partition by run_id order by episode_id)
"""
_LOSSES = """
    select run_name, global_step, value from scalars join runs using (run_id) where isfinite(value) and not superseded
"""


def of_steps(value, view="steps"):
    return f"(select {value} from {view} s where s.episode_id = e.episode_id)"


def run_id_of(store, name):
    return store.sql(f"select run_id from runs where run_name = '{name}'")[0][0].as_py()


def expected_charts(store):
    """Return the SQL for the lines of each chart, by the chart's title."""
    imports = store.sql("select run_id from runs where task = 'arrays'")[0].to_pylist()
    tasks = {
        "CartPole-v1 · train": "game = 'CartPole-v1' and split = 'train' and finished",
        "CartPole-v1 · development": "game = 'CartPole-v1' and split = 'development'",
        "Pendulum-v1 · g=5.0": "game = 'Pendulum-v1' and env_group = 0",
        "Pendulum-v1 · g=10.0": "game = 'Pendulum-v1' and env_group = 1",
        "pong": "game = 'pong' and end_reason = 'terminated'",
        "breakout": "game = 'breakout' and e.task = 'atari' and (settings ->> 'mode') is null",
        "breakout · mode=4": "(settings ->> 'mode') = '4'",
        **{f"unknown · run {run_id} · wrapped rewards": f"run_id = '{run_id}'" for run_id in imports},
    }
    trained, unverified = tasks["CartPole-v1 · train"], "run_name = 'unverified'"
    charts = {
        **{f"return · {task}": ("total_reward", where) for task, where in tasks.items()},
        **{f"episode length · {task}": ("e.steps", where) for task, where in tasks.items()},
        **{f"agent’s return · {task}": ("agent_return", where) for task, where in tasks.items() if "g=" in task},
        "return · pong · cut at 100 steps": ("total_reward", "end_reason = 'step_limit'"),
        "agent’s return · breakout": ("agent_return", unverified),
        "episode length · breakout": ("e.steps", f"({unverified} or {tasks['breakout']})"),
        "extra: clock · CartPole-v1": (of_steps("avg(number)", "extras"), trained),
        "info: tilt · CartPole-v1": (of_steps("avg((info_json ->> 'tilt')::double)"), trained),
        "info: cart.right · CartPole-v1": (of_steps("avg(((info_json ->> '$.cart.right') = 'true')::int)"), trained),
    }
    for game, agents in (("tictactoe_v3", ["player_1", "player_2"]), ("rps_v2", ["player_0", "player_1"])):
        where = f"game = '{game}'"
        charts[f"episode length · {game}"] = "e.steps", where
        charts[f"return · {game} · sum of all agents"] = "total_reward", where
        for agent in agents:
            own = of_steps(f"sum(reward) filter (agent = '{agent}')", "agent_steps")
            charts[f"return · {game} · {agent}"] = own, where
    queries = {title: _EPISODES.format(value=value, where=where) for title, (value, where) in charts.items()}
    return queries | {LOSS: _LOSSES}


def test_every_line_of_every_chart_is_what_sql_gives(visit, mixed):
    workspace, expected = Workspace(visit(mixed.server).page), expected_charts(mixed.store)
    workspace.read_steps()
    assert sorted(workspace.titles()) == sorted(expected)
    for title, query in expected.items():
        assert_lines_are_means(workspace.lines(title), mixed.store.sql(query))
    workspace.page.select_option("#summary", "last")
    last = _EPISODES.format(
        value=of_steps("arg_max((info_json ->> 'tilt')::double, step)"),
        where="game = 'CartPole-v1' and split = 'train' and finished",
    )
    assert_lines_are_means(workspace.lines("info: tilt · CartPole-v1"), mixed.store.sql(last))


def test_a_chart_names_what_it_leaves_out_and_what_to_do(visit, mixed):
    workspace = Workspace(visit(mixed.server).page)
    command = f"obench replay {run_id_of(mixed.store, 'unverified')} --verify --store {mixed.store.path}"
    expect(workspace.chart("return · breakout")).to_contain_text(f"will have a return once verified: {command}")
    superseded = mixed.store.sql("select count(*) from scalars where superseded")[0][0].as_py()
    expect(workspace.chart(LOSS)).to_contain_text(f"Left out: {superseded} that a later attempt superseded")
    for words, where in (("did not reach an end", "not finished and not superseded"), ("superseded", "superseded")):
        episodes = mixed.store.episodes(where=f"{where} and game = 'CartPole-v1' and split = 'train'")
        link = workspace.chart(RETURN).get_by_role("link", name=words)
        assert link.inner_text().startswith(f"{len(episodes)} ")
        link.click()
        listed = workspace.page.locator(".listing td:nth-child(2)")
        expect(listed).to_have_text(sorted(episode.episode_id for episode in episodes))
        workspace.page.go_back()


def follow_the_spike(viewer, store, press):
    workspace, page = Workspace(viewer.page), viewer.page
    press(workspace.chart(LOSS).locator(".plot"), position=workspace.place(LOSS, SPIKE_STEP, SPIKE))
    expect(page.locator("#being-played h2")).to_contain_text(f"Being played at global step {SPIKE_STEP}")
    played = store.sql(
        f"select episode_id, step from extras join episodes using (episode_id) where number = {SPIKE_STEP} "
        f"and run_id = '{run_id_of(store, SPIKED_RUN)}' order by env_index"
    ).to_pylist()
    links = page.locator("#being-played td a")
    found = [link.get_attribute("href").rpartition("/")[2] for link in links.all()]
    assert found == [f"{row['episode_id']}#step={row['step']}" for row in played] != []
    press(links.last)
    viewer.reaches(played[-1]["step"])
    assert f"clock {SPIKE_STEP}" in viewer.text("#extras")
    assert np.array_equal(viewer.picture(), store.episode(played[-1]["episode_id"]).frame(played[-1]["step"]))
    page.go_back()
    expect(links).to_have_count(len(played))


@pytest.mark.parametrize(("hand", "address"), [("click", ""), ("tap", "?group=config.lr")])
def test_from_a_spike_in_a_loss_to_the_steps_that_were_played_then(visit, mixed, hand, address):
    viewer = visit(mixed.server, address, **(PHONE if hand == "tap" else {}))
    follow_the_spike(viewer, mixed.store, lambda target, **where: getattr(target, hand)(**where))
    assert viewer.fits()


def test_a_tap_between_the_dots_reads_the_lines_and_leads_to_a_groups_episodes(visit, mixed):
    page = visit(mixed.server, "?find=lr=0.01&group=config.lr", **PHONE).page
    workspace = Workspace(page)
    workspace.chart(LOSS).locator(".plot").tap(position=workspace.place(LOSS, 300, SPIKE / 2))
    expect(page.locator("#readout")).to_contain_text("(3 runs)")
    page.tap("#readout button")
    expect(page.locator("#being-played h2")).to_contain_text(re.compile(r"global step (29|30)\d"))
    assert set(page.locator("#being-played td:nth-child(2)").all_text_contents()) == set(SWEEP[3:])


@pytest.fixture
def mixed_in_s3(mixed, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with serving(S3()) as service:
        for name, value in service.environment().items():
            monkeypatch.setenv(name, value)
        sync_store("s3://lab/store", store=mixed.store.path)
        yield "s3://lab/store"


def test_a_store_at_a_url_has_the_same_lines_and_leads_to_the_same_steps(visit, mixed, mixed_in_s3):
    with browsing(mixed_in_s3) as server:
        viewer, expected = visit(server), expected_charts(mixed.store)
        workspace = Workspace(viewer.page)
        workspace.read_steps()
        for title in (RETURN, LOSS, "info: tilt · CartPole-v1"):
            assert_lines_are_means(workspace.lines(title), mixed.store.sql(expected[title]))
        follow_the_spike(viewer, mixed.store, lambda target, **where: target.click(**where))


@pytest.mark.parametrize("name", [SPIKED_RUN, "resumed"])
def test_every_global_step_leads_to_the_steps_that_brought_the_run_there(mixed, name):
    run_id = run_id_of(mixed.store, name)
    clocks = mixed.store.sql(
        "select number::int as clock, list([episode_id, step::text] order by env_index) as played from ("
        f"  from extras join episodes using (episode_id) where run_id = '{run_id}'"
        "   qualify attempt = max(attempt) over (partition by number)"
        ") group by all"
    )
    assert len(clocks) >= 200
    for clock, played in zip(*clocks.to_pydict().values(), strict=True):
        found = mixed.server.data("playing", runs=run_id, step=clock - clock // COPIES % COPIES)["episodes"]
        assert [[one["episode_id"], str(one["step"])] for one in found] == played, clock
        assert all(one["exact"] for one in found)


def test_a_nan_is_marked_and_a_spike_outlasts_thinning_and_smoothing(visit, mixed):
    workspace = Workspace(visit(mixed.server, "?smooth=0.9").page)
    assert workspace.layer(LOSS, "marks")["x"] == [NAN_STEP]
    expect(workspace.chart(LOSS)).to_contain_text("marks 1 value that is NaN or infinite")
    dots = workspace.layer(LOSS, "dots")
    assert (SPIKE_STEP, SPIKE) in zip(dots["x"], dots["y"], strict=True) and len(dots["x"]) < 250
    rows = [row for row in workspace.download(LOSS) if row["line"] == SPIKED_RUN]
    line = [row for row in rows if row["kind"] == "line"]
    plain = [float(row["unsmoothed"]) for row in line]
    smoothed = [np.average(plain[: count + 1], weights=0.9 ** np.arange(count, -1, -1)) for count in range(len(plain))]
    assert [y for _, y in workspace.lines(LOSS)[SPIKED_RUN]] == pytest.approx(smoothed)
    assert [(float(row["global_step"]), float(row["value"])) for row in line] == workspace.lines(LOSS)[SPIKED_RUN]
    assert [int(row["global_step"]) for row in rows if math.isnan(float(row["value"]))] == [NAN_STEP]


def test_one_zoom_and_one_cursor_serve_all_charts(visit, mixed):
    page = visit(mixed.server, "?find=ppo", height=1200).page
    workspace, titles = Workspace(page), (RETURN, LOSS)
    workspace.drag(LOSS, 500, 700)
    page.wait_for_url("**from=*", timeout=10_000)
    first, last = (int(parse_qs(urlsplit(page.url).query)[end][0]) for end in ("from", "to"))
    assert (first, last) == pytest.approx((500, 700), abs=5)
    assert [workspace.span(title) for title in titles] == [[first, last]] * 2
    losses = mixed.store.sql(f"{_LOSSES} and run_name like 'ppo%' and global_step = {SPIKE_STEP}").to_pylist()
    assert all((SPIKE_STEP, row["value"]) in workspace.lines(LOSS)[row["run_name"]] for row in losses)

    workspace.chart(LOSS).locator(".plot").hover(position=workspace.place(LOSS, SPIKE_STEP, SPIKE))
    readout = [row.locator("td").all_inner_texts()[:2] for row in page.locator("#readout tr").all()]
    assert {name: float(value) for name, value in readout} == pytest.approx(
        {row["run_name"]: row["value"] for row in losses}, rel=1e-4
    )
    cursors = page.locator(":is(#section-return .chart:first-child, #section-scalar) .cursor:visible")
    for title, cursor in zip(titles, cursors.evaluate_all("(all) => all.map((one) => one.offsetLeft)"), strict=True):
        assert cursor == pytest.approx(workspace.place(title, SPIKE_STEP, 1)["x"], abs=1)
    page.go_back()
    assert all(workspace.span(title)[1] >= 1000 for title in titles)


def test_a_chart_whose_request_failed_asks_again(visit, mixed):
    page = visit(mixed.server, f"?runs={SPIKED_RUN}").page
    workspace = Workspace(page)
    page.route("**/chart?*", lambda route: route.abort())
    page.click("#zoom-in")
    expect(page.locator("#failure")).to_contain_text("The server does not answer")
    page.unroute("**/chart?*")
    assert workspace.span(RETURN) == [250, 750]
    expect(page.locator("#failure")).to_be_hidden()


def test_a_log_scale_and_the_wall_clock(visit, mixed):
    workspace = Workspace(visit(mixed.server, f"?runs={SPIKED_RUN}").page)
    workspace.chart(LOSS).locator(".log").click()
    low, middle, high = (workspace.place(LOSS, 0, value)["y"] for value in (1, 10, 100))
    assert low - middle == pytest.approx(middle - high) and low > high
    workspace.page.select_option("#axis", "time")
    timed = mixed.store.sql(
        "select (epoch_ms(logged_at) - epoch_ms(started_at)) / 1000 as seconds, value "
        f"from scalars join runs using (run_id) where run_name = '{SPIKED_RUN}' and isfinite(value) "
        "order by global_step"
    )
    dots = workspace.layer(LOSS, "dots")
    assert dots["y"][: len(timed)] == timed["value"].to_pylist()
    assert dots["x"][: len(timed)] == pytest.approx(timed["seconds"].to_pylist(), abs=0.0011)


def test_each_run_counts_equally_in_its_groups_mean_and_interval(visit, store):
    for seed, length in enumerate((500, 400, 22)):
        with start_run(config={"seed": seed}) as run:
            env = run.wrap(Survivor(length))
            for step in range(2000):
                if step % length == 0:
                    env.reset(seed=seed)
                env.step(0)
    with browsing(store) as server:
        workspace, title = Workspace(visit(server, "?group=seeds").page), "return · Survivor"
        (line,) = workspace.lines(title).values()
        assert [y for _, y in line] == pytest.approx([mean([500, 400, 22])] * len(line)) and len(line) > 10
        assert set(workspace.layer(title, "bands")["ys"][0]) == {22, 500}


class Survivor(gymnasium.Env):
    """Rewards each step, and ends after so many."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 1.0, self.steps == self.length, False, {}


@pytest.mark.parametrize("view", ["", "runs"])
def test_filters_find_the_right_runs(visit, mixed, view):
    page = visit(mixed.server, view).page
    for text, names in {
        "note=lr too high": SWEEP[3:],
        "note = 'lr too high' seed!=1": SWEEP[3::2],
        "seed = 0": SWEEP[::3],
        "config.lr=0.0003": SWEEP[:3],
        "lr=3e-4 and seed>=1": SWEEP[1:3],
        "lr>0.0005": SWEEP[3:],
        "PENDULUM": ["two-envs"],
        "lr>1": [],
    }.items():
        page.fill("#find", text)
        found = page.locator('a[id^="run-"]')
        expect(found).to_have_count(len(names))
        assert found.all_text_contents()[:: -1 if view else 1] == names, text
    page.fill("#find", "rate=1")
    expect(page.locator("body")).to_contain_text("No run has a label or a config entry named rate.")


def test_the_charts_are_of_the_runs_on_the_screen(visit, mixed):
    page = visit(mixed.server, "runs?find=seed=0").page
    page.click("text=Charts of 2 runs")
    workspace = Workspace(page)
    assert sorted(workspace.lines(RETURN)) == SWEEP[::3]
    page.get_by_label(f"Show only {SWEEP[0]}").click()
    assert list(workspace.lines(RETURN)) == SWEEP[:1]
    page.fill("#find", "lr>0.001")
    page.get_by_label(f"Show {SWEEP[4]}").uncheck()
    assert sorted(workspace.lines(LOSS)) == SWEEP[3::2]
    page.click("#top >> text=Runs")
    expect(page.locator("#find")).to_have_value("seed=0")
    page.fill("#find", "seed=2")
    page.click("#to-charts")
    assert sorted(workspace.lines(RETURN)) == SWEEP[2::3]
    page.fill("#find", "ppo")
    page.select_option("#group", "labels.note")
    page.reload()
    assert sorted(workspace.lines(RETURN)) == [f"note = {HOSTILE}", "note = lr too high"]
    assert page.locator("img").count() == 0


def test_a_short_run_beside_a_long_one_can_be_zoomed_in_on_and_branches_add_no_chart(visit, store):
    with start_run() as run:
        single_loop(run.wrap(gymnasium.make("CartPole-v1", max_episode_steps=5)), 100, run.log, 0)
    run.episodes[0].branch(2, lambda observation: 0, samples=2)
    with start_run() as run:
        run.log_metrics({"loss": 1}, 100_000)
    with browsing(store) as server:
        workspace, title = Workspace(visit(server).page), "return · CartPole-v1"
        expect(workspace.chart(title)).to_contain_text("2 episodes played on from a step of another")
        workspace.chart(title).get_by_text("Zoom in").click()
        assert workspace.span(title) == [0, 102]
        expect(workspace.chart(title)).not_to_contain_text("Zoom in")


def test_a_constant_stays_flat_under_smoothing(visit, store):
    with start_run() as run:
        for step in range(100):
            run.log_metrics({"clip": 0.2}, step)
    with browsing(store) as server:
        workspace = Workspace(visit(server, "?smooth=0.6").page)
        ((_, line),) = workspace.lines("clip · ").items()
        values = [y for _, y in line]
        low, high = (workspace.place("clip · ", 0, pick(values))["y"] for pick in (min, max))
        assert min(values) < max(values) and low - high < 1


def test_colours_are_distinct_and_stay_as_runs_come_and_go(visit, store):
    def add(name):
        with start_run(name=name, config={f"key{place}": f"{name}{place}" for place in range(17)}) as run:
            run.log_metrics({"loss": len(name)}, 1)
        return run.run_id

    run_ids, title = [add(name) for name in "bcdefghij"], "loss · "
    with browsing(store) as server:
        page = visit(server).page
        workspace, swatches = Workspace(page), page.locator(".run input")
        shades = "(boxes) => boxes.map((box) => getComputedStyle(box).backgroundColor)"
        before, drawn = swatches.evaluate_all(shades), workspace.layer(title, "lines")["colour"]
        rgb = np.array([re.findall(r"\d+", shade) for shade in before], int)
        assert (rgb @ [2**24, 2**16, 2**8] + 255).tolist() == drawn
        assert np.sort(np.linalg.norm(rgb[:, None] - rgb, axis=2))[:, 1].min() > 60
        add("a")
        expect(swatches).to_have_count(10)
        joined, *others = swatches.evaluate_all(shades)
        assert others == before and joined not in before

        page.goto(f"{server.address}runs?sort=config.key9&descending=1")
        expect(page.locator("th", has_text="key")).to_have_count(17)
        expect(page.locator('a[id^="run-"]')).to_have_text(list("jihgfedcba"))

        remove_runs(run_ids[0])
        page.goto(f"{server.address}?runs={','.join(run_ids[:3])}")
        expect(page.locator("#find-fault")).to_have_text(f"No longer in the store: {run_ids[0]}.")
        assert workspace.layer(title, "lines")["colour"] == drawn[1:3]
        page.goto(f"{server.address}episodes?runs={','.join(run_ids[:3])}")
        expect(page.locator("#view")).to_contain_text(f"No longer in the store: {run_ids[0]}.")
