"""The docs' examples run, their links lead somewhere, and the command reference is current."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import observerbench
from observerbench import open_store
from tests.project.reference import command_reference
from tests.support.cli import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", "configs")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("BROWSER", "true")
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh":
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, code + done.stdout + done.stderr
        elif language == "sql":
            assert len(open_store().sql(code)) > 0, code
        else:
            assert language in ("text", "console", "yaml", "json", "py", "csv"), code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_public_name_exists_and_is_documented():
    listed = (ROOT / "docs" / "python.md").read_text()
    for name in observerbench.__all__:
        assert getattr(observerbench, name) is not None
        assert re.search(rf"`{name}\b", listed), name


def test_the_command_reference_is_current():
    assert (ROOT / "docs" / "cli.md").read_text() == command_reference(), "run: python -m tests.project.reference"
