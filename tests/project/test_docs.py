"""The docs' examples run, their links lead somewhere, and the command reference is current."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import observerbench
from observerbench import open_store
from tests.project.reference import command_reference
from tests.support.cli import ROOT, Obench
from tests.support.release import RELEASES, released_files, unpack_release

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
DIRECTIVES = ("{toctree}", "{eval-rst}", "{include}")
# A command of ours whose words the shell would only unquote, and perhaps a comment.
PLAIN_COMMAND = re.compile(r"""(obench|observerbench)( +([\w./:=,@%+-]|"[^"$`\\]*"|'[^']*')+)*( +#.*)? *""")
RELEASED_PAGES = [
    (commit, name)
    for commit in RELEASES
    for name in released_files(commit, "README.md", "docs")
    if name.endswith(".md")
]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def run_shell(code):
    """In this process, unless the block needs a shell."""
    lines = [line for line in code.splitlines() if line.strip()]
    if all(map(PLAIN_COMMAND.fullmatch, lines)):
        for line in lines:
            Obench()(*shlex.split(line, comments=True)[1:])
    else:
        done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
        assert done.returncode == 0, code + done.stdout + done.stderr


@pytest.mark.parametrize("line", ["obench ls --nothing", "obench --version | grep nothing"])
def test_a_failing_example_fails(line):
    with pytest.raises(AssertionError):
        run_shell(line)


def run_examples(name, text, configs, monkeypatch):
    """Run a page's examples in order, in the current folder."""
    shutil.copytree(configs, "configs")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd() / "minari"))
    monkeypatch.setenv("BROWSER", "true")
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\S*)[^\n]*\n(.*?)^```$", text, re.M | re.S):
        if language == "python":
            exec(compile(code, name, "exec"), namespace)
        elif language == "sh":
            run_shell(code)
        elif language == "sql":
            assert len(open_store().sql(code)) > 0, code
        else:
            assert language in ("text", "console", "yaml", "json", "py", "csv", *DIRECTIVES), code


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_examples_run_in_order(page, monkeypatch):
    run_examples(page.name, page.read_text(), ROOT / "configs", monkeypatch)


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return {commit: unpack_release(tmp_path_factory.mktemp(commit), commit) for commit in RELEASES}


@pytest.mark.sweep
@pytest.mark.parametrize(("commit", "name"), RELEASED_PAGES)
def test_the_examples_of_each_earlier_release_still_run(commit, name, releases, monkeypatch):
    release = releases[commit]
    text = (release / name).read_text()
    if name == "docs/training-runs.md" and importlib.util.find_spec("stable_baselines3"):
        text = text.replace("```py\n", "```python\n")  # these need the peers
    run_examples(name, text, release / "configs", monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_and_the_contents_list_every_page():
    readme, contents = PAGES[0].read_text(), (ROOT / "docs" / "index.md").read_text().split()
    unlisted = [name for name in map(name_of, PAGES[1:]) if f"({name})" not in readme]
    assert unlisted == ["docs/changelog.md"]  # which only includes CHANGELOG.md
    assert [page.stem for page in MANUAL if page.stem not in contents] == ["index"]


def test_every_public_name_exists_and_is_documented():
    listed = (ROOT / "docs" / "python.md").read_text()
    for name in observerbench.__all__:
        assert getattr(observerbench, name) is not None
        assert re.search(rf"`{name}\b", listed), name


def test_the_command_reference_is_current():
    assert (ROOT / "docs" / "cli.md").read_text() == command_reference(), "run: python -m tests.project.reference"
