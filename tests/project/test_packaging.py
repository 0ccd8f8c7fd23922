import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import observerbench
from tests.support.cli import ROOT

SOURCE = ("observerbench", "recorder", "replay", "schemas", "storage")
QUERY = "select policy, avg(total_reward), max(git_revision) from episodes join runs using (run_id, policy) group by 1"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit(folder):
    """Make the folder a repository, and return its revision."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "test", "--no-gpg-sign"]):
        run(*git, *command)
    return run(*git, "rev-parse", "HEAD").strip()


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in SOURCE:
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder, commit(folder)


@pytest.fixture(scope="module")
def wheel(clone):
    run(sys.executable, "-m", "build", "--no-isolation", clone[0])  # an sdist, and the wheel from that
    return next((clone[0] / "dist").glob("*.whl"))


@pytest.mark.slow
def test_the_wheel_holds_the_whole_tree_and_nothing_else(clone, wheel):
    tree = {
        str(Path("" if name == "observerbench" else "observerbench", folder.relative_to(clone[0]), file))
        for name in SOURCE
        for folder, files in ((Path(path), files) for path, _, files in os.walk(clone[0] / name))
        for file in files
        if folder.name != "__pycache__"
    }
    built = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert built == tree | {"observerbench/REVISION"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_beside_a_users_own_modules_in_their_repository(source, clone, wheel, tmp_path):
    for name in SOURCE[1:]:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    commit(tmp_path)
    target = wheel if source == "wheel" else f"git+file://{clone[0]}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "-t", "site", target)
    # -S leaves out the editable install, while the dependencies are still found.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])}
    obench = [sys.executable, "-S", "-m", "observerbench"]
    run(*obench, "record", "--task", "atari_pong", "--max-steps", 20, env=environment)
    assert "match" in run(*obench, "replay", "--verify", env=environment)
    assert run(*obench, "sql", QUERY, env=environment).split()[-3:] == ["track", "0.0", clone[1]]
    assert {"obench", "observerbench"} <= set(os.listdir("site/bin"))


def test_help_and_importing_the_package_load_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "observerbench", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "record" in done.stdout
    assert "click" in imported
    assert not imported & {"pyarrow", "duckdb", "gymnasium", "ale_py", "numpy"}


def test_type_checkers_see_the_names_that_python_does():
    stub = ast.parse(Path(observerbench.__file__).with_suffix(".pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    assert sorted(alias.asname for node in imports for alias in node.names) == observerbench.__all__


def test_a_missing_extra_gives_the_command_that_installs_it(obench, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    arguments = "record", "--task", "atari_pong", "--scheduler", "tcp://127.0.0.1:1"
    assert 'pip install ".[dask]"' in obench(*arguments, status=2).err
    assert not Path("data/store").exists()
