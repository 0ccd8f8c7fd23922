import base64
import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest

from observerbench import DamagedError, InputError, Observer, ObserverLog, RecordEpisodes, compare_runs, record
from observerbench.tasks import FixedDirection, ProportionalController
from tests.support.stores import flip_bit


def scored(name, values, first_seed=0, gain=1.0, config=(), **options):
    """A run for each value, on consecutive seeds."""
    observer = Observer(name, SimpleNamespace(name="e", estimate=float), FixedDirection(1))
    ids = []
    for seed, value in enumerate(values, first_seed):
        settings = {"seed": seed, **dict(config)}
        with ObserverLog("toy", observer, ProportionalController(gain), config=settings, **options) as log:
            ids.append(log.finish({"score": value}).metadata["run_id"])
    return ids


def test_runs_that_differ_only_in_seed_are_pooled_and_paired_by_seed():
    scored("old", [0, 100, 200])
    for seed in (2, 0, 1):
        scored("new", [100 * seed + 1], seed)
    comparison = compare_runs()
    old, new = comparison.scores
    assert comparison.comparable and [len(arm.run_ids) for arm in comparison.arms] == [3, 3]
    assert (old.mean, new.mean, old.difference) == (100, 101, None)
    assert new.low < old.mean < new.high  # only the pairing can tell them apart
    assert (new.pairs, new.difference, new.difference_low, new.difference_high) == (3, 1, 1, 1)


def test_the_interval_is_near_the_normal_one_and_the_same_each_time():
    values = np.random.default_rng(1).normal(5, 2, 40)
    scored("a", values)
    scored("b", [0])
    score, single = compare_runs().scores
    margin = 1.96 * values.std() / np.sqrt(40)
    assert (score.low, score.high) == pytest.approx((values.mean() - margin, values.mean() + margin), abs=margin / 20)
    assert (single.low, single.difference_low) == (None, None)
    assert compare_runs().scores[0] == score


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"config": {"noise": 2}}, "b has other settings than a: noise (2 against unset)"),
        ({"gain": 2.0}, "b has other settings than a: controller"),
        ({"gain": 2.0, "custom_controller": True}, "b used a custom controller"),
        ({"first_seed": 1}, "only b has 2, and only a has 0. Differences use the 1 that they share."),
    ],
)
def test_it_says_why_runs_are_not_comparable(options, reason, obench):
    scored("a", [1, 2])
    scored("b", [1, 2], **options)
    comparison = obench("compare", "--all", "--json").json()
    assert not comparison["comparable"] and len(comparison["reasons"]) == 1
    assert reason in obench("compare", "--all").out


def test_two_runs_of_one_policy_stay_apart_when_they_are_all_there_is():
    first, second = scored("a", [1, 2])
    comparison = compare_runs(first, second)
    assert [arm.label for arm in comparison.arms] == [f"a ({first})", f"a ({second})"]
    assert "They share none to pair" in comparison.reasons[0]


def test_a_policys_deadband_is_its_own_but_stickiness_is_the_tasks():
    base, wide, plain = (
        record("atari_pong", max_steps=5, **settings).run_id for settings in ({}, {"deadband": 4}, {"sticky": 0})
    )
    assert compare_runs(base, wide).comparable
    assert "sticky (0.0 against 0.25)" in compare_runs(base, plain).reasons[0]


def test_unfinished_games_are_counted_apart(obench):
    env, lengths = RecordEpisodes(gymnasium.make("CartPole-v1")), []
    for seed in (0, 1):
        env.reset(seed=seed)
        lengths.append(next(steps for steps in range(1, 99) if env.step(0)[2]))
    env.reset(seed=2)
    env.step(0)
    env.close()
    comparison = compare_runs()
    assert (comparison.arms[0].finished, comparison.arms[0].unfinished) == (2, 1)
    assert [(score.ending, score.values) for score in comparison.scores] == [("finished", lengths)]
    cut = record("atari_pong", policy="random", max_steps=5, episodes=2).run_id
    assert [(score.ending, score.n) for score in compare_runs(cut).scores] == [("cut", 2)]
    assert "Unfinished: cut by a step or frame limit" in obench("compare").out


def test_episode_ids_and_where_narrow_the_samples(pong_run):
    by_id = compare_runs(pong_run.episodes[1].episode_id, store=pong_run.store)
    by_sql = compare_runs(where="seed = 6", store=pong_run.store)
    assert by_id.scores[0].values == by_sql.scores[0].values == [pong_run.episodes[1].total_reward]


def test_several_stores_are_read_and_the_first_id_is_the_baseline(obench):
    (a,), (b,) = scored("a", [1], store="one"), scored("b", [4], store="two")
    stores = "--store", "one", "--store", "two", "--json"
    assert obench("compare", b[:7], a, *stores).json()["scores"][1]["difference"] == -3
    assert obench("compare", *stores).json()["scores"][1]["difference"] == 3
    assert "any of the 2 stores" in obench("compare", "nothing", *stores, status=2).err


def test_bad_choices_are_named(obench):
    scored("a", [1])
    with pytest.raises(InputError, match="Did you mean 'score'"):
        compare_runs(metrics="scor")
    assert "nothing to compare" in obench("compare", "--where", "seed = 99", status=2).err
    assert "The SQL failed" in obench("compare", "--where", "nonsense", status=2).err


def test_a_damaged_run_is_never_passed_over_in_silence(store, obench):
    scored("a", [1])
    (bad,) = scored("b", [2])
    flip_bit(next((store / "runs" / bad).rglob("metrics.parquet")))
    with pytest.raises(DamagedError):
        compare_runs()
    assert bad in obench("compare", "--all", status=1).err


def test_the_page_has_plots_and_keeps_users_text_as_text(obench):
    name = "</title><b>$x$ 球\x01"
    scored("plain", [1, 2, 4])
    scored(name, [2, 4, 5], config={"<script>": 1})
    obench("compare", "--all", "--html", "page.html")
    tags, links, texts = set(), [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(value for key, value in attributes if key in ("src", "href"))

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(Path("page.html").read_text())
    assert not tags & {"b", "script"} and f"{name} against plain" in texts
    assert all(link.startswith("data:") for link in links) and not re.search(r"url\(|@import", "".join(texts))
    plots = [ElementTree.fromstring(base64.b64decode(link.partition(",")[2])) for link in links if "svg" in link[:20]]
    assert len(plots) == 2 and all(name[:-1] in "".join(plot.itertext()) for plot in plots)


def test_only_the_page_needs_the_view_extra(obench, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    scored("a", [1])
    assert 'pip install ".[view]"' in obench("compare", "--html", "page.html", status=2).err
    assert "score" in obench("compare").out
