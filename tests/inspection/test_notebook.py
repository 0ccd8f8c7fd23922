"""A run, an episode and a comparison display in a notebook, with their own numbers and with users' text as text."""

import base64
import io
import math

import gymnasium
import numpy as np
import pytest
from bs4 import BeautifulSoup
from IPython.core.formatters import DisplayFormatter
from PIL import Image

from observerbench import compare_runs, remove_runs, start_run

HOSTILE = '<script src="//x">$a$</script>'
HARMLESS_TAGS = "div b br span table thead tbody tr th td details summary svg path polyline circle text img"


def shown(thing):
    """Return what IPython displays, having checked that it can run nothing and fetch nothing."""
    page = BeautifulSoup(DisplayFormatter().format(thing)[0]["text/html"], "html.parser")
    assert {tag.name for tag in page.find_all()} <= set(HARMLESS_TAGS.split())
    assert all(tag["src"].startswith("data:") for tag in page.find_all(src=True))
    return page


def train(steps, copies=4, **arguments):
    with start_run(**arguments) as run:
        envs = run.wrap(gymnasium.make_vec("CartPole-v1", copies))
        envs.reset(seed=0)
        for step, actions in enumerate(np.random.default_rng(0).integers(2, size=(steps, copies))):
            envs.step(actions)
            run.log_metrics({HOSTILE: step, "broken": math.nan})
    return run


def test_a_run_shows_its_facts_returns_and_scalars():
    run = train(60, name=HOSTILE, policy=HOSTILE, labels={HOSTILE: HOSTILE}, config={"net": [HOSTILE]})
    page = shown(run)
    assert page.text.count(HOSTILE) == 5
    assert f"episodes{len(run.episodes)}steps{sum(map(len, run.episodes))}" in page.text
    returns, scalar = page.find_all("svg")
    assert [label.text for label in scalar.find_all("text")] == ["59", "0", "4", "240"]
    assert float(returns.find("text").text) == max(one.total_reward for one in run.episodes if one.finished)
    assert "1 more are in the view scalars" in page.text


def test_the_display_of_a_large_run_is_small():
    run = train(500, copies=256)
    page = shown(run)
    assert [len(line["points"].split()) <= 100 for line in page.find_all("polyline")] == [True, True]
    assert len(str(page)) < 10_000


def test_a_run_that_is_empty_or_gone_says_so():
    with start_run() as run:
        assert "No finished episode" in shown(run).text
    remove_runs(run.run_id)
    assert "cannot be read" in shown(run).text


def test_an_atari_episode_shows_its_exact_screens(pong_run):
    assert pong_run.run_id in shown(pong_run).text
    episode = pong_run.episodes[0]
    pictures = shown(episode).find_all("img")
    assert [picture["alt"] for picture in pictures] == [f"step {step}" for step in range(0, 301, 75)]
    for picture, step in zip(pictures, range(0, 301, 75), strict=True):
        image = Image.open(io.BytesIO(base64.b64decode(picture["src"].partition(",")[2])))
        assert np.array_equal(image, episode.frame(step))


@pytest.mark.parametrize(("env_id", "mode"), [("CartPole-v1", "sync"), ("CartPole-v1", None), ("ALE/Pong-v5", None)])
def test_an_episode_shows_its_return_where_that_is_known(env_id, mode):
    with start_run(policy=HOSTILE) as run:
        envs = run.wrap(gymnasium.make_vec(f"ale_py:{env_id}", 1, mode))
        envs.reset(seed=0)
        for _ in range(5):
            envs.step(np.zeros(1, int))
        page = shown(run.episodes[0])
    assert HOSTILE in page.text
    assert ("returnunknown" if "ALE" in env_id else "steps5return5endstill recording") in page.text
    assert [label.text for label in page.find_all("text")] == ([] if "ALE" in env_id else ["5", "0", "0", "5"])


def test_a_comparison_shows_each_arms_score():
    comparison = compare_runs(train(80, policy="base").run_id, train(120, policy=HOSTILE).run_id)
    chance, *rows = [[cell.text for cell in row.find_all("td")] for row in shown(comparison).select("tbody tr")]
    assert float(chance[-1]) == comparison.improvements[0].value and HOSTILE in [row[0] for row in rows]
    scores = [score for score in comparison.scores if score.metric == "return"]
    assert [(row[0], int(row[1])) for row in rows] == [(score.arm, score.n) for score in scores]
    assert [float(row[2]) for row in rows] == pytest.approx([score.mean for score in scores], rel=1e-3)
