"""Comparing across tasks: normalising, the aggregates, the tables and the page."""

import base64
import csv
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import ale_py.roms
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from observerbench import InputError, compare_runs, record, start_run
from observerbench.compare.normalizing import ScoreRanges
from tests.support.suites import payout, play, train, train_suite

RANGES = {"A-v0": (0, 10), "B-v0": (100, 300)}
HOSTILE = r"=<u>|*z*_[x](y) $1 & 5% \end{tabular}"


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """Normalised, dqn has 0, 0.2 in A and 0.4, 1.8 in B, and the other has 0.2, 0.6 and 1, 2."""
    folder = tmp_path_factory.mktemp("suite")
    train_suite({"dqn": [[0, 180], [2, 460]], HOSTILE: [[2, 300], [6, 500]]}, RANGES, store=folder)
    return folder


def of_arm(comparison, arm):
    return {one.statistic: one.value for one in comparison.aggregates if one.arm == arm}


def test_the_aggregates_are_of_normalised_scores(suite):
    comparison = compare_runs(store=suite, normalize=RANGES)
    assert [(arm.label, len(arm.run_ids)) for arm in comparison.arms] == [("dqn", 4), (HOSTILE, 4)]
    assert of_arm(comparison, "dqn") == pytest.approx({"iqm": 0.3, "mean": 0.6, "median": 0.6, "optimality_gap": 0.6})
    assert all(one.low < one.value < one.high for one in comparison.aggregates)
    assert comparison.comparable and comparison.improvements[0].value == pytest.approx((3.5 + 3) / 8)
    assert comparison == compare_runs(store=suite, normalize=RANGES)
    assert "Optimality gap" in comparison._repr_html_() and "return in B-v0" in comparison._repr_html_()


def test_raw_scores_of_different_tasks_are_never_pooled(suite):
    comparison = compare_runs(store=suite, metrics="return")
    assert [(score.game, score.values) for score in comparison.scores if score.arm == "dqn"] == [
        ("A-v0", [0, 2]),
        ("B-v0", [180, 460]),
    ]
    assert not comparison.aggregates and any("--normalize" in note for note in comparison.notes)
    with start_run() as run:
        play(run.wrap(payout("A-v0")), [1]), play(run.wrap(payout("B-v0")), [200])
    assert [(score.game, score.mean) for score in compare_runs(metrics="return").scores] == [("A-v0", 1), ("B-v0", 200)]


def test_a_task_that_an_arm_or_the_table_lacks_is_named_and_in_no_aggregate():
    for game, score in [("A-v0", 5), ("B-v0", 300), ("C-v0", 1)]:
        train([score], game=game, policy="full")
    train([10], policy="part")
    comparison = compare_runs(normalize=RANGES)
    assert (of_arm(comparison, "full")["mean"], of_arm(comparison, "part")["mean"]) == (0.5, 1)
    assert {one.low for one in [*comparison.aggregates, *comparison.improvements]} == {None}
    for words in ("part: no finished return in B-v0", "normalise C-v0", "In A-v0: full, part have only 1 seed"):
        assert any(words in note for note in comparison.notes)
    with pytest.raises(InputError, match="none of the games A-v0, B-v0, C-v0"):
        compare_runs(normalize="atari")


def test_recordings_of_several_games_are_grouped_and_paired_within_each():
    for game in ("breakout", "freeway"):
        record("atari", game=game, max_steps=2, episodes=2, labels={"side": "a"})
        record("atari", game=game, max_steps=2, episodes=2, labels={"side": "b"})
    comparison = compare_runs(group="labels.side", normalize="atari")
    assert [(score.game, score.pairs) for score in comparison.scores if score.arm == "b"] == [
        ("breakout", 2),
        ("freeway", 2),
    ]
    assert not comparison.aggregates and any("no game" in note for note in comparison.notes)  # all were cut short


def test_atari_has_57_games_under_each_of_their_names():
    ranges = ScoreRanges("atari")
    assert len(ranges.games) == 57 and set(ranges.games) <= set(ale_py.roms.get_all_rom_ids())
    for game in ranges.games:
        name = game.title().replace("_", "")
        names = f"ALE/{name}-v5", f"{name}NoFrameskip-v4", f"{name}-ramDeterministic-v0", f"{name}-v5"
        assert {ranges.of(other) for other in names} == {ranges.of(game)} != {None}
    assert ranges.of("pong") == (-20.7, 14.6) and ranges.of("adventure") is None
    assert ScoreRanges({"Hopper-v4": (0, 1)}).of("Hopper-v5") is None


@pytest.mark.parametrize(
    "text",
    ["game,low,high\nA-v0,0,10\nB-v0,100,300\n", "Scores\r\nHuman;Task;Random\r\n10,0;A-v0;0\r\n300;B-v0;100\r\n"],
)
def test_a_csv_file_gives_the_same_as_a_mapping(text, suite):
    Path("ranges.csv").write_text(text)
    assert compare_runs(store=suite, normalize="ranges.csv") == compare_runs(store=suite, normalize=RANGES)


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ("A-v0,3,3", "row 2: high must be above low"),
        ("A-v0,0,1\nA-v0,0,2", "row 3: the game 'A-v0' is repeated"),
        ("A-v0,0,", "row 2: high must be a finite number"),
        (",0,1", "row 2: the game is missing"),
    ],
)
def test_a_bad_row_is_named(rows, fault, suite, obench):
    Path("ranges.csv").write_text(f"game,low,high\n{rows}\n")
    assert fault in obench("compare", "--normalize", "ranges.csv", "--store", suite, status=2).err


@pytest.mark.parametrize("given", [{"A": (1, 1)}, {"A": 1}, {"A": "01"}, {"A": (0, float("inf"))}, {1: (0, 1)}, 5, "x"])
def test_bad_ranges_are_refused(given):
    with pytest.raises(InputError, match=r"normalize must|Cannot read x"):
        compare_runs(normalize=given)


def test_each_form_of_the_table_has_the_numbers_and_keeps_users_text_as_text(suite, obench):
    comparison = compare_runs(store=suite, normalize=RANGES, metrics="return")
    rows = list(csv.DictReader(io.StringIO(comparison.table("csv"))))
    assert {row["arm"] for row in rows} == {"dqn", f"'{HOSTILE}"} and len(rows) == 4 + 2 + 8 + 1
    found = [(row["statistic"], *(float(row[name]) for name in ("value", "low", "high"))) for row in rows[6:14]]
    assert found == [(one.statistic, one.value, one.low, one.high) for one in comparison.aggregates]

    page = BeautifulSoup(MarkdownIt().enable("table").render(comparison.table("markdown")), "html.parser")
    cells = [[cell.text for cell in row.find_all(["th", "td"])] for row in page.find_all("tr")]
    assert cells[:2] == [["metric", "game", "dqn", HOSTILE], ["return", "A-v0", "1 [0, 2]", "4 [2, 6]"]]
    assert [item.text for item in page.find_all("li")] == comparison.notes

    lines = [line for line in comparison.table("latex").splitlines() if not line.startswith("%")]
    assert sum(r"\end{tabular}" in line for line in lines) == 1 and r"return & A-v0 & 1 [0, 2] & 4 [2, 6] \\" in lines
    assert {len(re.findall(r"(?<!\\)[&%$]", line)) for line in lines} == {0, 3}

    Path("ranges.csv").write_text("game,low,high\nA-v0,0,10\nB-v0,100,300\n")
    words = "compare", "--normalize", "ranges.csv", "--store", suite, "--metric", "return"
    assert obench(*words, "--format", "latex").out == comparison.table("latex")
    assert "only 2 seeds" in obench(*words, "--format", "csv").err
    assert re.search(r"return +IQM +0\.3 \[", obench(*words).out)


def test_the_page_has_the_intervals_a_profile_and_curves_over_seeds(suite, obench):
    Path("ranges.csv").write_text("game,low,high\nA-v0,0,10\nB-v0,100,300\n")
    obench("compare", "--normalize", "ranges.csv", "--store", suite, "--html", "page.html")
    page = BeautifulSoup(Path("page.html").read_text(), "html.parser")
    assert [caption.text for caption in page.find_all("figcaption")] == [
        *("IQM", "Mean", "Median", "Optimality gap", "Performance profile", "Probability of improvement on dqn"),
        *("A-v0 (train)", "B-v0 (train)"),
    ]
    assert not page.find_all("u") and "320 [180, 460]" in page.text
    for image in page.find_all("img"):
        ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2]))
