"""The guide's examples that need torch."""

import re

import pytest

from tests.support.cli import ROOT

EXAMPLES = re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs" / "training-runs.md").read_text(), re.M | re.S)


@pytest.mark.parametrize("number", range(2))
def test_the_examples_record_a_run_that_verifies(number, obench):
    exec(compile(EXAMPLES[number], "training-runs.md", "exec"), {"__name__": "__main__"})
    assert obench.rows("select count(distinct labels ->> 'checkpoint') > 0 as labelled from episodes")[0]["labelled"]
    obench("replay", "--verify")
