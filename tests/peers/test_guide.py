"""The guide's examples that need torch."""

import re
import statistics

import pytest

from tests.support.cli import ROOT


def examples(page):
    return re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S)


@pytest.mark.parametrize(("page", "number"), [("training-runs.md", 0), ("training-runs.md", 1), ("atari.md", 0)])
def test_the_examples_record_a_run_that_verifies(page, number, obench):
    exec(compile(examples(page)[number], page, "exec"), {"__name__": "__main__"})
    assert obench.rows("select count(distinct labels ->> 'checkpoint') > 0 as labelled from episodes")[0]["labelled"]
    obench("replay", "--verify")


def test_the_late_checkpoint_of_the_guide_to_branches_lasts_longer(obench, capsys):
    names = {"__name__": "__main__"}
    for code in examples("branches.md"):
        exec(compile(code, "branches.md", "exec"), names)
    assert "over 20 pairs" in capsys.readouterr().out
    early, late = (names["store"].episodes(where=f"policy = '{name}'") for name in ("early", "late"))
    differences = [b.total_reward - a.total_reward for a, b in zip(early, late, strict=True)]
    assert [episode.seed for episode in early] == [episode.seed for episode in late]
    assert names["gain"]["mean"] == pytest.approx(statistics.mean(differences))
    assert names["gain"]["error"] == pytest.approx(statistics.stdev(differences) / 20**0.5)
    assert names["gain"]["mean"] > 2 * names["gain"]["error"] > 0
    obench("replay", "--all", "--verify")
